"""The `auto` hyperparameters, which depend on the corpus and on the training progress."""

import pytest
import torch
import yaml
from torch.testing import assert_close

import nmt
from nmt.errors import UserError
from nmt.ops import Dropout
from nmt.training import load_config
from nmt.training.auto_hyperparameters import AutoHyperparameters, RegularizationSettings
from tests.model_factories import build_tiny_model, generate_sentences, pack_batch
from tests.training.test_every_model import build_trainer

PEAK_LEARNING_RATE = 0.004


def build_hyperparameters(parameters_per_token, vocab_size=4000, on_cpu=True, token_count=1000, **overrides):
    return AutoHyperparameters(
        load_config("transformer", overrides), vocab_size, parameters_per_token, token_count, on_cpu
    )


def test_auto_learning_rate_scales_with_the_square_root_of_a_small_corpus():
    rates = [
        build_hyperparameters(1, token_count=token_count, **{"training.learning_rate": "auto"}).peak_learning_rate
        for token_count in (6250, 100_000, 10**7)
    ]
    assert rates == pytest.approx([0.001, 0.004, 0.004])
    assert build_hyperparameters(1, token_count=6250).peak_learning_rate == 0.004


def test_regularization_starts_at_zero_and_increases_with_epochs_and_parameters_per_token():
    regularization = torch.tensor(
        [
            [
                build_hyperparameters(ratio).get_regularization(epoch, PEAK_LEARNING_RATE)[:2]
                for epoch in (0, 2, 8, 30, 1e4)
            ]
            for ratio in (0.5, 9, 50)
        ]
    )
    assert not regularization[:, 0].any()
    assert (regularization.diff(dim=0) >= 0).all() and (regularization.diff(dim=1) >= 0).all()
    assert_close(regularization[:, 3], torch.tensor([[0.15, 0], [0.25, 2], [0.4, 2]]))
    assert regularization[..., 0].max() == 0.4


def test_explicit_value_overrides_auto():
    overrides = {"model.dropout": "0.3", "training.r_drop": "0", "training.softmax_sample": "100"}
    assert {
        build_hyperparameters(50, **overrides).get_regularization(epoch, PEAK_LEARNING_RATE) for epoch in (0, 100)
    } == {RegularizationSettings(0.3, 0, 100)}
    assert (
        build_hyperparameters(50, **{"model.dropout": 0}).get_regularization(100, PEAK_LEARNING_RATE).r_drop_weight == 0
    )  # without dropout, the two R-Drop passes are identical


def test_sampled_softmax_is_used_for_a_large_vocabulary_on_cpu_until_the_final_decay():
    assert build_hyperparameters(1, 20_000).get_regularization(0, PEAK_LEARNING_RATE).negative_sample_count == 2048
    for hyperparameters, learning_rate in [
        (build_hyperparameters(1, 20_000), PEAK_LEARNING_RATE / 10),
        (build_hyperparameters(1, 20_000, on_cpu=False), PEAK_LEARNING_RATE),
        (build_hyperparameters(1), PEAK_LEARNING_RATE),
    ]:
        assert hyperparameters.get_regularization(0, learning_rate).negative_sample_count == 0


@pytest.mark.parametrize("key", ["model.dropout", "training.r_drop", "training.softmax_sample"])
@pytest.mark.parametrize("value", ["-1", "automatic"])
def test_invalid_value_raises_a_single_line_error(key, value):
    with pytest.raises(UserError, match=rf"^{key}: should be [^\n]* It may also be `auto`.$"):
        load_config("transformer", {key: value})


def test_set_dropout_changes_only_the_model_level_rate():
    model = build_tiny_model("transformer", {"decoder.attention.dropout": 0.2})
    model.set_dropout(0.35)
    rates = {name: module.rate for name, module in model.named_modules() if isinstance(module, Dropout)}
    assert rates["decoder.layers.0.attention.dropout"] == 0.2
    assert rates["decoder.layers.0.feed_forward.dropout"] == 0
    assert rates["decoder.layers.0.residual.dropout"] == rates["encoder.dropout"] == 0.35


@pytest.mark.parametrize("preset", ["transformer", "luong-global"])
def test_r_drop_has_the_gradient_of_its_formula(preset):
    model = build_tiny_model(preset).train()
    source, target = (
        pack_batch([ids for ids in generate_sentences(*side) for _ in "ab"], True) for side in ((3, 7, 0), (5, 1, 9))
    )
    torch.manual_seed(0)
    loss = model.compute_loss(source, target, r_drop_weight=1.5)

    torch.manual_seed(0)
    layout = target.layout
    log_probs = (model(source, target) @ model.embeddings[-1].T + model.output_bias).log_softmax(dim=1)
    padded_log_probs = layout.pad_rows(log_probs)
    paired_log_probs = padded_log_probs[torch.arange(layout.batch_size) ^ 1].detach()
    divergence = (paired_log_probs.exp() * (paired_log_probs - padded_log_probs)).sum()
    expected = log_probs[range(layout.token_count), target.ids[: layout.token_count]]
    assert divergence > 0
    assert_close(loss.log_probs, expected)
    totals = loss.total, 1.5 * divergence - expected.sum()
    assert_close(*(torch.autograd.grad(total, list(model.parameters())) for total in totals))


def test_r_drop_has_no_effect_without_dropout():
    baseline_trainer, r_drop_trainer = (
        build_trainer("transformer", 0, precision="fp32", r_drop=weight) for weight in (0, 2)
    )
    assert_close(baseline_trainer.train_step(learning_rate=0.01), r_drop_trainer.train_step(learning_rate=0.01))
    momentum = [
        {name: tensor for name, tensor in trainer.state_dict().items() if name.startswith("momentum")}
        for trainer in (baseline_trainer, r_drop_trainer)
    ]
    assert_close(*momentum, atol=1e-7, rtol=1e-4)


def test_resuming_restores_the_stored_value_of_an_auto_setting(short_run_overrides):
    nmt.train("transformer", short_run_overrides | {"model.dropout": 0.2})
    result = nmt.train("transformer", short_run_overrides | {"training.steps": 22})
    assert result.steps == 22
    assert yaml.safe_load((result.output / "config.yaml").read_bytes())["model"]["dropout"] == 0.2


def test_auto_r_drop_can_be_disabled_on_resume(short_run_overrides):
    nmt.train("transformer", short_run_overrides)
    assert nmt.train("transformer", short_run_overrides | {"training.steps": 22, "training.r_drop": 0}).steps == 22
