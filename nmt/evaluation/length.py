"""BLEU scores bucketed by source sentence length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nmt.errors import UserError
from nmt.evaluation.scorer import NgramStatistics
from nmt.text import uses_spaces
from nmt.text.languages import is_written_with_spaces

MAX_BUCKETS = 6
MIN_BUCKET_SIZE = 30  # sentences; BLEU has too high a variance on smaller buckets


@dataclass(frozen=True)
class LengthBucket:
    label: str  # the range of lengths, such as "11–15"
    count: int
    bleu: float


def compute_bleu_by_length(
    statistics: NgramStatistics, sources: Sequence[str], lang: str | None = None
) -> list[LengthBucket]:
    """Return the BLEU score of buckets of about equal size, in ascending order of the length of `sources`.

    `statistics` has one row per source sentence. `lang` is the source language, and selects the length unit.
    """
    if len(sources) != len(statistics):
        raise UserError(
            f"sources must have one sentence per translation, but got {len(sources)} source sentences "
            f"for {len(statistics)} translations."
        )
    counts_words = get_length_unit(sources, lang) == "words"
    lengths = np.array([len(words if counts_words else "".join(words)) for words in map(str.split, sources)])
    buckets = []
    for min_length, max_length in _compute_length_ranges(lengths):
        bucket_mask = (min_length <= lengths) & (lengths <= max_length)
        label = f"{min_length}–{max_length}" if min_length < max_length else str(min_length)
        buckets.append(LengthBucket(label, int(bucket_mask.sum()), statistics.compute_score(bucket_mask)))
    return buckets


def get_length_unit(sources: Sequence[str], lang: str | None = None) -> Literal["words", "characters"]:
    """Return the unit of sentence length for `lang` or, if that is None, for the majority script of `sources`."""
    has_word_spacing = uses_spaces(lang) if lang else is_written_with_spaces(sources)
    return "words" if has_word_spacing else "characters"


def _compute_length_ranges(lengths: np.ndarray) -> list[tuple[int, int]]:
    """Partition `lengths` into at most `MAX_BUCKETS` inclusive `(min, max)` ranges with about equal counts."""
    ranges = []
    remaining_lengths = np.sort(lengths)
    for remaining_bucket_count in range(MAX_BUCKETS, 0, -1):
        bucket_size = max(len(remaining_lengths) // remaining_bucket_count, MIN_BUCKET_SIZE)
        max_length = remaining_lengths[min(bucket_size, len(remaining_lengths)) - 1]
        greater_lengths = remaining_lengths[remaining_lengths > max_length]
        if len(greater_lengths) < max(bucket_size // 2, MIN_BUCKET_SIZE):  # too few for a separate bucket
            break
        ranges.append((int(remaining_lengths[0]), int(max_length)))
        remaining_lengths = greater_lengths
    return [*ranges, (int(remaining_lengths[0]), int(remaining_lengths[-1]))]
