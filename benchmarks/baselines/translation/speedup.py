"""Summary statistics of the timings, and nmt's speedup over a baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

BLEU_TOLERANCE = 0.2


@dataclass(frozen=True, kw_only=True)
class SystemResult:
    """The timings and output quality of one system on one case."""

    name: str
    round_timings: Sequence[Sequence[float]]
    """The seconds of each call in each round."""
    bleu: float
    tokens_per_line: float
    """The mean length of the translations."""
    uses_vmap: bool = False

    def compute_percentiles(self, percentile: int) -> list[float]:
        """Return the nearest-rank `percentile` of the call durations in each round."""
        return [sorted(timings)[math.ceil(len(timings) * percentile / 100) - 1] for timings in self.round_timings]


@dataclass(frozen=True)
class Speedup:
    baseline: SystemResult
    ratio: float
    """The baseline's median time divided by nmt's."""
    round_ratios: list[float]
    is_bleu_within_tolerance: bool


def is_within_tolerance(bleu: float, reference_bleu: float) -> bool:
    return round(reference_bleu - bleu, 6) <= BLEU_TOLERANCE


def compute_speedup(nmt_result: SystemResult, baselines: Sequence[SystemResult], percentile: int = 50) -> Speedup:
    """Return the speedup of `nmt_result` over the fastest of `baselines`.

    A baseline with a vocabulary map is excluded if the map lowers its BLEU by more than `BLEU_TOLERANCE`.
    """
    full_vocabulary_bleu = max(baseline.bleu for baseline in baselines if not baseline.uses_vmap)
    nmt_times, speedups = nmt_result.compute_percentiles(percentile), []
    for baseline in baselines:
        if not baseline.uses_vmap or is_within_tolerance(baseline.bleu, full_vocabulary_bleu):
            times = baseline.compute_percentiles(percentile)
            ratios = [baseline_time / nmt_time for baseline_time, nmt_time in zip(times, nmt_times, strict=True)]
            is_comparable = is_within_tolerance(nmt_result.bleu, baseline.bleu)
            speedups.append(Speedup(baseline, median(times) / median(nmt_times), ratios, is_comparable))
    return min(speedups, key=lambda speedup: speedup.ratio)


def format_range(values: Sequence[float], format_spec: str, estimate: float | None = None) -> str:
    """Format `estimate` (default: the median of `values`), followed by the range of `values`."""
    text = f"{median(values) if estimate is None else estimate:{format_spec}}"
    return f"{text} ({min(values):{format_spec}} to {max(values):{format_spec}})" if len(values) > 1 else text
