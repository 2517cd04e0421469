"""Insert protected spans into a translation at the positions that its word alignment indicates."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import regex

from nmt.placeholders.spans import ProtectedSpan, match_tag_pairs
from nmt.placeholders.truecasing import capitalize_first_letter
from nmt.text.languages import SPACED_WORD_CHARACTER
from nmt.text.sentences import Span
from nmt.text.words import WordSpan

_WORD_PATTERN = regex.compile(rf"{SPACED_WORD_CHARACTER}+(?:[-'’]{SPACED_WORD_CHARACTER}+)*|(?=\S)\X")
_CLOSING_PUNCTUATION_PATTERN = regex.compile(r"[.,;:!?…\p{Pe}\p{Pf}。，、！？]")
_OPENING_PUNCTUATION_PATTERN = regex.compile(r"[\p{Ps}¿¡]")
_SENTENCE_TERMINAL_PATTERN = regex.compile(r"\p{Sentence_Terminal}")
DISTANCE_DECAY = 0.6  # multiplies a source word's weight for each word between it and the insertion offset
MIN_LINK_MARGIN = 0.05  # a target word translates a source range if its link to it exceeds all others by this margin


@dataclass
class _AlignedWord:
    leading_space: str
    text: str
    link_probabilities: np.ndarray  # (source words,)
    is_protected: bool = False
    leading_tags: list[str] = field(default_factory=list)
    trailing_tags: list[str] = field(default_factory=list)


class AlignedHypothesis:
    """An editable list of target words, each with its link probabilities to the source words."""

    def __init__(
        self,
        text: str,
        span_locations: dict[ProtectedSpan, Span],
        target_words: Sequence[WordSpan],
        link_probabilities: np.ndarray,
        source_ranges: np.ndarray,
    ):
        """Split the hypothesis `text` into words, and replace its placeholders by the text of their spans.

        span_locations: the (start, end) in `text` of each span that the model copied
        target_words: the words of `text` in the `split` word segmentation
        link_probabilities: (target words, source words)
        source_ranges: (source words, 2), the start and end of each word in the unmasked source, sorted
        """
        self._source_starts, self._source_ends = source_ranges[:, 0], source_ranges[:, 1]
        self._words: list[_AlignedWord] = []
        target_starts, offset = np.array([word.start for word in target_words]), 0
        word_ranges = [match.span() for match in _WORD_PATTERN.finditer(text)]
        for start, end in _merge_ranges([*word_ranges, *span_locations.values()]):
            rows = link_probabilities[(start <= target_starts) & (target_starts < end)]
            word = _AlignedWord(text[offset:start], text[start:end], _compute_column_max(rows))
            contained_spans = [
                (location, span) for span, location in span_locations.items() if start <= location[0] < end
            ]
            for (span_start, span_end), span in sorted(contained_spans, reverse=True):
                replacement = match_capitalization(span, text[span_start])
                word.text = word.text[: span_start - start] + replacement + word.text[span_end - start :]
            if contained_spans:
                masks = [self._get_overlap_mask(span.start, span.end) for _, span in contained_spans]
                word.is_protected, word.link_probabilities = True, _compute_column_max(np.array(masks))
            self._words.append(word)
            offset = end

    def __str__(self) -> str:
        return "".join(
            "".join([word.leading_space, *word.leading_tags, word.text, *word.trailing_tags]) for word in self._words
        )

    def replace_span(self, span: ProtectedSpan, is_copy: bool) -> None:
        """Replace the words aligned to `span` by `span.text`. With `is_copy`, it is never capitalized."""
        is_replaceable = [not word.is_protected and any(map(str.isalnum, word.text)) for word in self._words]
        margins = np.where(is_replaceable, self._compute_link_margins(span.start, span.end), -np.inf)
        start, end, total_margin = _find_max_subarray(margins)
        if total_margin <= 0:
            self.insert_span(span)
            return
        text = span.text if start or is_copy else capitalize_first_letter(span.text)
        overlap_mask = self._get_overlap_mask(span.start, span.end)
        self._words[start:end] = [_AlignedWord(self._words[start].leading_space, text, overlap_mask, True)]

    def insert_span(self, span: ProtectedSpan) -> None:
        """Insert `span.text` as a new word."""
        words = self._words
        precedes_terminal = (
            words and _SENTENCE_TERMINAL_PATTERN.match(words[-1].text) and self._source_ends[-1] > span.end
        )
        index = self._find_insertion_index(span.start, range(len(words) + (not precedes_terminal)))
        leading_space = " " if index and not _OPENING_PUNCTUATION_PATTERN.match(words[index - 1].text) else ""
        if index < len(words) and not _CLOSING_PUNCTUATION_PATTERN.match(words[index].text):
            words[index].leading_space = " "
        words.insert(index, _AlignedWord(leading_space, span.text, self._get_overlap_mask(span.start, span.end), True))

    def add_tags(self, tags: Sequence[ProtectedSpan], source: str) -> None:
        """Insert the `tags` of `source`, preserving the nesting of pairs and the order of unpaired tags.

        Call this method after all other edits.
        """
        self._add_tags(list(tags), match_tag_pairs(tags), 0, len(self._words), source)

    def _add_tags(
        self, tags: list[ProtectedSpan], pairs: dict[ProtectedSpan, ProtectedSpan], low: int, high: int, source: str
    ) -> None:
        """Insert `tags` into the word range `low:high`, nested inside the tags that were already inserted."""
        is_available, boundaries = np.zeros(len(self._words), bool), np.arange(low, high + 1)
        is_available[low:high] = True
        enclosing_groups, standalone_tags = [], []
        while tags:
            tag, closing_index = tags[0], tags.index(pairs.get(tags[0], tags[0]))
            group, tags = tags[: closing_index + 1], tags[closing_index + 1 :]
            if closing_index and is_available.any() and self._get_overlap_mask(tag.end, group[-1].start).any():
                margins = np.where(is_available, self._compute_link_margins(tag.end, group[-1].start), -np.inf)
                start, end, _ = _find_max_subarray(margins)
                is_available[start:end], boundaries = False, boundaries[(boundaries <= start) | (end <= boundaries)]
                enclosing_groups.append((group, start, end))
            else:
                group_text = "".join(span.text for span in group)
                standalone_tags.append(ProtectedSpan(tag.start, group[-1].end, "tag", group_text))
        insertions = []
        for tag in standalone_tags:
            index = self._find_insertion_index(tag.start, boundaries.tolist())
            boundaries = boundaries[boundaries >= index]
            insertions.append((index, tag))
        # `leading_tags` is ordered from outermost to innermost, and `trailing_tags` from innermost to outermost.
        trailing_indices = {
            index for index, tag in insertions if index == high or (index > low and not source[tag.start - 1].isspace())
        }
        for index, tag in insertions:
            if index not in trailing_indices:
                self._words[index].leading_tags.append(tag.text + " " * source[tag.end : tag.end + 1].isspace())
        for index, tag in reversed(insertions):
            if index in trailing_indices:
                self._words[index - 1].trailing_tags.insert(0, tag.text)
        for (opening_tag, *inner_tags, closing_tag), start, end in enclosing_groups:
            self._words[start].leading_tags.append(opening_tag.text)
            self._words[end - 1].trailing_tags.insert(0, closing_tag.text)
            self._add_tags(inner_tags, pairs, start, end, source)

    def _get_overlap_mask(self, start: int, end: int) -> np.ndarray:
        """Return a (source words,) array that is 1 for the words that overlap the source range `start:end`."""
        return ((self._source_starts < end) & (self._source_ends > start)).astype(float)

    def _stack_link_probabilities(self) -> np.ndarray:
        shape = len(self._words), len(self._source_starts)
        return np.array([word.link_probabilities for word in self._words]).reshape(shape)

    def _compute_link_margins(self, start: int, end: int) -> np.ndarray:
        """Return each target word's best link into the source range `start:end` minus its best link outside it."""
        probabilities, mask = self._stack_link_probabilities().T, self._get_overlap_mask(start, end)[:, None]
        margins = _compute_column_max(probabilities * mask) - _compute_column_max(probabilities * (1 - mask))
        return margins - MIN_LINK_MARGIN

    def _find_insertion_index(self, source_offset: int, boundaries: Sequence[int]) -> int:
        """Return the index in `boundaries` that best separates the words aligned before and after `source_offset`."""
        distances = np.arange(len(self._source_starts)) - self._source_starts.searchsorted(source_offset) + 0.5
        word_scores = self._stack_link_probabilities() @ (-np.sign(distances) * DISTANCE_DECAY ** np.abs(distances))
        boundary_scores = np.concatenate([[0], word_scores.cumsum()])
        return max(boundaries, key=boundary_scores.__getitem__)


def match_capitalization(span: ProtectedSpan, first_character: str) -> str:
    """Return `span.text`, capitalized if it is a term whose `first_character` in the hypothesis is uppercase."""
    return capitalize_first_letter(span.text) if span.type == "term" and first_character.isupper() else span.text


def _compute_column_max(rows: np.ndarray) -> np.ndarray:
    return rows.max(axis=0, initial=0)


def _merge_ranges(ranges: list[Span]) -> list[Span]:
    """Return `ranges` sorted, with overlapping ranges merged."""
    merged_ranges: list[Span] = []
    for start, end in sorted(ranges):
        if merged_ranges and start < merged_ranges[-1][1]:
            merged_ranges[-1] = merged_ranges[-1][0], max(end, merged_ranges[-1][1])
        else:
            merged_ranges.append((start, end))
    return merged_ranges


def _find_max_subarray(values: np.ndarray) -> tuple[int, int, float]:
    """Return (start, end, sum) of the non-empty subarray of `values` with the largest sum (Kadane's algorithm)."""
    best_subarray, start, total = (0, 0, -np.inf), 0, 0.0
    for index, value in enumerate(values.tolist()):
        start, total = (start, total + value) if total > 0 else (index, value)
        if total > best_subarray[2]:
            best_subarray = start, index + 1, total
    return best_subarray
