"""Equivalence of the compiled CPU kernels and the PyTorch operators that they replace."""

import copy
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

from nmt.attention import AttentionOutputs
from nmt.config import parse_config
from nmt.models import ModelConfig, Seq2Seq
from nmt.ops import BatchLayout, Dropout, LayerNorm, cross_entropy, defer_gradients, kernels
from nmt.ops.attention import compute_dot_scores, compute_fused_attention, compute_weighted_sum
from nmt.ops.kernels.attention import get_weights_shape
from nmt.ops.rotary import apply_rotary_embedding
from tests.model_factories import (
    CPU,
    MODEL_VARIANTS,
    SPECIAL_IDS,
    VOCAB_SIZE,
    build_tiny_model_settings,
    generate_sentences,
    pack_batch,
)

SOURCES, TARGETS = generate_sentences(3, 35, 0, 16, 15, 9), generate_sentences(17, 2, 9, 0, 33, 15, seed=1)


def build_kernel_sized_model(name):
    """Return the model variant `name`, with a head dim of at least one SIMD vector."""
    torch.manual_seed(0)
    settings = build_tiny_model_settings(*MODEL_VARIANTS[name], dim=64) | {"dropout": 0}
    return Seq2Seq(parse_config(ModelConfig, settings), VOCAB_SIZE, SPECIAL_IDS).train()


def compute_loss_and_gradients(model):
    loss = model.compute_loss(
        pack_batch(SOURCES, pad_to_multiple=True), pack_batch(TARGETS, pad_to_multiple=True), 0.1
    ).total
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return loss.double(), [gradient.double() for gradient in gradients]


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / (expected.norm() + 1e-3))


@pytest.mark.parametrize("name", [name for name in MODEL_VARIANTS if "hard" not in name])
def test_fp32_kernels_match_fp64_pytorch(name, monkeypatch):
    # Rounding can flip the sign of a ReLU's input, so use a smooth activation.
    monkeypatch.setattr(Dropout, "apply_relu_dropout", lambda _, x: x.tanh())
    model = build_kernel_sized_model(name)
    (loss, gradients), (expected_loss, expected) = map(
        compute_loss_and_gradients, (model, copy.deepcopy(model).double())
    )
    assert_close(loss, expected_loss, rtol=1e-5, atol=0)
    assert max(map(compute_relative_error, gradients, expected)) < 2e-3


@pytest.mark.parametrize(
    "name", ["transformer", "transformer t5", "bahdanau", "luong-global", "luong-local-p", "convs2s"]
)
def test_bf16_kernels_are_as_accurate_as_pytorch(name, monkeypatch):
    model = build_kernel_sized_model(name).bfloat16()
    expected = torch.cat(
        [gradient.flatten() for gradient in compute_loss_and_gradients(copy.deepcopy(model).double())[1]]
    )

    def compute_error():
        return compute_relative_error(
            torch.cat([gradient.flatten() for gradient in compute_loss_and_gradients(model)[1]]), expected
        )

    kernel_error = compute_error()
    monkeypatch.setattr(kernels, "can_use_cpu_kernels", lambda *_: False)
    assert compute_error() != kernel_error < 1.2 * compute_error()


@pytest.mark.parametrize(
    ("name", "expected_functions"),
    [
        ("transformer", {"PackedAttentionFunction", "LayerNormFunction"}),
        ("transformer t5", {"PackedAttentionFunction", "LayerNormFunction"}),
        ("convs2s", {"PackedAttentionFunction"}),
        ("bahdanau", {"GRUStepFunction", "AdditiveScoreFunction", "WeightedSumFunction"}),
        ("luong-local-p", {"LSTMStepFunction", "DotScoreFunction", "WeightedSumFunction"}),
    ],
)
def test_presets_use_cpu_kernels_in_training(name, expected_functions):
    pending_nodes, visited_nodes = (
        [build_kernel_sized_model(name)(pack_batch(SOURCES), pack_batch(TARGETS)).grad_fn],
        set(),
    )
    while pending_nodes:
        visited_nodes.add(node := pending_nodes.pop())
        pending_nodes += {parent for parent, _ in node.next_functions} - visited_nodes - {None}
    assert expected_functions <= {node.name().removesuffix("Backward") for node in visited_nodes}


def test_attention_weights_match_in_train_and_eval_mode():
    model, outputs = build_kernel_sized_model("transformer"), [AttentionOutputs(need_weights=True) for _ in "ab"]
    for training, output in zip((True, False), outputs, strict=True):
        model.train(training)(pack_batch(SOURCES), pack_batch(TARGETS), output)
    assert outputs[0].weights
    assert_close(outputs[0].weights, outputs[1].weights)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("implementation", ["kernel", "sdpa"])
def test_fused_attention_matches_reference(seed, implementation):
    torch.manual_seed(seed)
    head_count, causal, scale = 1 + seed % 3, seed % 2 == 0, 0.3
    query_layout = BatchLayout(torch.randint(1, 40, (5,)).tolist(), CPU, pad_to_multiple=seed % 4 < 2)
    key_layout = query_layout if causal else BatchLayout(torch.randint(1, 70, (5,)).tolist(), CPU, pad_to_multiple=True)
    dtype = torch.float32 if implementation == "kernel" else torch.float64
    shapes = [
        (query_layout.row_count, head_count * 16),
        (key_layout.row_count, head_count * 16),
        (key_layout.row_count, head_count * 48),
    ]
    inputs = queries, keys, values = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    bias = torch.randn(head_count, query_layout.max_length, key_layout.max_length, dtype=dtype) if seed >= 6 else None
    dropout = Dropout(0.3 if implementation == "kernel" else 0)
    torch.manual_seed(0)
    inputs += [] if bias is None else [bias.requires_grad_()]
    layouts = query_layout, key_layout
    actual = compute_fused_attention(queries, keys, values, layouts, head_count, scale, causal, dropout, bias)

    torch.manual_seed(0)
    masks = dropout.sample_cpu_mask(get_weights_shape(query_layout, key_layout, head_count), dtype).split(
        (query_layout.sequence_lengths * head_count).tolist()
    )
    expected = torch.zeros_like(actual)
    for i, mask in enumerate(masks):
        query_rows, key_rows = (slice(*layout.cumulative_lengths[i : i + 2]) for layout in (query_layout, key_layout))
        q, k, v = (
            x.unflatten(1, (head_count, -1)).transpose(0, 1)
            for x in (queries[query_rows], keys[key_rows], values[key_rows])
        )
        scores = scale * q @ k.mT + (0 if bias is None else bias[:, : q.size(1), : k.size(1)])
        scores = scores + causal * torch.full_like(scores, -1e9).triu(1)
        weights = scores.softmax(dim=-1) * mask[:, : k.size(1)].view(scores.shape)
        expected[query_rows] = (weights @ v).transpose(0, 1).flatten(1)
    output_gradient = torch.randn_like(actual)
    results = [(y, torch.autograd.grad(y, inputs, output_gradient)) for y in (actual, expected)]
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("logit_scale", [1, 30, 1000])
def test_cross_entropy_is_stable_at_any_logit_scale(logit_scale):
    torch.manual_seed(0)
    inputs, targets = (
        [torch.randn(600, 8) * logit_scale, torch.randn(50, 8), torch.randn(50)],
        torch.randint(50, (590,)),
    )
    results = []
    for dtype in (torch.float32, torch.float64):
        cast_inputs = [x.to(dtype).requires_grad_() for x in inputs]
        loss, log_probs = cross_entropy(*cast_inputs, targets, 0.1)
        results.append([x.detach().double() for x in (loss, log_probs, *torch.autograd.grad(loss, cast_inputs))])
    assert max(map(compute_relative_error, *results)) < 1e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["transformer", "bahdanau", "luong-global"])
def test_kernels_propagate_nan(name, dtype):
    model = build_kernel_sized_model(name).to(dtype)
    next(p for p in model.encoder.parameters() if p.dim() == 2).data[3, 3] = torch.nan
    loss, gradients = compute_loss_and_gradients(model)
    assert loss.isnan()
    assert gradients[0].isnan().any()


def test_bf16_rounding_matches_pytorch():
    norm, x = LayerNorm(32), torch.randn(500, 32, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert torch.equal(norm(x.float()).bfloat16(), norm.bfloat16()(x))


def test_kernels_preserve_thread_count():
    code = "import torch; torch.set_num_threads(1); from nmt.ops import LayerNorm; LayerNorm(16)(torch.ones(9, 16))"
    subprocess.run([sys.executable, "-c", f"{code}; assert torch.get_num_threads() == 1"], check=True)


def test_sampled_softmax_propagates_nan():
    hidden_states = torch.randn(5, 8).index_fill(1, torch.tensor(0), torch.nan)
    loss, _ = cross_entropy(
        hidden_states, torch.randn(3000, 8), torch.zeros(3000), torch.arange(2995, 3000), negative_sample_count=100
    )
    assert loss.isnan()


def test_deferred_gradients_distinguish_detached_tensors():
    memory, query = torch.randn(3, 1, 5, 16, requires_grad=True), torch.randn(3, 1, 1, 16)
    gradients = []
    for context in (defer_gradients(), nullcontext()):
        with context:
            gradients += torch.autograd.grad(
                compute_weighted_sum(compute_dot_scores(query, memory.detach()), memory).square().sum(), memory
            )
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_mismatched_dims_raise_before_kernel_call():
    layout, dim_16_input, dim_32_input = BatchLayout([2], CPU), torch.ones(2, 16), torch.ones(2, 32)
    with pytest.raises(ValueError, match="dims 32 and 16"):
        compute_fused_attention(dim_32_input, dim_16_input, dim_16_input, (layout, layout), 1, 1.0, False, Dropout(0))
    with pytest.raises(ValueError, match=r"bias must have shape \(1, 2, 2\)"):
        compute_fused_attention(*[dim_16_input] * 3, (layout, layout), 1, 1.0, False, Dropout(0), torch.ones(1, 1, 2))
    with defer_gradients(), pytest.raises(RuntimeError):
        compute_dot_scores(dim_32_input[:1], dim_16_input)


@pytest.mark.parametrize("dim", [1, 6, 7, 32, 33, 64])
def test_rotary_embedding_matches_complex_multiplication(dim):
    torch.manual_seed(0)
    layout, half_dim = BatchLayout([3, 20, 1], CPU, start_position=2), dim // 2
    x = torch.randn(layout.row_count, 3, dim, requires_grad=True)
    angles = layout.positions[:, None, None] * 10000 ** (-torch.arange(half_dim) / half_dim)
    rotated = torch.complex(x[..., :half_dim], x[..., half_dim : 2 * half_dim]) * torch.exp(1j * angles)
    expected = torch.cat([rotated.real, rotated.imag, x[..., 2 * half_dim :]], dim=2).flatten(1)
    output_gradient = torch.randn_like(expected)
    assert_close(
        *(
            (y, torch.autograd.grad(y, x, output_gradient))
            for y in (apply_rotary_embedding(x.flatten(1), layout, 3), expected)
        )
    )
