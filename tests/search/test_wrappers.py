"""Ensemble, sampling and constrained sessions, on a model whose probabilities can be enumerated."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from nmt.search import ConstrainedSession, EnsembleSession, SamplingSession, SearchConfig
from nmt.search.constraints import LexicalConstraint
from tests.search.table_model import EOS_ID, WORD_IDS, TableModel, TableSession

LENGTH_LIMIT = {"max_length_ratio": 0, "max_length_margin": 4}


def test_an_ensemble_averages_probabilities():
    models = TableModel(0), TableModel(1)
    second_session = TableSession(models[1], [[4]])
    ((best,),) = models[0].run_search([[4]], wrap_session=lambda session: EnsembleSession([session, second_session]))
    token_probabilities = [
        np.mean([np.exp(model.compute_next_log_probs([4], best.ids[:position])[token_id]) for model in models])
        for position, token_id in enumerate([*best.ids, EOS_ID])
    ]
    assert best.log_prob == pytest.approx(np.log(token_probabilities).sum(), abs=1e-4)


@pytest.mark.parametrize("settings", [{"temperature": 1}, {"temperature": 2.5}, {"top_k": 2}, {"top_p": 0.8}], ids=str)
def test_samples_follow_the_configured_distribution(settings):
    model, sample_count = TableModel(2), 3000
    weights = np.exp(np.array(model.compute_next_log_probs([4], []))[WORD_IDS] / settings.get("temperature", 1))
    sorted_probabilities = np.sort(weights / weights.sum())[::-1]
    candidate_count = settings.get("top_k") or 1 + (sorted_probabilities.cumsum() < settings.get("top_p", 2)).sum()
    weights[np.argsort(-weights)[candidate_count:]] = 0
    seeds = [[seed] for seed in range(sample_count)]
    wrap_session = partial(SamplingSession, config=SearchConfig(**settings), seeds=seeds)
    results = model.run_search([[4]] * sample_count, wrap_session=wrap_session, beam=1, **LENGTH_LIMIT)
    frequencies = np.bincount([sample.ids[0] for (sample,) in results], minlength=8)[WORD_IDS] / sample_count
    np.testing.assert_allclose(frequencies, weights / weights.sum(), atol=0.03)
    assert not frequencies[weights == 0].any()
    assert results[0][0].log_prob == pytest.approx(model.compute_log_prob([4], results[0][0].ids), abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_constrained_search_with_a_large_beam_equals_exhaustive_search(seed):
    model, constraints = TableModel(seed), [LexicalConstraint((4, 5), (4, 5)), LexicalConstraint((6,), (6,))]
    wrap_session = partial(ConstrainedSession, constraints=[constraints, []], is_word_boundary=np.arange(8) != 7)

    def meets_constraints(token_ids):
        text = "".join(map(str, token_ids)) + "."
        return all(any(term + boundary in text for boundary in "456.") for term in ("45", "6"))

    targets = [list(ids) for length in (3, 4) for ids in product(WORD_IDS, repeat=length) if meets_constraints(ids)]
    expected_ids = max(targets, key=lambda ids: model.compute_log_prob([4], ids) / (len(ids) + 1))
    for beam in (4, 400):
        results = model.run_search([[4], [5]], wrap_session=wrap_session, beam=beam, **LENGTH_LIMIT)
        (constrained,), (unconstrained,) = results
        assert meets_constraints(constrained.ids)
    assert constrained.ids == expected_ids
    assert unconstrained.ids == model.run_search([[5]], beam=400, **LENGTH_LIMIT)[0][0].ids
