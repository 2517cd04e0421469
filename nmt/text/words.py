"""Word segmentation, and pooling from tokens to words. Offsets are character indices in the unnormalized text."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import regex

from nmt.text.languages import SPACED_WORD_CHARACTER, UNSPACED_SCRIPT_CHARACTERS, uses_spaces

WordSegmentation = Literal["spaces", "split", "pieces"]

_SPACE_DELIMITED_WORD = regex.compile(r"[^ \t]+")  # not other whitespace: tokenized Japanese has U+3000 as a word
# Tibetan separates syllables with punctuation, so it need not be split into grapheme clusters.
_SPLIT_WORD = regex.compile(rf"{SPACED_WORD_CHARACTER}+|(?=\S)(?:[^\W\P{{Tibetan}}]+|\X)")
_ALPHANUMERIC = regex.compile(r"[\p{L}\p{N}]")


class WordSpan(NamedTuple):
    text: str
    start: int
    end: int


def split_words(text: str, unit: WordSegmentation = "spaces") -> list[WordSpan]:
    """Return the words of `text`.

    unit: `spaces` splits at spaces and tabs; `split` also separates punctuation and each Han, kana or Thai character
    """
    pattern = _SPACE_DELIMITED_WORD if unit == "spaces" else _SPLIT_WORD
    return [WordSpan(match[0], *match.span()) for match in pattern.finditer(text)]


def split_word_strings(text: str) -> list[str]:
    """Return the strings of `split_words(text, "split")`. Omitting the offsets is faster."""
    return _SPLIT_WORD.findall(text)


def infer_word_segmentation(texts: Iterable[str], lang: str) -> WordSegmentation:
    """Return `split` if `lang` is written without spaces and `texts` are not presegmented, and otherwise `spaces`."""
    return "spaces" if uses_spaces(lang) or is_segmented("\n".join(texts)) else "split"


def is_segmented(text: str) -> bool:
    """Return whether spaces separate at least 1/6 of the adjacent characters of scripts without spaces in `text`."""
    separators = regex.findall(rf"[{UNSPACED_SCRIPT_CHARACTERS}]( *)(?=[{UNSPACED_SCRIPT_CHARACTERS}])", text)
    return 6 * (len(separators) - separators.count("")) >= len(separators)


def compute_overlaps(words: Sequence[WordSpan], tokens: Sequence[WordSpan]) -> np.ndarray:
    """Return a boolean (words, tokens) matrix that is True where the two spans overlap."""
    word_starts, word_ends = _get_offsets(words)[..., None]
    token_starts, token_ends = _get_offsets(tokens)
    return np.minimum(word_ends, token_ends) > np.maximum(word_starts, token_starts)


def build_membership_matrix(words: Sequence[WordSpan], tokens: Sequence[WordSpan]) -> np.ndarray:
    """Return `compute_overlaps(words, tokens)`, excluding punctuation tokens from words that have alphanumeric ones."""
    overlaps = compute_overlaps(words, tokens)
    alphanumeric = overlaps & np.array([bool(_ALPHANUMERIC.search(token.text)) for token in tokens], dtype=bool)
    return np.where(alphanumeric.any(axis=1, keepdims=True), alphanumeric, overlaps)


def pool_attention_to_words(attention: np.ndarray, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Pool `attention` (..., query tokens, key tokens) to (..., query words, key words).

    `queries` and `keys` are results of `build_membership_matrix`. Query tokens are averaged, and key tokens are summed.
    """
    query_weights = queries / np.maximum(queries.sum(axis=1, keepdims=True), 1, dtype=np.float32)
    key_weights = keys / np.maximum(keys.sum(axis=0), 1, dtype=np.float32)  # a token may span several words
    return query_weights @ attention[..., : queries.shape[1], : keys.shape[1]] @ key_weights.T


def _get_offsets(words: Sequence[WordSpan]) -> np.ndarray:
    return np.array([[word.start for word in words], [word.end for word in words]], dtype=int)
