"""Controlled experiments: train several configs on the same data and training limit, and compare the results."""

from nmt.experiments.comparison import ComparisonReport, compare

__all__ = ["ComparisonReport", "compare"]
