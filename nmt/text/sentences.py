"""Sentence segmentation of a line."""

from collections.abc import Iterator
from itertools import pairwise

import sentencex

from nmt.text.languages import get_base_language
from nmt.text.lines import is_blank

WINDOW_LENGTH = 4000  # characters per sentencex call; its run time is quadratic on some inputs

Span = tuple[int, int]


def split_sentences(line: str, lang: str) -> list[Span]:
    """Return the `(start, end)` offsets of the sentences in `line`, in order and without surrounding whitespace.

    The spans cover every non-blank character. An unknown `lang` falls back to the rules for English.
    """
    # Only the boundaries are taken from sentencex, so that it cannot drop any text.
    boundaries = [0, *_find_sentence_boundaries(line, get_base_language(lang)), len(line)]
    return [span for start, end in pairwise(boundaries) for span in strip_span(line, start, end)]


def strip_span(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the span of `text[start:end]` without surrounding whitespace, unless it is blank."""
    if not is_blank(substring := text[start:end]):
        yield end - len(substring.lstrip()), start + len(substring.rstrip())


def _find_sentence_boundaries(line: str, lang: str) -> Iterator[int]:
    start = 0
    while start < len(line):
        sentences = sentencex.get_sentence_boundaries(lang, line[start : start + WINDOW_LENGTH])
        boundaries = [start + sentence["start_index"] for sentence in sentences[1:]]
        yield from boundaries
        if start + WINDOW_LENGTH >= len(line):
            return
        start = max([start + WINDOW_LENGTH // 2, *boundaries])  # the last sentence may continue in the next window
