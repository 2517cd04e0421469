"""Tests of confidence intervals and p-values with multiple seeds."""

import numpy as np
import pytest

from nmt.evaluation import run_paired_bootstrap
from nmt.evaluation.scorer import ExactMatchStatistics
from nmt.evaluation.seeds import compute_seed_margin, compute_seed_p_value, compute_t_quantiles

TRIAL_COUNT = 1000
MAX_ERROR_RATE = 0.05 + 3 * (0.05 * 0.95 / TRIAL_COUNT) ** 0.5  # three standard errors of the simulation


def estimate_systems(*systems):
    """Return estimates for `systems`, each a list of run scores. A run matches a prefix of 1,000 sentences."""
    return run_paired_bootstrap(
        [[ExactMatchStatistics(np.arange(1000) < round(10 * score)) for score in scores] for scores in systems]
    )


@pytest.mark.parametrize(
    ("level", "degrees_of_freedom", "expected"),
    [(0.05, 1, 12.706), (0.05, 2, 4.303), (0.05, 4, 2.776), (0.05, 120, 1.980), (0.001, 1, 636.62), (0.01, 3, 5.841)],
)
def test_t_quantiles_equal_the_published_table(level, degrees_of_freedom, expected):
    assert compute_t_quantiles(level, degrees_of_freedom) == pytest.approx(expected, abs=2e-3)


def test_outlier_seed_is_not_significant():
    estimates = estimate_systems([32.8, 25.3], [32.6, 30.4])
    assert estimates[1].p_value == pytest.approx(0.64, abs=0.02) and not estimates[1].is_significant
    assert (estimates[0].low, estimates[0].high) == pytest.approx((0, 76.8), abs=0.1)
    assert all(estimate.low < score < estimate.high for estimate in estimates for score in estimate.runs)


@pytest.mark.parametrize("scores", [[32.8, 32.5], [32.8, 32.5, 32.1], [32.8]])
def test_a_consistent_difference_is_significant(scores):
    assert estimate_systems([25.3, 25.6], scores)[1].is_significant


def test_zero_seed_variance_reduces_to_test_set_variance():
    (single_run,), (baseline, copy, similar) = (
        estimate_systems([30]),
        estimate_systems([30, 30], [30, 30], [30.1, 30.1]),
    )
    assert (baseline.low, baseline.high) == pytest.approx((single_run.low, single_run.high))
    assert copy.p_value == 1
    assert similar.p_value == pytest.approx(0.317, abs=0.03)  # one sentence differs, so z = 1


def test_one_run_against_several_is_the_pooled_t_test():
    critical_difference = 4.303 * (1 + 1 / 3) ** 0.5
    assert compute_seed_p_value([30 + critical_difference], [29, 30, 31], 0) == pytest.approx(0.05, abs=1e-4)
    assert compute_seed_p_value([29, 30, 31], [30 + critical_difference], 0) == pytest.approx(0.05, abs=1e-4)


def test_the_p_value_and_the_interval_agree():
    scores = [30.0, 31.5, 29.2, 30.4]
    upper_bound = np.mean(scores) + compute_seed_margin(scores)
    assert compute_seed_p_value(scores, [upper_bound, upper_bound], 0) == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize(
    ("seed_counts", "seed_deviations", "test_set_deviation", "min_rate"),
    [
        ((2, 2), (1, 1), 0.3, 0),
        ((3, 3), (0.4, 0.4), 0.4, 0),
        ((5, 5), (1, 1), 0.3, 0.005),
        ((2, 5), (3, 0.3), 0.3, 0.01),
        ((2, 2), (3, 0), 0, 0.03),
        ((4, 3), (0, 0), 1, 0.03),
        ((1, 3), (1, 1), 0.1, 0.03),
    ],
)
def test_the_false_positive_rate_is_at_most_five_percent(seed_counts, seed_deviations, test_set_deviation, min_rate):
    rng = np.random.default_rng(0)
    scores, baselines = (
        rng.normal(30, deviation, (TRIAL_COUNT, seed_count))
        for seed_count, deviation in zip(seed_counts, seed_deviations, strict=True)
    )
    scores += rng.normal(0, test_set_deviation, (TRIAL_COUNT, 1))
    trials = zip(scores.tolist(), baselines.tolist(), strict=True)
    p_values = np.array([compute_seed_p_value(*trial, test_set_deviation**2) for trial in trials])
    assert min_rate <= np.mean(p_values < 0.05) <= MAX_ERROR_RATE


@pytest.mark.parametrize("seed_count", [2, 5])
def test_intervals_cover_the_true_mean_over_seeds_and_test_sets(seed_count):
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(100):
        thresholds = rng.random(200)
        runs = [ExactMatchStatistics(thresholds < accuracy) for accuracy in rng.normal(0.5, 0.1, seed_count)]
        (estimate,) = run_paired_bootstrap([runs], resample_count=80)
        is_covered.append(estimate.low < 50 < estimate.high)
    assert np.mean(is_covered) >= 0.92
