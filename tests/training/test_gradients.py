"""Static batches, micro-batches, fp16 and CUDA graphs all give the same training step as packed batches."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from nmt.errors import UserError
from nmt.models.static_batch import BatchShape, StaticBatch, supports_static_batches
from nmt.training.auto_hyperparameters import choose_batch_tokens
from nmt.training.batch_shapes import BatchShapeTable
from nmt.training.compilation import should_compile
from nmt.training.config import TrainingConfig
from nmt.training.gradients import LossModule
from tests.model_factories import (
    CPU,
    MODEL_VARIANTS,
    SENTENCE_PRESETS,
    SPECIAL_IDS,
    build_tiny_model,
    generate_sentences,
    pack_batch,
)
from tests.training.test_every_model import build_trainer, needs_cuda

STATIC_VARIANTS = [
    name for name, variant in MODEL_VARIANTS.items() if supports_static_batches(build_tiny_model(*variant))
]


def get_momentum(trainer):
    """Return the moving average of the gradients, as one vector on the CPU."""
    state = trainer.state_dict()
    return torch.cat([state[key].flatten() for key in sorted(state) if key.startswith("momentum")]).cpu()


def pack_static_batch(sentences, shape):
    return StaticBatch.pack(sentences, SPECIAL_IDS, shape, CPU).to_token_batch()


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def test_every_sentence_preset_trains_on_static_batches():
    assert set(SENTENCE_PRESETS) <= set(STATIC_VARIANTS)


@pytest.mark.parametrize("name", STATIC_VARIANTS)
def test_a_static_batch_gives_the_loss_and_gradients_of_a_packed_batch(name):
    model, sides = (
        build_tiny_model(*MODEL_VARIANTS[name]),
        (generate_sentences(5, 1, 7, 3), generate_sentences(2, 6, 4, 4, seed=1)),
    )
    model.train().set_dropout(0)
    shapes = BatchShape(7, 30, 9), BatchShape(7, 21, 8)
    static_sides = [pack_static_batch(side, shape) for side, shape in zip(sides, shapes, strict=True)]
    actual, expected = model.compute_loss(*static_sides, 0.1), model.compute_loss(*map(pack_batch, sides), 0.1)
    assert_close(actual.log_probs, torch.nn.functional.pad(expected.log_probs, (0, 1)))
    assert_close(actual.total, expected.total)
    parameters = list(model.parameters())
    assert_close(*(torch.autograd.grad(loss.total, parameters, materialize_grads=True) for loss in (actual, expected)))


def test_a_static_batch_pairs_the_same_rows_for_r_drop():
    side = [ids for ids in generate_sentences(3, 1, 2) for _ in range(2)]
    static_layout = pack_static_batch(side, BatchShape(8, 24, 4)).layout
    rows, expected = torch.arange(24), pack_batch(side).layout.get_r_drop_permutation().forward(torch.arange(18))
    assert static_layout.get_r_drop_permutation().forward(rows).tolist() == [*expected.tolist(), *range(18, 24)]
    assert_close(
        static_layout.get_r_drop_permutation().backward(static_layout.get_r_drop_permutation().forward(rows)), rows
    )


@pytest.mark.parametrize("name", SENTENCE_PRESETS)
def test_a_step_on_static_batches_reads_nothing_from_the_device(name, monkeypatch):
    # A meta tensor has no values, so reading one is an error.
    monkeypatch.setattr("nmt.training.distributed.resolve_device", lambda name: torch.device("meta"))
    monkeypatch.setattr("nmt.training.trainer.STATIC_DEVICES", {"meta"})
    trainer = build_trainer(
        name, dropout=0.1, precision="bf16", batch_tokens=8, r_drop=1, cuda_graphs=True, compile=False
    )
    assert trainer.accumulator.use_static_batches
    assert trainer.train_step(learning_rate=0.01).is_applied.is_meta


def test_batch_shapes_fit_every_batch_and_stop_changing():
    generator, table = np.random.default_rng(0), BatchShapeTable()
    batches = [generator.integers(n, n * 1.2 + 1, (2, 900 // n)) for n in generator.integers(1, 100, 300)]
    first_pass, second_pass, third_pass = ([table.fit_batch(*batch) for batch in batches] for _ in range(3))
    for batch, shapes in zip(batches, first_pass, strict=True):
        for lengths, shape in zip(batch, shapes, strict=True):
            assert shape.sentence_count >= len(lengths) and shape.max_length > max(lengths)
            assert shape.row_count > sum(lengths + 1)
    assert second_pass == third_pass and len(set(second_pass)) < 35


def limit_batch_size(monkeypatch, max_sentence_count):
    forward = LossModule.forward

    def run_limited_forward(self, source, target, regularization):
        output = forward(self, source, target, regularization)
        if source.layout.batch_size > max_sentence_count:
            raise torch.OutOfMemoryError
        return output

    monkeypatch.setattr(LossModule, "forward", run_limited_forward)


@pytest.mark.parametrize("static_devices", [set(), {"cpu"}])
def test_out_of_memory_halves_the_micro_batch_and_gives_the_same_step(static_devices, monkeypatch):
    expected_trainer = build_trainer("transformer", 0, precision="fp32", accumulation=2, r_drop=1)
    expected = expected_trainer.train_step(learning_rate=0.01)
    monkeypatch.setattr("nmt.training.trainer.STATIC_DEVICES", static_devices)
    limit_batch_size(monkeypatch, 50)
    trainer = build_trainer("transformer", 0, precision="fp32", accumulation=2, r_drop=1, cuda_graphs=True)
    assert trainer.accumulator.use_static_batches == bool(static_devices)
    assert_close(trainer.train_step(learning_rate=0.01), expected)
    assert trainer.accumulator.split_count == 4
    assert compute_relative_error(get_momentum(trainer), get_momentum(expected_trainer)) < 1e-5


def test_out_of_memory_on_one_pair_is_a_user_error(monkeypatch):
    limit_batch_size(monkeypatch, 0)
    with pytest.raises(UserError, match="single sentence pair"):
        build_trainer("transformer", 0).train_step(learning_rate=0.01)


def test_fp16_scales_the_loss_and_halves_the_scale_after_an_overflow():
    reference, trainer = (build_trainer("transformer", 0, precision=precision) for precision in ("fp32", "fp16"))
    assert reference.train_step(learning_rate=0.01).is_applied and trainer.train_step(learning_rate=0.01).is_applied
    assert compute_relative_error(get_momentum(trainer), get_momentum(reference)) < 0.02
    state = {key: tensor.clone() for key, tensor in trainer.state_dict().items()}
    trainer.restore_state(state | {"loss_scale": torch.tensor(2.0**40)}, step=1)
    assert not trainer.train_step(learning_rate=0.01).is_applied
    assert_close(trainer.state_dict(), state | {"loss_scale": torch.tensor(2.0**39)}, atol=0, rtol=0)
    trainer.restore_state(reference.state_dict(), step=1)  # a checkpoint without a loss scale
    assert trainer.train_step(learning_rate=0.01).is_applied


@needs_cuda
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1), ("fp16", 0.03)])
@pytest.mark.parametrize("name", SENTENCE_PRESETS)
def test_cuda_steps_agree_with_cpu_steps(name, precision, tolerance):
    reference = build_trainer(name, 0, precision="fp32", optimizer="adam")
    trainer = build_trainer(name, 0, precision=precision, optimizer="adam", device="cuda", cuda_graphs=True)
    for step in range(12):  # each of the three batch shapes is run eagerly, captured and replayed
        losses = [
            float(compared.train_step(learning_rate=1e-5 * step).losses["loss"]) for compared in (trainer, reference)
        ]
        assert losses[0] == pytest.approx(losses[1], rel=tolerance / 5)
    assert compute_relative_error(get_momentum(trainer), get_momentum(reference)) < tolerance


@needs_cuda
@pytest.mark.parametrize("name", ["transformer", "luong-global", "bahdanau"])
def test_compiled_steps_agree_with_uncompiled_steps(name):
    trainers = [build_trainer(name, "auto", device="cuda", cuda_graphs=True, compile=value) for value in (True, False)]
    for step in range(8):  # `auto` dropout is still zero
        losses = [float(trainer.train_step(learning_rate=1e-5 * step).losses["loss"]) for trainer in trainers]
        assert losses[0] == pytest.approx(losses[1], rel=0.02)
    assert compute_relative_error(*map(get_momentum, trainers)) < 0.1


@needs_cuda
def test_each_graph_replay_draws_new_dropout_masks():
    trainer = build_trainer("transformer", 0.3, device="cuda", cuda_graphs=True)
    batches = next(trainer._stream)
    trainer._stream = iter([batches] * 5)
    assert len({float(trainer.train_step(learning_rate=0.0).losses["loss"]) for _ in range(5)}) == 5


def test_auto_compiles_only_long_runs():
    assert not should_compile(TrainingConfig(steps=700), 700, 1e12)
    assert should_compile(TrainingConfig(steps=20_000), 20_000, 5e12)
    assert [should_compile(TrainingConfig(minutes=minutes), None, 1e12) for minutes in (1, 10)] == [False, True]
    assert should_compile(TrainingConfig(steps=1, compile=True), 1, 1)


def test_the_auto_batch_size_grows_with_the_corpus_only_on_a_gpu():
    config, token_counts = TrainingConfig(steps=1), (400_000, 3_000_000, 10**9)
    assert [choose_batch_tokens(config, n, torch.device("cuda")) for n in token_counts] == [2048, 4096, 16384]
    assert {choose_batch_tokens(config, n, CPU) for n in token_counts} == {2048}
