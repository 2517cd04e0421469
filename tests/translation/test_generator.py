"""Backend selection, the target prefix and the worker pool of `SequenceGenerator`."""

import gc
import threading

import pytest
import torch

from nmt.backends import CpuBackend, EagerBackend
from nmt.backends.optimizations import InferenceProfile
from nmt.storage.metadata import DecodingConfig
from nmt.translation.generator import SequenceGenerator
from tests.backends.factories import build_lowerable_model
from tests.model_factories import SUPPRESSED_IDS, VOCAB_SIZE, generate_sentences

SOURCES = generate_sentences(*range(1, 25))
CONFIG = DecodingConfig(mode="exact", max_length_ratio=0, max_length_margin=4)


class StubTokenizer:
    suppressed_ids, blank_ids = SUPPRESSED_IDS, []

    def __len__(self):
        return VOCAB_SIZE


def create_generator(model=None):
    return SequenceGenerator([model or build_lowerable_model("transformer")], StubTokenizer(), InferenceProfile())


def test_the_backend_depends_on_the_mode_and_the_dtype():
    selector = create_generator().selector
    assert [type(selector.get_backend(CONFIG, mode)) for mode in ("exact", "eager")] == [CpuBackend, EagerBackend]
    assert selector.get_backend(CONFIG, "pruning") is selector.get_backend(CONFIG, "exact")
    fp64_selector = create_generator(build_lowerable_model("transformer").double()).selector
    assert type(fp64_selector.get_backend(CONFIG, "exact")) is EagerBackend


@pytest.mark.parametrize("settings", [{}, {"temperature": 1, "n_best": 2}], ids=["beam search", "sampling"])
def test_generated_and_forced_scores_agree_after_a_target_prefix(settings):
    generator, config, seeds = create_generator(), CONFIG.model_copy(update=settings), [[0]] * len(SOURCES)
    results = generator.generate_hypotheses(SOURCES, config, seeds, target_prefix=[5, 6])
    assert {len(hypotheses) for hypotheses in results} == {config.n_best}
    log_probs = generator.score_tokens(SOURCES, [hypotheses[-1].ids for hypotheses in results], [5, 6])
    expected = [float(token_log_probs.sum()) for token_log_probs in log_probs]
    assert [hypotheses[-1].log_prob for hypotheses in results] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("settings", [{}, {"temperature": 1, "n_best": 2}], ids=["beam search", "sampling"])
def test_a_source_without_finite_scores_does_not_affect_the_others(settings):
    model = build_lowerable_model("transformer untied")
    model.embeddings[0][7] = torch.nan
    config = CONFIG.model_copy(update=settings)
    results = create_generator(model).generate_hypotheses([[5, 6], [7, 8], [9]], config, [[0]] * 3)
    assert list(map(len, results)) == [config.n_best, 0, config.n_best]


def test_worker_threads_are_reused_and_exit_with_the_generator(monkeypatch):
    generator, initial_threads = create_generator(), set(threading.enumerate())
    monkeypatch.setattr(CpuBackend, "worker_count", 1)
    expected = generator.generate_hypotheses(SOURCES, CONFIG)
    monkeypatch.setattr(CpuBackend, "worker_count", 2)
    workers = set()
    for _ in range(4):
        assert generator.generate_hypotheses(SOURCES, CONFIG) == expected
        workers |= set(threading.enumerate()) - initial_threads
    assert 1 <= len(workers) <= 2
    del generator
    gc.collect()
    for worker in workers:
        worker.join(timeout=60)
    assert not any(worker.is_alive() for worker in workers)
