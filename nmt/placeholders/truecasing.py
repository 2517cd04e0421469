"""Truecase uppercase sentences before translation, and uppercase the result. Character offsets are preserved."""

from collections.abc import Callable, Sequence

import regex

from nmt.placeholders.spans import (
    LETTER_PATTERN,
    ProtectedSpan,
    find_protected_spans,
    iterate_unprotected_text,
    replace_spans,
)
from nmt.text import get_base_language
from nmt.tokenization import Tokenizer

_WORD_PATTERN = regex.compile(r"[\p{Cased}\p{M}]+(?:['’]\p{Cased}{1,2}\b)?")
_UPPERCASE_BIGRAM_PATTERN = regex.compile(r"\p{Lu}\p{Lu}")
MIN_UPPERCASE_COUNT = 3  # letters
MIN_UPPERCASE_FRACTION = 0.6  # of all letters


def is_uppercase_text(text: str, spans: Sequence[ProtectedSpan]) -> bool:
    """Return whether `text` is written in uppercase, ignoring all `spans` except glossary terms."""
    if not _UPPERCASE_BIGRAM_PATTERN.search(text):
        return False
    unprotected_text = _join_unprotected_text(text, spans)
    words = _WORD_PATTERN.findall(unprotected_text)
    if any(word.islower() and len(word) > 1 for word in words):  # as in "NASA and ESA"
        return False
    uppercase_count = sum(len(word) for word in words if word.isupper())
    letter_count = len(LETTER_PATTERN.findall(unprotected_text))
    return uppercase_count >= max(MIN_UPPERCASE_COUNT, MIN_UPPERCASE_FRACTION * letter_count)


def truecase_text(text: str, spans: Sequence[ProtectedSpan], tokenizer: Tokenizer, lang: str) -> str:
    """Convert each uppercase word of `text` outside `spans` to the casing that `tokenizer` encodes in fewest tokens.

    That casing is usually the most frequent one in the training data. `lang` is the language of `text`.
    """
    is_first_word, capitalizes_nouns = True, get_base_language(lang) in ("de", "lb")

    def truecase_word(word: str) -> str:
        nonlocal is_first_word
        lowercase = word.replace("İ", "i").lower()  # İ is the only letter whose lowercase form has two characters
        capitalized = word[0] + lowercase[1:]
        variants = [capitalized, word] if is_first_word else [lowercase, capitalized, word]
        is_first_word = False
        # Ties go to lowercase or, if nouns are capitalized, to the lower token id, which is the more frequent token.
        costs = [(len(ids), ids if capitalizes_nouns else []) for ids in tokenizer.encode(variants)]
        return variants[costs.index(min(costs))] if word.isupper() else word

    return _map_unprotected_words(text, spans, truecase_word)


def restore_uppercase(translation: str, source: str, source_spans: Sequence[ProtectedSpan]) -> str:
    """Uppercase `translation`, except for its protected spans and for words copied from `source`, such as iPhone."""
    source_words = set(_WORD_PATTERN.findall(_join_unprotected_text(source, source_spans)))
    return _map_unprotected_words(
        translation,
        find_protected_spans(translation, "all"),
        lambda word: word if word in source_words else "".join(map(_uppercase_letter, word)),
    )


def capitalize_first_letter(term: str) -> str:
    """Return `term` with an uppercase first letter if it is all lowercase, and unchanged otherwise."""
    return term[0].upper() + term[1:] if term.islower() else term


def _uppercase_letter(letter: str) -> str:
    return "ẞ" if letter == "ß" else letter.upper()[0]


def _join_unprotected_text(text: str, spans: Sequence[ProtectedSpan]) -> str:
    return " ".join(iterate_unprotected_text(text, [span for span in spans if span.type != "term"]))


def _map_unprotected_words(text: str, spans: Sequence[ProtectedSpan], transform: Callable[[str], str]) -> str:
    def transform_words(substring: str) -> str:
        return _WORD_PATTERN.sub(lambda match: transform(match[0]), substring)

    return replace_spans(text, spans, (text[span.start : span.end] for span in spans), transform_words)
