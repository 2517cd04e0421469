"""The cpu backend's lowering, quantization, shortlists and GEMM kernel, compared with eager torch."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from nmt.backends import CpuBackend, DecodingBatch, DecodingOptions, Shortlist
from nmt.backends.cpu import outliers, output_projection
from nmt.backends.cpu.kernels.gemm import GemmWeights, compute_linear
from nmt.backends.cpu.lowering import is_fully_lowerable
from nmt.backends.shortlist import ROW_PADDING
from nmt.ops.kernels.gemm_microkernel import HAS_INT8, PANEL_SIZE
from nmt.search import SearchConfig
from tests.backends.factories import (
    LOWERABLE_PRESETS,
    SETTINGS,
    SOURCES,
    build_lowerable_model,
    build_token_masks,
    compute_log_prob_errors,
    run_search,
)
from tests.model_factories import MODEL_VARIANTS, SPECIAL_IDS, VOCAB_SIZE, generate_sentences

requires_int8 = pytest.mark.skipif(not HAS_INT8, reason="requires AVX2")


@pytest.mark.parametrize("name", MODEL_VARIANTS)
def test_lowered_log_probs_equal_eager_log_probs(name):
    model = build_lowerable_model(name)
    assert max(compute_log_prob_errors(model, run_search(model, SOURCES, **SETTINGS))) < 1e-3


@pytest.mark.parametrize("name", ["transformer t5", "transformer relative local", "transformer bart"])
def test_positions_beyond_a_position_table_give_eager_log_probs(name):
    model, sources = build_lowerable_model(name), generate_sentences(170, 33)
    model.output_bias[SPECIAL_IDS.eos] = -10
    assert is_fully_lowerable(model)
    results = run_search(model, sources, beam=2, max_length_ratio=0.3)
    assert min(len(best.ids) for (best,) in results) > 12
    assert max(compute_log_prob_errors(model, results, sources)) < 1e-3


@requires_int8
@pytest.mark.parametrize("name", LOWERABLE_PRESETS)
def test_int8_has_bounded_error_and_is_bitwise_batch_independent(name):
    model = build_lowerable_model(name)
    assert is_fully_lowerable(model)
    results = run_search(model, SOURCES, {"int8": True}, **SETTINGS)
    assert 0 < max(compute_log_prob_errors(model, results)) < 0.3
    assert results == [run_search(model, [source], {"int8": True}, **SETTINGS)[0] for source in SOURCES]


@requires_int8
@pytest.mark.parametrize("is_ensemble", [False, True], ids=["top-k", "logits"])
def test_outlier_dimensions_are_equalized_before_the_int8_output_projection(monkeypatch, is_ensemble):
    monkeypatch.setattr(output_projection, "CHUNK_ROWS", 10)
    model = build_lowerable_model("transformer t5")
    model.decoder.norm.weight[[5, 70]] *= 200
    model.embeddings[-1][:, [5, 70]] /= 200  # the logits are unchanged

    def compute_mean_error():
        backend = CpuBackend([model] * (1 + is_ensemble), build_token_masks(model), int8=True)
        results = backend.generate(DecodingBatch(SOURCES), DecodingOptions(SearchConfig(**SETTINGS)))
        return np.mean(compute_log_prob_errors(model, results))

    equalized_error = compute_mean_error()
    monkeypatch.setattr(outliers, "OUTLIER_RATIO", 1e9)
    assert equalized_error < compute_mean_error() / 3


def test_a_shortlist_applies_per_sentence_and_a_full_shortlist_has_no_effect():
    model, empty_rows = build_lowerable_model("transformer"), np.full((VOCAB_SIZE, 1), ROW_PADDING, np.int32)
    by_source = np.where(np.arange(VOCAB_SIZE)[:, None] == SOURCES[0][0], 9, empty_rows)
    shortlist = Shortlist(np.array([SPECIAL_IDS.eos, 4]), by_source)
    results = run_search(model, SOURCES, {"shortlist": shortlist}, **SETTINGS)
    for source, hypotheses in zip(SOURCES, results, strict=True):
        allowed_ids = {4, *source, *([9] if SOURCES[0][0] in source else [])}
        assert all(set(hypothesis.ids) <= allowed_ids for hypothesis in hypotheses)
        assert hypotheses == run_search(model, [source], {"shortlist": shortlist}, **SETTINGS)[0]
    full_shortlist = Shortlist(np.arange(VOCAB_SIZE), empty_rows)
    expected = run_search(model, SOURCES, **SETTINGS)
    assert run_search(model, SOURCES, {"shortlist": full_shortlist}, **SETTINGS) == expected


def test_a_source_token_whose_id_equals_the_row_padding_is_allowed():
    shortlist = Shortlist(np.array([1]), np.array([[2, ROW_PADDING]] * 3, np.int32))
    assert shortlist.get_sentence_token_ids([[ROW_PADDING]])[0].tolist() == [ROW_PADDING, 2]


def test_a_corpus_shortlist_allows_the_translation_of_each_source_token():
    rng = np.random.default_rng(0)
    source_ids = rng.integers(4, 2000, (8000, 4))
    sources, targets = source_ids.tolist(), (source_ids + 2000).tolist()
    shortlist = Shortlist.from_corpus(sources, targets, 4000)
    shortlist = shortlist.limit_to_coverage(sources[:50], targets[:50], 0.97, required_ids=[SPECIAL_IDS.eos])
    assert SPECIAL_IDS.eos in shortlist.common and len(shortlist.common) < 1100
    test_source = rng.integers(4, 2000, 6)
    allowed_ids = {*shortlist.common, *shortlist.get_sentence_token_ids([test_source.tolist()])[0]}
    assert {*test_source, *(test_source + 2000)} <= allowed_ids and len(allowed_ids) < 1600


@pytest.mark.parametrize("int8", [False, pytest.param(True, marks=requires_int8)])
@pytest.mark.parametrize(("row_count", "input_dim", "output_dim"), [(1, 16, 16), (7, 48, 80), (200, 256, 144)])
def test_gemm_has_only_rounding_error_at_extreme_values(int8, row_count, input_dim, output_dim):
    rng, shapes = np.random.default_rng(0), [(row_count, input_dim), (output_dim, input_dim), output_dim]
    inputs, weight, bias = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    inputs[0], inputs[0, 0], weight[0] = 1, -1, 2  # maximal quantized inputs times maximal weights must not saturate
    actual = compute_linear(inputs, *GemmWeights.from_arrays(weight, bias, int8).pack_panels(), output_dim)
    tolerances = {"rtol": 0.01 * int8 + 1e-5, "atol": (0.08 * int8 + 1e-5) * input_dim**0.5}
    np.testing.assert_allclose(actual, inputs @ weight.T + bias, **tolerances)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="restricts the x86 instruction set")
def test_gemm_is_correct_with_an_older_instruction_set():
    # AVX-512 is restricted to AVX2, and AVX2 to SSE, which has no int8 kernel.
    cpu_name, features = ("haswell", "+avx,+avx2,+fma") if PANEL_SIZE > 16 else ("nehalem", "+sse4.2")
    script = (
        "import numpy as np\n"
        "from nmt.backends.cpu.kernels.gemm import GemmWeights, compute_linear\n"
        "from nmt.ops.kernels.gemm_microkernel import HAS_INT8, PANEL_SIZE\n"
        f"assert (PANEL_SIZE, HAS_INT8) == (16, {PANEL_SIZE > 16})\n"
        "inputs, weight = np.random.default_rng(0).normal(size=(2, 32, 64)).astype('f')\n"
        "panels = GemmWeights.from_arrays(weight, None, HAS_INT8).pack_panels()\n"
        "print(abs(compute_linear(inputs, *panels, 32) - inputs @ weight.T).max())"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": cpu_name, "NUMBA_CPU_FEATURES": features}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    assert float(process.stdout) < (0.5 if PANEL_SIZE > 16 else 1e-4)
