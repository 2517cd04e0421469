"""Beam search, compared with exhaustive search, greedy search and forced decoding."""

import math
from itertools import product

import pytest

from nmt.attention import AttentionOutputs
from nmt.models.seq2seq import average_last_cross_attention
from tests.backends.factories import run_search
from tests.model_factories import MODEL_VARIANTS, build_tiny_model, generate_sentences, pack_batch
from tests.search.table_model import EOS_ID, WORD_IDS, TableModel


@pytest.mark.parametrize("length_penalty", [0, 0.6, 1.5])
@pytest.mark.parametrize("seed", range(4))
def test_a_large_beam_equals_exhaustive_search(seed, length_penalty):
    model = TableModel(seed)
    targets = [list(ids) for length in (1, 2, 3) for ids in product(WORD_IDS, repeat=length)]
    scored_targets = [(model.compute_log_prob([4], ids) / (len(ids) + 1) ** length_penalty, ids) for ids in targets]
    expected = sorted(scored_targets, reverse=True)[:5]
    length_limit = {"max_length_ratio": 0, "max_length_margin": 3}
    (hypotheses,) = model.run_search([[4]], beam=100, n_best=5, length_penalty=length_penalty, **length_limit)
    assert [h.ids for h in hypotheses] == [ids for _, ids in expected]
    assert [h.score for h in hypotheses] == pytest.approx([score for score, _ in expected], abs=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_beam_size_one_equals_greedy_search(seed):
    model, sources = TableModel(seed), generate_sentences(1, 4, 2, seed=seed)
    for source, (hypothesis,) in zip(sources, model.run_search(sources, beam=1), strict=True):
        expected_ids = []
        while len(expected_ids) < 3 * len(source) + 10:
            log_probs = model.compute_next_log_probs(source, expected_ids)
            best_id = max([*WORD_IDS, EOS_ID] if expected_ids else WORD_IDS, key=log_probs.__getitem__)
            if best_id == EOS_ID:
                break
            expected_ids.append(best_id)
        assert hypothesis.ids == expected_ids


def test_eos_requires_a_visible_token():
    model = TableModel(0, eos_bias=20)
    model.table[:, 4] += 10
    (hypotheses,) = model.run_search([[5]], blank_ids=[4], beam=10, n_best=10)
    assert any(set(h.ids) - {4} for h in hypotheses)
    assert all(set(h.ids) - {4} or h.truncated for h in hypotheses)


def test_the_length_limit_is_per_sentence_and_sets_truncated():
    results = TableModel(0, eos_bias=-50).run_search(generate_sentences(1, 6), max_length_ratio=2, max_length_margin=3)
    assert [(len(best.ids), best.truncated) for (best,) in results] == [(5, True), (15, True)]


@pytest.mark.parametrize("name", MODEL_VARIANTS)
def test_scores_equal_a_forced_pass_and_are_batch_independent(name):
    model, sources = build_tiny_model(*MODEL_VARIANTS[name]), generate_sentences(2, 9, 1)
    model.output_bias.data[EOS_ID] = 2
    coverage_penalty = 0.3 if model.config.has_attention else 0
    settings = {"beam": 3, "n_best": 2, "max_length_ratio": 0.5, "max_length_margin": 4}
    settings["coverage_penalty"] = coverage_penalty
    for source, hypotheses in zip(sources, run_search(model, sources, **settings), strict=True):
        assert [h.ids for h in hypotheses] == [h.ids for h in run_search(model, [source], **settings)[0]]
        for hypothesis in hypotheses:
            pair, outputs = (pack_batch([source]), pack_batch([hypothesis.ids])), AttentionOutputs(need_weights=True)
            expected = float(model.compute_loss(*pair).log_probs.mean())
            if coverage_penalty:
                model(*pair, outputs)
                coverage = average_last_cross_attention(outputs).sum(dim=0).tolist()
                expected += coverage_penalty * sum(math.log(min(max(total, 1e-6), 1)) for total in coverage)
            assert hypothesis.score == pytest.approx(expected, abs=1e-4)


def test_pruning_removes_only_hypotheses_beyond_the_margin():
    model, sources = TableModel(1), generate_sentences(*[3] * 30)
    unpruned_results = model.run_search(sources)
    assert model.run_search(sources, pruning_margin=1000) == unpruned_results
    assert model.run_search(sources, pruning_margin=1e-9) == model.run_search(sources, beam=1) != unpruned_results
