"""Confidence intervals and p-values that add the variance between seeds to that of test-set sampling.

The method is Banerjee's (1961): the margin of error is the root of the sum of squares of each variance component's own
margin, which is Student's t for a system's seeds and normal for the test set. Its error rate is at most the nominal
one at any ratio of the variances. With 2 or 3 seeds, that of a bootstrap over seeds or of Welch's test is not.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist, variance

import numpy as np

SIGNIFICANCE_LEVEL = 0.05
# The two-sided significance levels at which margins are computed, descending. The last is the minimum p-value.
SIGNIFICANCE_LEVEL_GRID = np.geomspace(1, 0.001, 1000)
INTEGRATION_STEPS = 10_000


def compute_seed_margin(scores: Sequence[float]) -> float:
    """Return the half-width of the 95% t interval for the mean of two or more `scores`."""
    return float(compute_t_quantiles(SIGNIFICANCE_LEVEL, len(scores) - 1)) * math.sqrt(variance(scores) / len(scores))


def compute_seed_p_value(scores: Sequence[float], baseline_scores: Sequence[float], test_set_variance: float) -> float:
    """Return the two-sided p-value of the difference of means. At least one system has two or more scores.

    `test_set_variance` is the variance of that difference over paired bootstrap samples. A system with one score is
    assumed to have the other's variance between seeds: assuming none would make an outlier run significant.
    """
    squared_margins = test_set_variance * _compute_normal_quantiles() ** 2
    for system_scores, other_scores in (scores, baseline_scores), (baseline_scores, scores):
        if len(system_scores) > 1:
            mean_variance = variance(system_scores) * (1 / len(system_scores) + (len(other_scores) == 1))
            squared_margins = (
                squared_margins
                + mean_variance * compute_t_quantiles(SIGNIFICANCE_LEVEL_GRID, len(system_scores) - 1) ** 2
            )
    difference = abs(np.mean(scores) - np.mean(baseline_scores))
    if math.isclose(difference, 0, abs_tol=1e-9):
        return 1.0
    return float(np.interp(difference, np.sqrt(squared_margins), SIGNIFICANCE_LEVEL_GRID))


def compute_t_quantiles(levels: np.ndarray | float, degrees_of_freedom: int) -> np.ndarray:
    """Return the values that |t| exceeds with probability `levels`."""
    probabilities, angles = _integrate_t_density(degrees_of_freedom)
    return math.sqrt(degrees_of_freedom) * np.tan(np.interp(1 - levels, probabilities, angles))


@cache
def _integrate_t_density(degrees_of_freedom: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `(cdf, angles)` for angle = atan(|t| / sqrt(df)), whose density is proportional to cos(angle)^(df - 1)."""
    angles = np.linspace(0, math.pi / 2, INTEGRATION_STEPS + 1)
    integrals = np.append(0, np.cumsum(np.cos((angles[:-1] + angles[1:]) / 2) ** (degrees_of_freedom - 1)))
    return integrals / integrals[-1], angles


@cache
def _compute_normal_quantiles() -> np.ndarray:
    return np.array([NormalDist().inv_cdf(1 - level / 2) for level in SIGNIFICANCE_LEVEL_GRID])
