"""Frozen weights cost no gradient computation, and do not change the gradients of the other parameters."""

import pytest
import torch
from torch.testing import assert_close

from nmt.ops import linear, loss, matmul
from tests.model_factories import build_tiny_model, generate_sentences, pack_batch


def compute_gradients(model):
    model.zero_grad()
    model.compute_loss(pack_batch(generate_sentences(3, 7)), pack_batch(generate_sentences(5, 2)), 0.1).total.backward()
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}


@pytest.mark.parametrize("has_frozen_vectors", [False, True])
@pytest.mark.parametrize("preset", ["transformer", "luong-global"])
def test_frozen_matrices_have_no_gradient_matmul(preset, has_frozen_vectors, monkeypatch):
    monkeypatch.setattr(linear, "should_use_onednn", lambda _: True)  # selects the custom backward on any CPU
    model, matmul_calls = build_tiny_model(preset), []
    expected = compute_gradients(model)
    for name, parameter in model.named_parameters():
        is_trained_vector = parameter.dim() == 1 and (name.startswith("encoder.") or not has_frozen_vectors)
        parameter.requires_grad_(is_trained_vector)
    for module, name in ((linear, "compute_weight_gradient"), (loss, "add_weight_gradient")):
        function = getattr(matmul, name)
        monkeypatch.setattr(module, name, lambda *arguments, f=function: matmul_calls.append(f) or f(*arguments))
    actual = compute_gradients(model)
    assert actual
    assert_close(actual, {name: expected[name] for name in actual})
    assert not matmul_calls


def test_a_frozen_linear_layer_saves_no_input(monkeypatch):
    monkeypatch.setattr(linear, "should_use_onednn", lambda _: True)
    layer = linear.Linear(4, 3).requires_grad_(False)
    output = layer(torch.randn(5, 4, requires_grad=True))
    assert [tensor.shape for tensor in output.grad_fn.saved_tensors if tensor is not None] == [(3, 4)]
