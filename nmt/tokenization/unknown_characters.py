"""Handling of the characters outside the vocabulary of a tokenizer without byte fallback."""

__lazy_modules__ = ["regex"]

import re
from collections.abc import Callable
from functools import cache
from itertools import groupby

import regex

# The equivalents in Moses' punctuation normalization, which preprocessed the training data of OPUS-MT, M2M-100 and
# NLLB-200, and the other quotation marks, hyphens and dashes by analogy.
_ASCII_EQUIVALENTS = {
    "‘’‚‛`´ʼ‹›": "'", "“”„‟«»《》「」『』": '"', "‐‑‒–−━": "-", "—―": " - ", "…": "...", "，、": ",", "。．": ". ",
    "∶：": ":", "；": ";", "？": "?", "！": "!", "（": "(", "）": ")", "【": "[", "】": "]", "〈": "<", "〉": ">",
    "％": "%", "～": "~",
}  # fmt: skip
_REPLACEMENTS = {char: equivalent for chars, equivalent in _ASCII_EQUIVALENTS.items() for char in chars}
_PUNCTUATION_PATTERN = re.compile(f"[{''.join(_REPLACEMENTS)}]")


class UnknownCharacters:
    """Normalizes and locates the characters that a vocabulary lacks."""

    def __init__(self, is_unknown: Callable[[str], bool], normalize: Callable[[str], str]) -> None:
        """`is_unknown` returns whether the tokens of a text include UNK; `normalize` is the Unicode normalization."""
        self._is_unknown, self._normalize = is_unknown, normalize
        self._replacements: dict[str, str] = {}

    def normalize_punctuation(self, text: str) -> str:
        """Return `text` with ASCII equivalents for the typographic punctuation that is outside the vocabulary."""
        return _PUNCTUATION_PATTERN.sub(lambda match: self._get_replacement(match[0]), text)

    def find_spans(self, text: str) -> list[tuple[int, int]]:
        """Return `(start, end)` of each run of grapheme clusters in `text` that its token ids cannot reproduce."""
        if not self._is_lost(text):
            return []
        spans, start = [], 0
        for is_lost, graphemes in groupby(regex.findall(r"\X", text), cache(self._is_lost)):
            end = start + sum(map(len, graphemes))
            if is_lost:
                spans.append((start, end))
            start = end
        return spans

    def list_unknown_texts(self, text: str) -> list[str]:
        """Return the normalized text of each UNK in the token ids of `text`."""
        runs = groupby(self._normalize(self.normalize_punctuation(text)), cache(self._is_unknown))
        return ["".join(chars) for is_unknown, chars in runs if is_unknown]

    def _is_lost(self, text: str) -> bool:
        """Return whether `text` has an UNK, or a numeral that NFKC turns into digits: 10² would be read as 102."""
        numerals = () if text.isascii() else regex.findall(r"\p{Other_Number}", text)
        return any(char not in self._normalize(char) for char in numerals) or self._is_unknown(
            self.normalize_punctuation(text)
        )

    def _get_replacement(self, char: str) -> str:
        if char not in self._replacements:
            is_replaced = self._is_unknown(char) and not self._is_unknown(_REPLACEMENTS[char])
            self._replacements[char] = _REPLACEMENTS[char] if is_replaced else char
        return self._replacements[char]
