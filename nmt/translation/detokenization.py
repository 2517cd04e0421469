"""Detokenization of hypotheses, with a replacement for each UNK where the source or the model determines one."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import regex
from torch import Tensor

from nmt.inputs import Source
from nmt.tokenization import Tokenizer
from nmt.tokenization.pieces import decode_single_line
from nmt.translation.samples import load_sample_sentences

_UNK_MARKER = "\U000f0000"  # a private-use character
_UNKNOWN_INITIAL_PATTERN = regex.compile(rf"(?<![\w{_UNK_MARKER}]){_UNK_MARKER}(\p{{Ll}}*+)(?![\w{_UNK_MARKER}])")


class DetokenizedText(NamedTuple):
    text: str
    has_lost_characters: bool = False  # whether an UNK was dropped


class Detokenizer:
    """Converts hypotheses in `target_lang` to text.

    A vocabulary may have a letter in lowercase only: T5 generates `Öl` as UNK and `l`. If `score_tokens` is set, such
    an initial is restored as the letter whose lowercase word is most probable. `score_tokens` maps sources and
    targets to the log-probabilities of each target's tokens and EOS.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        target_lang: str,
        score_tokens: Callable[[Sequence[Source], Sequence[list[int]]], list[Tensor]] | None,
    ) -> None:
        self._tokenizer, self._target_lang, self._score_tokens = tokenizer, target_lang, score_tokens

    def decode(self, token_ids: Sequence[int], source: Source, source_text: str) -> DetokenizedText:
        """Return the text of `token_ids`, a translation of `source_text`, which is encoded as `source`."""
        tokenizer, unk_id = self._tokenizer, self._tokenizer.special_ids.unk
        if unk_id not in token_ids:
            return DetokenizedText(tokenizer.decode(token_ids))
        if unknown_spans := tokenizer.find_unknown_spans(source_text):  # `decode` copies them in order
            is_lossy = token_ids.count(unk_id) > len(unknown_spans)
            return DetokenizedText(tokenizer.decode(token_ids, source_text), is_lossy)
        marker, token_bytes = _UNK_MARKER.encode(), tokenizer.token_bytes
        text = decode_single_line(b"".join(marker if i == unk_id else token_bytes[i] for i in token_ids))
        text = _UNKNOWN_INITIAL_PATTERN.sub(lambda match: self._restore_initial(match, source), text)
        return DetokenizedText(decode_single_line(text.replace(_UNK_MARKER, "").encode()), _UNK_MARKER in text)

    def _restore_initial(self, match: regex.Match[str], source: Source) -> str:
        """Return the word that `match` of `_UNKNOWN_INITIAL_PATTERN` stands for, or the match if there is none."""
        words = [letter + match[1] for letter in self._lowercase_only_letters]
        if not match[1]:  # a lone UNK is a letter only as the first word, such as the French `À`
            words = [word for word in words if not match.start() and word in self._sample.split()]
        if not (words and self._score_tokens):
            return match[0]
        context = match.string[: match.start()].replace(_UNK_MARKER, "")
        targets = self._tokenizer.encode([context + word for word in words], "target", prefix=[])
        scores = [float(row[:-1].sum()) for row in self._score_tokens([source] * len(targets), targets)]
        return words[scores.index(max(scores))].capitalize()

    @cached_property
    def _sample(self) -> str:
        return " ".join(load_sample_sentences(self._target_lang))

    @cached_property
    def _lowercase_only_letters(self) -> list[str]:
        """The letters whose uppercase form is unknown, restricted to those in the language's sample, if it has one."""
        return [
            piece
            for piece in self._tokenizer.pieces
            if len(piece) == 1
            and piece.islower()
            and (not self._sample or piece in self._sample)
            and self._tokenizer.find_unknown_spans(piece.upper(), "target")
        ]
