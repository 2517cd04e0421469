"""Paired bootstrap resampling (Koehn, 2004), with the same random samples and test statistic as sacreBLEU.

For a system with several runs, `nmt.evaluation.seeds` adds the variance between seeds.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from nmt.evaluation.scorer import ExactMatchStatistics, NgramStatistics
from nmt.evaluation.seeds import SIGNIFICANCE_LEVEL, compute_seed_margin, compute_seed_p_value

RESAMPLE_COUNT = 1000
MIN_SCORE, MAX_SCORE = 0.0, 100.0


@dataclass(frozen=True)
class BootstrapEstimate:
    """A score, its 95% confidence interval, and the p-value of its difference from the baseline system."""

    score: float
    low: float
    high: float
    p_value: float | None  # None for the baseline (the first system)
    runs: list[float]  # the score of each run; `score` is their mean

    @property
    def standard_deviation(self) -> float | None:
        """The sample standard deviation of `runs`, or None for a single run."""
        return stdev(self.runs) if len(self.runs) > 1 else None

    @property
    def is_significant(self) -> bool:
        return self.p_value is not None and self.p_value < SIGNIFICANCE_LEVEL

    def to_columns(self, metric: str) -> dict[str, float | None]:
        """Return the score, interval bounds and p-value, keyed by the JSON and CSV column names of `metric`."""
        return {
            metric: self.score,
            f"{metric}_low": self.low,
            f"{metric}_high": self.high,
            f"{metric}_p_value": self.p_value,
        }


def run_paired_bootstrap(
    systems: Sequence[Sequence[NgramStatistics | ExactMatchStatistics]],
    resample_count: int = RESAMPLE_COUNT,
    seed: int = 12345,
) -> list[BootstrapEstimate]:
    """Return an estimate for each of `systems`, from `resample_count` bootstrap samples of the test set.

    A system is a list with the statistics of each run, and its score is their mean. `systems[0]` is the baseline.
    """

    def compute_means(sentence_weights: np.ndarray) -> list[float]:
        return [fmean(run.compute_score(sentence_weights) for run in runs) for runs in systems]

    run_scores = [[run.compute_score() for run in runs] for runs in systems]
    sampled_scores = np.array(
        [
            compute_means(sentence_weights)
            for sentence_weights in _iterate_resamples(len(systems[0][0]), resample_count, seed)
        ]
    ).T
    return [
        BootstrapEstimate(
            fmean(scores),
            *_compute_interval(sampled_scores[index], scores),
            _compute_p_value(sampled_scores[index] - sampled_scores[0], scores, run_scores[0]) if index else None,
            scores,
        )
        for index, scores in enumerate(run_scores)
    ]


def _iterate_resamples(sentence_count: int, resample_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the (sentence_count,) occurrence counts of the sentences in each of `resample_count` bootstrap samples."""
    generator = np.random.default_rng(seed)
    for _ in range(resample_count):
        yield np.bincount(generator.choice(sentence_count, sentence_count), minlength=sentence_count).astype(float)


def _compute_interval(sampled_scores: np.ndarray, scores: Sequence[float]) -> tuple[float, float]:
    sorted_scores, tail_count = np.sort(sampled_scores), len(sampled_scores) // 40
    low, high = float(sorted_scores[tail_count]), float(sorted_scores[-tail_count - 1])
    if len(scores) == 1:
        return low, high
    mean, seed_margin = fmean(scores), compute_seed_margin(scores)
    lower_margin, upper_margin = math.hypot(mean - low, seed_margin), math.hypot(high - mean, seed_margin)
    return max(mean - lower_margin, MIN_SCORE), min(mean + upper_margin, MAX_SCORE)


def _compute_p_value(
    sampled_differences: np.ndarray, scores: Sequence[float], baseline_scores: Sequence[float]
) -> float:
    if len(scores) > 1 or len(baseline_scores) > 1:
        return compute_seed_p_value(scores, baseline_scores, float(sampled_differences.var()))
    observed_difference = scores[0] - baseline_scores[0]
    null_differences = np.abs(sampled_differences) - np.abs(sampled_differences).mean()
    # Ties are counted. sacreBLEU excludes them, and so reports a system as significantly different from itself.
    return (int(np.sum(null_differences >= abs(observed_difference))) + 1) / (len(null_differences) + 1)
