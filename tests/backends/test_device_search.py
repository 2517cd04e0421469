"""The beam loop on the device takes the same decisions as the one on the host."""

import math

import numpy as np
import pytest
import torch

from nmt.backends.cuda.backend import CudaBackend
from nmt.backends.cuda.decoder import StaticDecoder, supports_static_decoding
from nmt.backends.cuda.search import STEPS_PER_CHECK, DeviceBeamSearch, round_up_to_bucket
from nmt.backends.eager import EagerBackend
from nmt.backends.protocol import DecodingBatch, DecodingOptions, TokenMasks
from nmt.errors import UserError
from nmt.search import SearchConfig
from tests.model_factories import (
    MODEL_VARIANTS,
    SPECIAL_IDS,
    SUPPRESSED_IDS,
    VOCAB_SIZE,
    build_tiny_model,
    generate_sentences,
)

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]
SUPPORTED_VARIANTS = [
    name for name, variant in MODEL_VARIANTS.items() if supports_static_decoding(build_tiny_model(*variant))
]
IS_VISIBLE = np.arange(VOCAB_SIZE) >= 8


def assert_searches_agree(model, device, sources, config, pruning_margin=math.inf, target_prefix=()):
    batch, options = DecodingBatch(sources), DecodingOptions(config, pruning_margin, target_prefix)
    expected = EagerBackend([model], TokenMasks(SUPPRESSED_IDS, IS_VISIBLE)).generate(batch, options)
    backend = CudaBackend(model.to(device), SUPPRESSED_IDS, IS_VISIBLE, torch.float64)
    for _ in range(3 if device == "cuda" else 1):  # an eager run, a capture and a replay
        for hypotheses, references in zip(backend.generate(batch, options), expected, strict=True):
            assert len(hypotheses) == len(references) > 0
            for hypothesis, reference in zip(hypotheses, references, strict=True):
                assert (hypothesis.ids, hypothesis.truncated) == (reference.ids, reference.truncated)
                assert hypothesis.score == pytest.approx(reference.score, rel=1e-5)
                assert hypothesis.log_prob == pytest.approx(reference.log_prob, rel=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SUPPORTED_VARIANTS)
def test_device_search_matches_host_search_for_each_model(name, device):
    config = SearchConfig(beam=3, n_best=2, max_length_ratio=1, max_length_margin=2)
    assert_searches_agree(build_tiny_model(*MODEL_VARIANTS[name]), device, generate_sentences(7, 1, 4, 2, 5), config)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("margin", [math.inf, 1.0])
@pytest.mark.parametrize(
    ("beam", "n_best", "length_penalty"), [(1, 1, 1), (4, 1, 1), (4, 1, 0), (5, 5, 0.6), (30, 2, 1)]
)
def test_device_search_matches_host_search_for_each_setting(beam, n_best, length_penalty, margin, device):
    model = build_tiny_model("transformer", {"tie_embeddings": False}, seed=beam)
    model.output_bias.data[SPECIAL_IDS.eos] = 1.0  # so that some hypotheses end before the length limit
    config = SearchConfig(beam=beam, n_best=n_best, length_penalty=length_penalty, max_length_ratio=1)
    assert_searches_agree(model, device, generate_sentences(*range(1, 42, 2), 60), config, margin)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["transformer", "luong-global"])
def test_device_search_matches_host_search_with_a_prefix_and_cache_growth(name, device):
    model = build_tiny_model(name)
    model.output_bias.data[SPECIAL_IDS.eos] = -50.0  # every hypothesis reaches the length limit
    config = SearchConfig(beam=2, max_length_ratio=0, max_length_margin=70)
    assert_searches_agree(model, device, generate_sentences(3, 5), config, target_prefix=(9, 4, 17))


@pytest.mark.parametrize("device", DEVICES)
def test_a_sentence_that_overflows_fp16_is_decoded_in_fp32(device):
    model = build_tiny_model("transformer", {"tie_embeddings": False}).float().to(device)
    model.embeddings[0].data[7, 0] = 1e6
    batch, options = DecodingBatch([[5, 6], [7, 8]]), DecodingOptions(SearchConfig())
    half_results, single_results = (
        CudaBackend(model, SUPPRESSED_IDS, IS_VISIBLE, dtype).generate(batch, options)
        for dtype in (torch.float16, torch.float32)
    )
    assert half_results[0][0].log_prob != pytest.approx(single_results[0][0].log_prob, rel=1e-6)
    assert half_results[1][0].log_prob == pytest.approx(single_results[1][0].log_prob, rel=1e-5)


@pytest.mark.parametrize(("overflow_count", "expected_dtype"), [(1, torch.float16), (5, torch.float32)])
def test_fp16_is_abandoned_only_if_many_sentences_overflow(monkeypatch, overflow_count, expected_dtype):
    model = build_tiny_model("transformer", {"tie_embeddings": False}).float()
    model.embeddings[0].data[7, 0] = 1e6
    backend, step_dtypes = CudaBackend(model, SUPPRESSED_IDS, IS_VISIBLE, torch.float16), []
    decode_step, options = StaticDecoder.decode_step, DecodingOptions(SearchConfig())

    def record_step(self, *arguments):
        step_dtypes.append(self.dtype)
        return decode_step(self, *arguments)

    monkeypatch.setattr(StaticDecoder, "decode_step", record_step)
    assert all(backend.generate(DecodingBatch([[7, 8]] * overflow_count + [[5, 6]] * (5 - overflow_count)), options))
    assert overflow_count < 5 or step_dtypes.count(torch.float16) == STEPS_PER_CHECK
    step_dtypes.clear()
    backend.generate(DecodingBatch([[5, 6]]), options)
    assert set(step_dtypes) == {expected_dtype}


def test_a_batch_that_runs_out_of_memory_is_halved(monkeypatch):
    backend = CudaBackend(build_tiny_model("transformer"), SUPPRESSED_IDS, IS_VISIBLE, torch.float64)
    batch, options = DecodingBatch(generate_sentences(5, 4, 3, 2, 1)), DecodingOptions(SearchConfig(max_length_ratio=0))
    expected, search_batch = backend.generate(batch, options), DeviceBeamSearch.search_batch

    def search_limited_batch(self, sources, options):
        if sum(map(len, sources)) > 6:
            raise torch.OutOfMemoryError
        return search_batch(self, sources, options)

    monkeypatch.setattr(DeviceBeamSearch, "search_batch", search_limited_batch)
    assert [best.ids for (best,) in backend.generate(batch, options)] == [best.ids for (best,) in expected]
    assert backend.max_batch_tokens <= 6 * options.config.beam
    with pytest.raises(UserError, match="one sentence of 7 tokens"):
        backend.generate(DecodingBatch(generate_sentences(7)), options)


def test_bucket_sizes_are_powers_of_two_and_their_midpoints():
    assert sorted({round_up_to_bucket(size) for size in range(1, 49)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48]
    assert all(size <= round_up_to_bucket(size) <= 1.5 * size for size in range(1, 2000))
