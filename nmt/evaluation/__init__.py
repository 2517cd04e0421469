"""BLEU, chrF and exact match: corpus scores, scores by source length, and significance tests."""

from nmt.evaluation.bootstrap import BootstrapEstimate, run_paired_bootstrap
from nmt.evaluation.length import LengthBucket, compute_bleu_by_length, get_length_unit
from nmt.evaluation.scorer import NgramStatistics, Scorer, Scores
from nmt.evaluation.systems import SystemEvaluation, evaluate_systems
from nmt.evaluation.test_sets import read_test_set

__all__ = [
    "BootstrapEstimate",
    "LengthBucket",
    "NgramStatistics",
    "Scorer",
    "Scores",
    "SystemEvaluation",
    "compute_bleu_by_length",
    "evaluate_systems",
    "get_length_unit",
    "read_test_set",
    "run_paired_bootstrap",
]
