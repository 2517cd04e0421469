"""Evaluation of several systems on one test set. The n-gram statistics of each run are computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from nmt.evaluation.bootstrap import BootstrapEstimate, run_paired_bootstrap
from nmt.evaluation.length import LengthBucket, compute_bleu_by_length
from nmt.evaluation.scorer import METRIC_NAMES, Scorer

Hypotheses = Sequence[str]


@dataclass(frozen=True)
class SystemEvaluation:
    """The metrics of one system, averaged over its runs."""

    bleu: BootstrapEstimate
    chrf: BootstrapEstimate
    by_length_per_run: list[list[LengthBucket]]  # empty if no sources were passed
    bleu_signature: str
    chrf_signature: str
    exact_match: BootstrapEstimate | None = None  # None unless requested

    @property
    def estimates(self) -> dict[str, BootstrapEstimate]:
        """The computed estimates, by their keys in `METRIC_NAMES`."""
        return {metric: estimate for metric in METRIC_NAMES if (estimate := getattr(self, metric))}

    @property
    def by_length(self) -> list[LengthBucket]:
        return [
            replace(run_buckets[0], bleu=fmean(bucket.bleu for bucket in run_buckets))
            for run_buckets in zip(*self.by_length_per_run, strict=True)
        ]


def evaluate_systems(
    scorer: Scorer,
    systems: Sequence[Sequence[Hypotheses]],
    sources: Sequence[str] | None = None,
    source_lang: str | None = None,
    exact_match: bool = False,
) -> list[SystemEvaluation]:
    """Return an evaluation for each of `systems`, with p-values against `systems[0]`.

    A system is a list with the hypotheses of each run. `sources` and `source_lang` add BLEU by source length, and
    `exact_match` adds exact-match accuracy.
    """
    bleu = [[scorer.compute_bleu_statistics(run) for run in runs] for runs in systems]
    chrf = [[scorer.compute_chrf_statistics(run) for run in runs] for runs in systems]
    by_length = [
        [] if sources is None else [compute_bleu_by_length(run, sources, source_lang) for run in runs] for runs in bleu
    ]
    evaluations = [
        SystemEvaluation(*results, bleu[0][0].signature, chrf[0][0].signature)
        for results in zip(run_paired_bootstrap(bleu), run_paired_bootstrap(chrf), by_length, strict=True)
    ]
    if not exact_match:
        return evaluations
    estimates = run_paired_bootstrap([[scorer.compute_exact_match_statistics(run) for run in runs] for runs in systems])
    return [
        replace(evaluation, exact_match=estimate) for evaluation, estimate in zip(evaluations, estimates, strict=True)
    ]
