"""Filters for blank, duplicate and misaligned training examples."""

import math
from enum import IntEnum

import numpy as np

from nmt.data.config import CleaningConfig
from nmt.data.preprocessing.example_features import ExampleFeatureTable, find_first_occurrences, is_first_occurrence

OUTLIER_STANDARD_DEVIATIONS = 4
_MAX_SAMPLE_SIZE = 100_000
_MIN_PAIRS_PER_LABEL = 10
_MAD_TO_STANDARD_DEVIATION = 1.4826  # for a normal distribution


class ExampleStatus(IntEnum):
    """The split that an example is assigned to, or the reason why it is dropped."""

    TRAIN = 0
    VALID = 1
    TEST = 2
    BLANK = 3
    DUPLICATE = 4
    MISMATCHED = 5
    LEAKING = 6  # its source or target also occurs in a held-out example


def filter_examples(features: ExampleFeatureTable, config: CleaningConfig | None) -> np.ndarray:
    """Return the `ExampleStatus` of each row of `features` after cleaning, and before any row is held out."""
    statuses = np.zeros(features.row_count, np.uint8)
    statuses[features.load_feature("blank")] = ExampleStatus.BLANK
    if config and config.drop_duplicates:
        is_duplicate = ~is_first_occurrence(find_first_occurrences(features.load_feature("pair")))
        statuses[is_duplicate & (statuses == ExampleStatus.TRAIN)] = ExampleStatus.DUPLICATE
    if config and config.length_ratio:
        training_mask = statuses == ExampleStatus.TRAIN
        corpus_starts = np.flatnonzero(np.diff(features.load_feature("corpus", training_mask))) + 1
        ratios, targets = (
            np.split(features.load_feature(name, training_mask), corpus_starts) for name in ("ratio", "target")
        )
        outliers = [_find_length_outliers(*corpus, config.length_ratio) for corpus in zip(ratios, targets, strict=True)]
        statuses[training_mask] = np.concatenate(outliers) * np.uint8(ExampleStatus.MISMATCHED)
    return statuses


def _find_length_outliers(log_ratios: np.ndarray, target_hashes: np.ndarray, max_factor: float) -> np.ndarray:
    """Return the outlier mask of one corpus.

    The length ratio of an outlier differs from the median by more than both `max_factor` and
    `OUTLIER_STANDARD_DEVIATIONS`. A corpus whose targets are class labels has no outliers.
    """
    stride = 1 + len(log_ratios) // _MAX_SAMPLE_SIZE
    if len(np.unique(target_hashes[::stride])) * _MIN_PAIRS_PER_LABEL <= len(target_hashes[::stride]):
        return np.zeros(len(log_ratios), bool)
    median = np.median(log_ratios[::stride])
    # The median absolute deviation (MAD) is robust to the outliers themselves.
    deviation = _MAD_TO_STANDARD_DEVIATION * np.median(abs(log_ratios[::stride] - median))
    tolerance = max(math.log(max_factor), OUTLIER_STANDARD_DEVIATIONS * deviation)
    return (log_ratios < median - tolerance) | (log_ratios > median + tolerance)
