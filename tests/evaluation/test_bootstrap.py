import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from nmt.evaluation import Scorer, evaluate_systems


def test_intervals_and_p_values_equal_sacrebleu(references, make_hypotheses, monkeypatch):
    monkeypatch.delenv("SACREBLEU_SEED", raising=False)
    systems = {
        "first": make_hypotheses(0.7),
        "similar": make_hypotheses(0.7)[:-10] + make_hypotheses(0.7, seed=1)[-10:],
        "better": make_hypotheses(0.8, seed=2),
    }
    metrics = {"BLEU": BLEU(), "chrF2": CHRF()}
    _, expected = PairedTest(list(systems.items()), metrics, [references], test_type="bs")()
    results = evaluate_systems(Scorer([references], "de"), [[lines] for lines in systems.values()])
    for name, estimates in {
        "BLEU": [result.bleu for result in results],
        "chrF2": [result.chrf for result in results],
    }.items():
        for actual, sacrebleu_result in zip(estimates, expected[name], strict=True):
            assert actual.score == pytest.approx(sacrebleu_result.score)
            assert (actual.high - actual.low) / 2 == pytest.approx(sacrebleu_result.ci, abs=1e-3)
            assert actual.p_value == sacrebleu_result.p_value
    assert [result.bleu.is_significant for result in results] == [False, False, True]


def test_identical_systems_have_p_value_one(references, make_hypotheses):
    _, copy = evaluate_systems(Scorer([references], "de"), [[make_hypotheses(0.7)], [make_hypotheses(0.7)]])
    assert copy.bleu.p_value == copy.chrf.p_value == 1


def test_multiple_runs_are_resampled_as_their_mean(references, make_hypotheses):
    weak_hypotheses, strong_hypotheses = make_hypotheses(0.6), make_hypotheses(0.9)
    systems = [
        [weak_hypotheses],
        [strong_hypotheses],
        [weak_hypotheses, strong_hypotheses],
        [weak_hypotheses, weak_hypotheses],
    ]
    weak, strong, averaged, duplicated = evaluate_systems(Scorer([references], "de"), systems, references)
    assert averaged.bleu.score == pytest.approx((weak.bleu.score + strong.bleu.score) / 2)
    assert averaged.bleu.standard_deviation == pytest.approx((strong.bleu.score - weak.bleu.score) / 2**0.5)
    assert averaged.by_length[0].bleu == pytest.approx((weak.by_length[0].bleu + strong.by_length[0].bleu) / 2)
    assert averaged.bleu.low < weak.bleu.score < strong.bleu.score < averaged.bleu.high
    assert (duplicated.bleu.low, duplicated.bleu.high) == pytest.approx((weak.bleu.low, weak.bleu.high))
    assert weak.bleu.standard_deviation is None
