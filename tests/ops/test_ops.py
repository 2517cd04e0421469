"""Equivalence of the optimized primitives and their PyTorch references."""

from contextlib import nullcontext

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.testing import assert_close

from nmt.errors import UserError
from nmt.ops import BatchLayout, Dropout, Linear, cross_entropy, defer_gradients, dropout, softmax
from nmt.ops.devices import resolve_device, resolve_dtype
from tests.model_factories import CPU


@pytest.mark.parametrize("seed", range(10))
def test_layout_conversions_match_pytorch_and_are_invertible(seed):
    torch.manual_seed(seed)
    lengths = (torch.randperm(9)[: 1 + seed % 5] + 1).tolist()
    layout = BatchLayout(lengths, CPU, pad_to_multiple=seed % 2 == 1)
    rows = torch.randn(layout.row_count, 6, dtype=torch.double, requires_grad=True)
    token_rows = rows[: layout.token_count]
    padded = pad_sequence([*token_rows.split(lengths), rows[: layout.max_length]], batch_first=True)[:-1]
    assert_close(layout.pad_rows(rows), padded)
    assert_close(layout.split_heads(rows, 3), padded.unflatten(2, (3, 2)).transpose(1, 2))
    assert_close(layout.merge_heads(layout.split_heads(rows, 3))[: layout.token_count], token_rows)
    assert layout.positions[: layout.token_count].tolist() == [
        position for length in lengths for position in range(length)
    ]
    for backwards in (False, True):
        time_major = layout.get_time_major_layout(backwards)
        expected = pack_sequence(
            [sentence.flip(0) if backwards else sentence for sentence in token_rows.split(lengths)],
            enforce_sorted=False,
        )
        steps = torch.cat(time_major.split_steps(rows))
        assert_close(steps[steps.any(dim=1)], expected.data)  # `pad_to_multiple` adds zero rows.
        assert layout.pad_to_multiple or len(steps) == layout.token_count
        assert_close(time_major.concatenate_steps(list(time_major.split_steps(rows)))[: layout.token_count], token_rows)
    assert torch.autograd.gradcheck(lambda x: layout.pack_rows(layout.pad_rows(x).cumsum(dim=1)), rows, fast_mode=True)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize(("row_count", "token_count"), [(7, 7), (1088, 1030), (1088, 1024)])
def test_chunked_cross_entropy_matches_pytorch(row_count, token_count, smoothing):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in [(row_count, 8), (50, 8), (50,)]]
    targets = torch.randint(50, (token_count,))
    loss, log_probs = cross_entropy(*inputs, targets, smoothing)
    logits = torch.nn.functional.linear(*inputs)[:token_count]
    expected = torch.nn.functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
    assert_close(loss, expected)
    assert_close(log_probs, logits.log_softmax(dim=1)[range(token_count), targets])
    assert_close(torch.autograd.grad(loss / 3, inputs), torch.autograd.grad(expected / 3, inputs))


def test_deferred_weight_gradients_match_autograd():
    torch.manual_seed(0)
    linear, initial_state = Linear(5, 5).double(), torch.randn(6, 2, 5, dtype=torch.double, requires_grad=True)

    def compute_gradients(context):
        with context:
            states = [initial_state]
            for active_count in (6, 6, 4, 1):
                states.append(linear(states[-1][:active_count]).tanh())
            linear(states[-1])  # A final step whose output is unused.
        return torch.autograd.grad(sum(s.square().sum() for s in states), [initial_state, *linear.parameters()])

    assert_close(compute_gradients(defer_gradients()), compute_gradients(nullcontext()))


@pytest.mark.parametrize("element_count", [200_000, dropout.POOL_SIZE + 1])
def test_dropout_preserves_mean_and_samples_independent_masks(element_count):
    torch.manual_seed(0)
    layer, ones = Dropout(0.25), torch.ones(element_count)
    first_output, second_output = layer(ones), layer(ones, residual=ones) - 1
    assert_close(first_output.unique(), torch.tensor([0, 4 / 3]))
    assert first_output.mean() == pytest.approx(1, abs=0.01)
    assert ((first_output == 0) & (second_output == 0)).float().mean() == pytest.approx(0.25**2, abs=0.005)
    assert torch.equal(layer.eval()(ones), ones)


def test_auto_precision_is_fp32_without_bf16_support(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert resolve_dtype("auto", CPU) == torch.float32
    assert resolve_dtype("bf16", CPU) == torch.bfloat16


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:99"])
def test_invalid_or_unavailable_device_raises(name):
    with pytest.raises(UserError, match=name):
        resolve_device(name)


@pytest.mark.parametrize("row_length", [1, 9, 16, 30])
def test_softmax_matches_pytorch(row_length):
    scores = torch.randn(3000, row_length, generator=torch.Generator().manual_seed(0))
    assert_close(softmax(scores), scores.softmax(dim=-1))


def test_fused_relu_dropout_matches_unfused():
    layer, x = Dropout(0.3), torch.randn(50, 20, dtype=torch.double, requires_grad=True)
    results = []
    for apply_layer in (layer.apply_relu_dropout, lambda x: layer(x.relu())):
        torch.manual_seed(0)
        y = apply_layer(x.clone())
        results.append((y, torch.autograd.grad(y.sin().sum(), x)))
    assert_close(*results)


def test_sampled_softmax_is_unbiased_and_exact_with_full_vocabulary():
    torch.manual_seed(0)
    hidden_states, weight, bias, targets = (
        torch.randn(9, 8),
        torch.randn(3000, 8) / 3,
        torch.randn(3000) * 2,
        torch.arange(9),
    )

    def compute_inverse_probs(negative_sample_count):
        return (-cross_entropy(hidden_states, weight, bias, targets * 300, 0.1, negative_sample_count)[1]).exp()

    samples = torch.stack([compute_inverse_probs(200) for _ in range(200)])
    assert 0.005 < (samples.std(dim=0) / samples.mean(dim=0)).max() < 0.1
    assert_close(samples.mean(dim=0), compute_inverse_probs(0), rtol=0.01, atol=0)
    assert torch.equal(compute_inverse_probs(3000), compute_inverse_probs(0))
