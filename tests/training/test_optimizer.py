import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from nmt.training.muon import orthogonalize_matrices
from nmt.training.optimizer import FlatMixedPrecisionOptimizer, OptimizerConfig


def build_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, 20), nn.Tanh(), nn.Linear(20, 12))


def run_backward(model, step):
    inputs = torch.randn(64, 12, generator=torch.Generator().manual_seed(step)).to(model[0].weight.dtype)
    (model(inputs) - inputs).square().sum().backward()


def run_step(optimizer, step, learning_rate=0.01):
    run_backward(optimizer.model, step)
    optimizer.accumulate_gradients()
    return optimizer.step(learning_rate)


def test_adam_with_clipping_matches_torch_adamw():
    optimizer, reference_model = (
        FlatMixedPrecisionOptimizer(build_network(), OptimizerConfig(optimizer="adam"), torch.float32),
        build_network(),
    )
    groups = [
        {
            "params": [parameter for parameter in reference_model.parameters() if parameter.dim() == dimensions],
            "weight_decay": decay,
        }
        for dimensions, decay in [(1, 0), (2, 0.1)]
    ]
    reference = torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.98))
    for step in range(5):
        run_step(optimizer, step)
        run_backward(reference_model, step)
        nn.utils.clip_grad_norm_(reference_model.parameters(), 1.0)
        reference.step()
        reference.zero_grad()
    assert_close(optimizer.model.state_dict(), reference_model.state_dict())


def test_muon_update_matches_torch_muon():
    optimizer, reference_model, initial_model = (
        FlatMixedPrecisionOptimizer(build_network(), OptimizerConfig(clip_norm=None), torch.float32),
        build_network(),
        build_network(),
    )
    reference = torch.optim.Muon(
        [reference_model[0].weight, reference_model[2].weight], 0.001, adjust_lr_fn="match_rms_adamw"
    )
    for step in range(5):
        run_step(optimizer, step, learning_rate=0.001)
        run_backward(reference_model, step)
        reference.step()
        reference.zero_grad()
    for layer in (0, 2):  # the Newton-Schulz coefficients differ, so the updates agree only approximately
        actual_update, expected_update = (
            (model[layer].weight - initial_model[layer].weight).flatten()
            for model in (optimizer.model, reference_model)
        )
        assert torch.cosine_similarity(actual_update, expected_update, dim=0) > 0.95
        assert 0.8 < actual_update.norm() / expected_update.norm() < 1.25


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_orthogonalization_normalizes_singular_values_and_preserves_singular_vectors(shape, dtype):
    inputs = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(inputs, full_matrices=False)
    singular_values = u.mT @ orthogonalize_matrices(inputs.to(dtype)).float() @ vh.mT
    assert (singular_values - torch.eye(16)).abs().max() < 0.35


def test_small_updates_accumulate_in_fp32_master_weights_under_bf16():
    optimizer = FlatMixedPrecisionOptimizer(build_network(), OptimizerConfig(), torch.bfloat16)
    initial_state = optimizer.weights.clone()
    run_step(optimizer, 0, learning_rate=1e-6)
    assert (optimizer.weights != initial_state).float().mean() > 0.9
    assert torch.equal(optimizer.model[0].weight, optimizer.get_model_state(use_ema=False)["0.weight"].bfloat16())


@pytest.mark.parametrize("value", [torch.nan, -torch.inf, 1e30])
@pytest.mark.parametrize("clip_norm", [1, None])
@pytest.mark.parametrize("name", ["0.weight", "0.bias"])
def test_non_finite_gradient_leaves_the_state_unchanged(name, clip_norm, value):
    optimizer = FlatMixedPrecisionOptimizer(build_network(), OptimizerConfig(clip_norm=clip_norm), torch.float32)
    for step in range(3):  # the fourth step would update the EMA
        run_step(optimizer, step)
    initial_state = copy.deepcopy(optimizer.state_dict())
    optimizer.parameters[name].grad = torch.full_like(optimizer.parameters[name], value)
    assert not run_step(optimizer, 1)
    assert_close(optimizer.state_dict(), initial_state, atol=0, rtol=0)
    assert run_step(optimizer, 2)


def test_muon_momentum_uses_the_clipped_gradient():
    optimizer, reference = (
        FlatMixedPrecisionOptimizer(build_network(), OptimizerConfig(), torch.float32),
        build_network(),
    )
    run_step(optimizer, 0)
    run_backward(reference, 0)
    assert nn.utils.clip_grad_norm_(reference.parameters(), 1.0) > 10
    assert_close(optimizer.state_dict()["momentum/0.weight"] / 0.05, reference[0].weight.grad)


def test_ema_lags_the_weights_by_the_configured_fraction():
    optimizer = FlatMixedPrecisionOptimizer(build_network(), OptimizerConfig(average=0.1), torch.float32)
    for step in range(1, 401):
        optimizer.weights.fill_(step / 400)
        run_step(optimizer, step, learning_rate=0)
    assert optimizer.ema_weights.mean() == pytest.approx(0.9, abs=0.02)
