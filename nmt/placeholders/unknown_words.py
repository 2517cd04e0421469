"""Protect the words that a tokenizer cannot represent, so that they are copied to the translation."""

import unicodedata
from collections.abc import Iterator, Sequence

from nmt.placeholders.spans import ProtectedSpan, iterate_unprotected_text
from nmt.text import is_blank
from nmt.text.words import split_words
from nmt.tokenization import Tokenizer

# The Latin letters that have no Unicode decomposition.
_BASE_LETTERS = str.maketrans(
    dict(zip("łŁøØđĐðÐħĦı", "lLoOdDdDhHi", strict=True))
    | {"æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "þ": "th", "Þ": "Th", "ß": "ss"}
)


def add_unknown_word_spans(text: str, spans: list[ProtectedSpan], tokenizer: Tokenizer) -> list[ProtectedSpan]:
    """Return the sorted `spans` of `text`, plus spans for the words outside them that `tokenizer` encodes with UNK."""
    if not tokenizer.find_unknown_spans(text):
        return spans
    offsets = [0, *(span.end for span in spans)]
    unknown_spans = [
        span._replace(start=span.start + offset, end=span.end + offset)
        for offset, substring in zip(offsets, iterate_unprotected_text(text, spans), strict=True)
        for span in _merge_adjacent_spans(substring, _find_unknown_words(substring, tokenizer))
    ]
    return sorted([*spans, *unknown_spans])


def _find_unknown_words(text: str, tokenizer: Tokenizer) -> Iterator[ProtectedSpan]:
    """Yield a span for each word or symbol of `text` with an unknown character. A symbol is masked like an emoji."""
    for word in split_words(text, "split"):
        if is_blank(word.text) or not tokenizer.find_unknown_spans(word.text):
            continue
        if not any(map(str.isalnum, word.text)):
            yield ProtectedSpan(word.start, word.end, "emoji", word.text)
            continue
        transliteration = _remove_diacritics(word.text)
        is_usable = transliteration.isascii() and not tokenizer.find_unknown_spans(transliteration)
        yield ProtectedSpan(word.start, word.end, "literal", word.text, "", transliteration if is_usable else "")


def _merge_adjacent_spans(text: str, spans: Iterator[ProtectedSpan]) -> Sequence[ProtectedSpan]:
    """Merge the `spans` without a transliteration that only spaces separate, so that a phrase is copied in order."""
    merged_spans: list[ProtectedSpan] = []
    for span in spans:
        previous = merged_spans[-1] if merged_spans else None
        if previous and not (
            previous.transliteration or span.transliteration or text[previous.end : span.start].strip()
        ):
            span_type = span.type if span.type == previous.type else "literal"
            merged_spans[-1] = ProtectedSpan(previous.start, span.end, span_type, text[previous.start : span.end])
        else:
            merged_spans.append(span)
    return merged_spans


def _remove_diacritics(word: str) -> str:
    characters = unicodedata.normalize("NFKD", word.translate(_BASE_LETTERS))
    return "".join(character for character in characters if not unicodedata.combining(character))
