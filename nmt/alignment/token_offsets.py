"""Mapping between the character offsets of a text and its tokens."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from itertools import pairwise

import numpy as np
import regex

from nmt.text.languages import UNSPACED_SCRIPT_CHARACTERS
from nmt.text.words import WordSpan, is_segmented
from nmt.tokenization import SPACE_MARKER, Side, Tokenizer

_SPACE_PATTERN = regex.compile(r"[ \p{Cc}\p{Cs}\u2028\u2029]")  # the tokenizer normalizes these to spaces
_SPACE_BYTES_PATTERN = regex.compile(r"[ \p{Cc}\u2028\u2029]")  # without surrogates, which stand for partial characters
_WIDE_CHARACTER = rf"[{UNSPACED_SCRIPT_CHARACTERS}\p{{East_Asian_Width=Wide}}\p{{East_Asian_Width=Fullwidth}}]"
_WIDE_CHARACTER_SPACE_PATTERN = regex.compile(rf"(?<={_WIDE_CHARACTER}) ++|(?<! ) ++(?={_WIDE_CHARACTER})")
_PUNCTUATION_SPACE_PATTERN = regex.compile(r"(?<! ) ++(?=[.,;:!?)](?: |$)|'s\b)|(?<=\() ++")


class TokenOffsetMapper:
    """Tokenizes pre-tokenized or raw text with `tokenizer`, and locates each token in the original text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._normalize_grapheme = lru_cache(2**16)(
            lambda grapheme, side: _SPACE_PATTERN.sub("", tokenizer.normalize(grapheme, side)).encode()
        )
        self._get_token_bytes = cache(self._compute_token_bytes)

    def encode(
        self, texts: Sequence[str], side: Side = "source", prefix: Sequence[int] | None = None
    ) -> list[list[int]]:
        """Like `Tokenizer.encode`, after removing the word-tokenization spaces that the training data lacked."""
        if self._is_punctuation_attached:
            texts = [_PUNCTUATION_SPACE_PATTERN.sub("", text) for text in texts]
        if self._is_training_data_unsegmented:
            texts = [
                _WIDE_CHARACTER_SPACE_PATTERN.sub("", text) if _has_segmented_script(text) else text for text in texts
            ]
        return self.tokenizer.encode(texts, side, prefix)

    def get_token_spans(
        self, text: str, token_ids: Sequence[int], prefix: Sequence[int] | None = None, side: Side = "source"
    ) -> list[WordSpan]:
        """Return the span in `text` of each of `token_ids`, which encode it, up to spaces, after `prefix`.

        A space and each token of the prefix have an empty span.
        """
        if prefix and not self.tokenizer.language_tags:  # a language tag may be part of `text`
            return [WordSpan("", 0, 0)] * len(prefix) + self.get_token_spans(text, token_ids[len(prefix) :], None, side)
        graphemes = regex.findall(r"\X", text)
        grapheme_bytes = [self._normalize_grapheme(grapheme, side) for grapheme in graphemes]
        offsets, byte_ends = np.cumsum([0, *map(len, graphemes), 0]), np.cumsum([*map(len, grapheme_bytes)])
        byte_counts = np.array(self._count_token_bytes(b"".join(grapheme_bytes), token_ids), dtype=int)
        starts = offsets[np.searchsorted(byte_ends, byte_counts.cumsum() - byte_counts, side="right")]
        ends = np.where(byte_counts, offsets[np.searchsorted(byte_ends, byte_counts.cumsum()) + 1], starts)
        return [
            WordSpan(text[start:end], start, end) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
        ]

    def _count_token_bytes(self, text_bytes: bytes, token_ids: Sequence[int]) -> list[int]:
        """Return how many of `text_bytes` each token covers. UNK extends to the first match of the following tokens."""
        token_bytes, tokenizer = [self._get_token_bytes(token_id) for token_id in token_ids], self.tokenizer
        has_language_tag = len(token_ids) and tokenizer.pieces[token_ids[0]] in tokenizer.language_tags
        if has_language_tag and not text_bytes.startswith(token_bytes[0]):
            token_bytes[0] = b""  # the tag is implicit
        byte_counts = list(map(len, token_bytes))
        unk_indices = [index for index, token_id in enumerate(token_ids) if token_id == tokenizer.special_ids.unk]
        for index, next_index in pairwise([*unk_indices, len(token_ids)]):
            start, suffix = sum(byte_counts[:index]), b"".join(token_bytes[index + 1 : next_index])
            end = text_bytes.find(suffix, start) if next_index < len(token_ids) else len(text_bytes) - len(suffix)
            byte_counts[index] = max(end - start, 0)
        return byte_counts

    def _compute_token_bytes(self, token_id: int) -> bytes:
        token = self.tokenizer.token_bytes[token_id].decode(errors="surrogateescape")
        return _SPACE_BYTES_PATTERN.sub("", token).encode(errors="surrogateescape")

    @cached_property
    def _is_punctuation_attached(self) -> bool:
        """Whether the vocabulary has no token for a space and a comma, which word-tokenized data would produce."""
        return len(self.tokenizer.encode([","], "target", prefix=[])[0]) > 1

    @cached_property
    def _is_training_data_unsegmented(self) -> bool:
        """Whether few multi-character tokens of unspaced scripts start a word; in segmented data, most of them do."""
        tokens = "\n".join(self.tokenizer.convert_ids_to_tokens(range(len(self.tokenizer))))
        markers = regex.findall(rf"(?m)^({SPACE_MARKER}?)[{UNSPACED_SCRIPT_CHARACTERS}]{{2}}", tokens)
        return 3 * markers.count(SPACE_MARKER) < len(markers)


def _has_segmented_script(text: str) -> bool:
    return bool(regex.search(f"[{UNSPACED_SCRIPT_CHARACTERS}]", text)) and is_segmented(text)
