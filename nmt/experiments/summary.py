"""Data structures of a comparison between trained systems, and its statistical summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from nmt.errors import UserError
from nmt.evaluation import BootstrapEstimate, Scorer, SystemEvaluation, evaluate_systems, get_length_unit
from nmt.visualization.hierarchical_attention import StructuredAttention
from nmt.visualization.learning_curves import MetricsRecord


@dataclass(frozen=True)
class AttentionExample:
    """The source tokens, target tokens and attention weights of one translated sentence."""

    source: list[str]
    target: list[str]
    weights: np.ndarray | None  # (target, source); None for a model with no attention
    levels: StructuredAttention | None = None  # if set, plotted instead of `weights`


@dataclass(frozen=True)
class RunMeasurements:
    seed: int
    hypotheses: list[str]
    perplexity: float
    parameters: int  # parameter count
    updates: int  # optimizer step count
    training_speed: float  # target tokens per second
    decoding_speed: float  # sentences per second
    cache_bytes: int  # size of the decoder caches for a source of 20 tokens, after 20 steps
    records: Sequence[MetricsRecord]  # the lines of metrics.jsonl
    example: AttentionExample | None


@dataclass(frozen=True)
class System:
    name: str
    runs: Sequence[RunMeasurements]  # one per seed

    def compute_mean(self, field_name: str) -> float:
        """Return the mean over `runs` of the `RunMeasurements` field `field_name`."""
        return fmean(getattr(run, field_name) for run in self.runs)

    def get_seed_scores(self, estimate: BootstrapEstimate) -> dict[int, float]:
        """Return the score of each run by its seed, from this system's `estimate`."""
        return dict(zip((run.seed for run in self.runs), estimate.runs, strict=True))


@dataclass(frozen=True)
class Comparison:
    systems: Sequence[System]  # the first is the baseline of the significance tests
    sources: Sequence[str]
    references: Sequence[str]  # one per source sentence
    source_lang: str
    target_lang: str
    split: str  # such as "test"
    method: str  # one-line description of the shared experimental setup
    exact_match: bool = False  # whether to report exact-match accuracy


@dataclass(frozen=True)
class ComparisonSummary:
    comparison: Comparison
    evaluations: list[SystemEvaluation]  # one per system
    length_unit: str

    @property
    def names(self) -> list[str]:
        return [system.name for system in self.comparison.systems]

    @property
    def seeds(self) -> list[int]:
        """The seeds of all systems' runs, ascending."""
        return sorted({run.seed for system in self.comparison.systems for run in system.runs})

    @property
    def has_multiple_seeds(self) -> bool:
        """Whether any system has more than one run."""
        return any(len(system.runs) > 1 for system in self.comparison.systems)

    @property
    def results(self) -> list[tuple[System, SystemEvaluation]]:
        return list(zip(self.comparison.systems, self.evaluations, strict=True))


def summarize_comparison(comparison: Comparison) -> ComparisonSummary:
    """Score every run of `comparison`, and test each system's mean over seeds against the baseline system."""
    hypotheses = [[run.hypotheses for run in system.runs] for system in comparison.systems]
    if not hypotheses or not all(hypotheses):
        raise UserError(
            "comparison.systems must contain at least one system and one run per system, "
            f"but the run counts are {list(map(len, hypotheses))}."
        )
    scorer = Scorer([comparison.references], comparison.target_lang)
    evaluations = evaluate_systems(
        scorer, hypotheses, comparison.sources, comparison.source_lang, comparison.exact_match
    )
    return ComparisonSummary(comparison, evaluations, get_length_unit(comparison.sources, comparison.source_lang))
