import errno
import itertools
import os
import signal
import time
from pathlib import Path

import pytest
import sacrebleu
import torch

import nmt
from nmt.config.generated import CHECKPOINT_FILE
from nmt.errors import UserError
from nmt.io.files import get_bundled_path
from nmt.models import Seq2Seq
from nmt.storage.model_directory import load_model
from nmt.storage.tensor_file import load_tensors
from nmt.training import TrainingConfig, load_config
from nmt.training.metrics import MetricsAccumulator
from nmt.training.progress_logger import ProgressLogger
from nmt.training.run_directory import read_metrics
from nmt.training.schedule import TrainingSchedule
from nmt.training.state import TrainingState
from nmt.training.trainer import Trainer
from nmt.training.validation import Validator
from nmt.workflows import run_training
from tests.model_factories import SENTENCE_PRESETS


def read_directory_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file()
    }


def read_validation_records(directory):
    return [record | {"seconds": 0} for record in read_metrics(Path(directory)) if record["event"] == "valid"]


def read_training_losses(directory):
    return [(record["step"], record["loss"]) for record in read_metrics(directory) if record["event"] == "train"]


def interrupt_at_step(monkeypatch, step, action=lambda: signal.raise_signal(signal.SIGINT)):
    counter, train_step = itertools.count(1), Trainer.train_step

    def interrupt_then_step(self, learning_rate):
        if next(counter) == step:
            action()
        return train_step(self, learning_rate)

    monkeypatch.setattr(Trainer, "train_step", interrupt_then_step)


def test_run_learns_and_writes_its_output_files(training_result):
    assert training_result.split == "test"
    assert training_result.scores.bleu > 50
    assert {"config.yaml", "learning-curve.png", "metrics.jsonl", "private/test-translations.txt"} < {
        *read_directory_files(training_result.output)
    }
    assert (
        load_config(training_result.output / "config.yaml").model == load_model(training_result.output).metadata.model
    )


def test_logged_bleu_equals_sacrebleu_of_the_translator_output(training_result):
    translator = nmt.Translator.load(training_result.output, "cpu")
    best_bleu = max(record["bleu"] for record in read_validation_records(training_result.output))
    for split, beam, logged_bleu in [("valid", 1, best_bleu), ("test", 4, training_result.scores.bleu)]:
        sources, references = (
            (get_bundled_path("data") / f"{split}.{lang}").read_text("utf-8").splitlines() for lang in ("en", "de")
        )
        hypotheses = [translation.text for translation in translator.translate(sources, beam=beam)]
        assert logged_bleu == pytest.approx(sacrebleu.corpus_bleu(hypotheses, [references]).score)


def raise_memory_error():
    raise MemoryError


@pytest.mark.parametrize(
    ("step", "stop"),
    [(7, {}), (10, {}), (20, {}), (3, {"action": raise_memory_error}), (13, {"action": raise_memory_error})],
)
def test_a_stopped_run_resumes_bit_for_bit(short_run_overrides, tmp_path, monkeypatch, step, stop):
    short_run_overrides["training.accumulation"] = 2
    uninterrupted_result = nmt.train("transformer", short_run_overrides | {"output": tmp_path / "uninterrupted"})
    interrupt_at_step(monkeypatch, step, **stop)
    with pytest.raises((KeyboardInterrupt, MemoryError)):
        nmt.train("transformer", short_run_overrides)
    resumed_result = nmt.train("transformer", short_run_overrides)
    expected, actual = (
        load_tensors(run.output / CHECKPOINT_FILE, "")[0] for run in (uninterrupted_result, resumed_result)
    )
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert read_validation_records(resumed_result.output) == read_validation_records(uninterrupted_result.output)
    assert read_training_losses(resumed_result.output) == read_training_losses(uninterrupted_result.output)
    assert load_model(resumed_result.output).validation == load_model(uninterrupted_result.output).validation


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_the_final_validation_saves_the_checkpoint(short_run_overrides, monkeypatch, stop):
    evaluate_weights = Validator.evaluate_weights
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Validator, "evaluate_weights", lambda *args: signal.raise_signal(stop) or evaluate_weights(*args))
        nmt.train("transformer", short_run_overrides | {"training.validations": 1})
    monkeypatch.setattr(Trainer, "train_step", None)
    assert nmt.train("transformer", short_run_overrides | {"training.validations": 1}).steps == 20


def test_broken_log_pipe_saves_a_checkpoint(short_run_overrides, monkeypatch):
    def log_step(self, metrics, learning_rate, state, progress_fraction):
        if state.step == 7:
            raise BrokenPipeError

    monkeypatch.setattr(ProgressLogger, "log_step", log_step)
    with pytest.raises(BrokenPipeError):
        nmt.train("transformer", short_run_overrides)
    assert load_tensors(Path(short_run_overrides["output"]) / CHECKPOINT_FILE, "")[1]["progress"]["step"] == 7


def test_an_edited_plugin_is_a_different_run(short_run_overrides, tmp_path):
    short_run_overrides["plugins"] = tmp_path / "plugin.py"
    short_run_overrides["plugins"].write_text("SCALE = 1")
    nmt.train("transformer", short_run_overrides)
    short_run_overrides["plugins"].write_text("SCALE = 2")
    with pytest.raises(UserError, match="the text of plugins has changed"):
        nmt.train("transformer", short_run_overrides | {"training.steps": 21})


def test_extra_losses_are_recorded(short_run_overrides):
    result = nmt.train(
        "bahdanau", short_run_overrides | {"model.pooling.slots": 2, "model.decoder.attention.window": "hard"}
    )
    assert {"loss", "pooling", "reinforce"} < read_metrics(result.output)[0].keys()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("preset", SENTENCE_PRESETS)
def test_a_run_on_cuda_resumes_and_translates_as_on_the_cpu(short_run_overrides, monkeypatch, preset):
    short_run_overrides["training.device"] = "auto"
    interrupt_at_step(monkeypatch, 7)
    with pytest.raises(KeyboardInterrupt):
        nmt.train(preset, short_run_overrides)
    output = nmt.train(preset, short_run_overrides).output
    assert "random/cuda" in load_tensors(output / CHECKPOINT_FILE, "")[0]
    on_gpu, on_cpu = (
        nmt.Translator.load(output, device).translate(["A dog sleeps."], alignments=preset != "rnn")[0]
        for device in ("auto", "cpu")
    )
    assert on_gpu.score == pytest.approx(on_cpu.score, abs=1e-3)


def test_finished_run_is_modified_only_with_a_higher_limit_or_overwrite(short_run_overrides):
    nmt.train("transformer", short_run_overrides)
    original_files = read_directory_files(short_run_overrides["output"])
    for change, message in [
        ({}, "is finished"),
        ({"training.steps": 10}, "Nothing was trained.*step 20"),
        (
            {"model.dropout": 0.15, "seed": 2},
            "seed was 1 and is now 2\n  model.dropout was .* and is now 0.15",
        ),
    ]:
        with pytest.raises(UserError, match=message):
            nmt.train("transformer", short_run_overrides | change)
        assert read_directory_files(short_run_overrides["output"]) == original_files
    assert nmt.train("transformer", short_run_overrides | {"training.steps": 25}).steps == 25
    assert [record["step"] for record in read_validation_records(short_run_overrides["output"])] == [
        5,
        10,
        15,
        20,
        20,
        25,
        25,
    ]
    assert nmt.train("transformer", short_run_overrides | {"training.steps": 3}, overwrite=True).steps == 3


def test_resuming_compares_the_text_and_not_its_path(short_run_overrides, tmp_path):
    nmt.train("transformer", short_run_overrides)
    for lang in ("en", "de"):
        (tmp_path / f"train.{lang}").rename(tmp_path / f"moved.{lang}")
    short_run_overrides["data.train"] = tmp_path / "moved"
    assert nmt.train("transformer", short_run_overrides | {"training.steps": 21}).steps == 21
    (tmp_path / "moved.de").write_bytes((tmp_path / "moved.de").read_bytes().replace(b"Hund", b"Katze"))
    with pytest.raises(UserError, match=r"the text of data\.train has changed"):
        nmt.train("transformer", short_run_overrides | {"training.steps": 22})


def test_resuming_loads_the_checkpoint_tensors_once(short_run_overrides, monkeypatch):
    nmt.train("transformer", short_run_overrides | {"training.steps": 2})
    loaded_names = []
    monkeypatch.setattr(
        "nmt.training.checkpoint.load_tensors",
        lambda path, hint: loaded_names.append(path.name) or load_tensors(path, hint),
    )
    nmt.train("transformer", short_run_overrides | {"training.steps": 3})
    assert loaded_names == [CHECKPOINT_FILE]


@pytest.mark.parametrize("overwrite", [False, True])
def test_user_files_are_not_overwritten(short_run_overrides, tmp_path, overwrite):
    (tmp_path / "config.yaml").write_text("extends: transformer\n")
    with pytest.raises(UserError, match=r"would replace .*config\.yaml"):
        nmt.train("transformer", short_run_overrides | {"output": tmp_path}, overwrite=overwrite)
    assert (tmp_path / "config.yaml").read_text() == "extends: transformer\n"


def test_run_directory_lists_dropped_and_held_out_pairs(short_run_overrides, tmp_path):
    for lang in ("en", "de"):
        (tmp_path / f"train.{lang}").write_bytes((tmp_path / f"train.{lang}").read_bytes() + b"twice\n" * 2)
    result = nmt.train("transformer", short_run_overrides)
    assert '"twice" -> "twice"' in (result.output / "private/dropped-pairs.txt").read_text("utf-8")
    sides = [
        (result.output / f"private/held-out-test.{side}").read_text("utf-8").splitlines()
        for side in ("source", "target")
    ]
    assert [(source, reference) for source, _, reference in result.examples] == list(zip(*sides, strict=True))


def test_early_stopping_preserves_the_best_model(short_run_overrides, patch_validation_scores):
    patch_validation_scores({"loss": 1.0, "perplexity": 2.7, "bleu": bleu} for bleu in (5, 9, 4, 3, 2, 1))
    result = nmt.train("transformer", short_run_overrides | {"training.validations": 10, "training.patience": 2})
    assert result.steps == 8
    assert load_model(result.output).validation["step"] == 4


def test_full_disk_leaves_the_last_checkpoint_valid(short_run_overrides, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        interrupt_at_step(patch, 8, lambda: patch.setattr(os, "fsync", raise_disk_full))
        with pytest.raises(UserError, match="No space left"):
            nmt.train("transformer", short_run_overrides)
    assert load_tensors(Path(short_run_overrides["output"]) / CHECKPOINT_FILE, "")[1]["progress"]["step"] == 5
    assert nmt.train("transformer", short_run_overrides).steps == 20


@pytest.mark.parametrize("validations", [1, 30])
def test_divergence_stops_the_run_and_saves_only_finite_weights(short_run_overrides, validations):
    settings = {"training.learning_rate": 1e6, "training.steps": 60, "training.validations": validations}
    with pytest.raises(UserError, match=r"diverged.*learning_rate"):
        nmt.train("transformer", short_run_overrides | settings | {"training.patience": None})
    for path in Path(short_run_overrides["output"]).glob("*.safetensors"):
        assert all(tensor.isfinite().all() for tensor in load_tensors(path, "")[0].values())


def test_skipped_steps_are_counted_and_excluded_from_the_loss(short_run_overrides, monkeypatch):
    counter, compute_loss = itertools.count(1), Seq2Seq.compute_loss

    def compute_loss_with_nan(self, *args):
        actual = compute_loss(self, *args)
        if self.training and next(counter) in (3, 4, 17):
            return actual._replace(total=actual.total * torch.nan, log_probs=actual.log_probs * torch.nan)
        return actual

    monkeypatch.setattr(Seq2Seq, "compute_loss", compute_loss_with_nan)
    records = [
        record
        for record in read_metrics(nmt.train("transformer", short_run_overrides).output)
        if record["event"] == "train"
    ]
    assert [(record["step"], record["skipped"]) for record in records] == [(1, 0), (20, 3)]
    assert 0 < records[1]["loss"] < records[0]["loss"]


def test_loop_synchronizes_metrics_only_when_logging(short_run_overrides, monkeypatch):
    steps, synchronize_metrics = set(), MetricsAccumulator.synchronize_metrics
    monkeypatch.setattr(
        MetricsAccumulator, "synchronize_metrics", lambda self: steps.add(self.state.step) or synchronize_metrics(self)
    )
    nmt.train("transformer", short_run_overrides | {"training.steps": 25, "training.validations": 1})
    assert steps == {1, 20, 25}


def test_run_without_steps_raises_an_error_with_the_cause(short_run_overrides):
    with pytest.raises(UserError, match=r"every pair is longer than data\.max_length"):
        nmt.train("transformer", short_run_overrides | {"data.max_length": 1})
    del short_run_overrides["training.steps"]
    with pytest.raises(UserError, match=r"all of training\.minutes"):
        run_training(
            load_config("transformer", short_run_overrides | {"training.minutes": 1}), start_time=time.monotonic() - 61
        )


@pytest.mark.parametrize("validations", [1, 4])
def test_time_limit_includes_preprocessing_and_validation(short_run_overrides, monkeypatch, validations):
    short_run_overrides["training.validations"] = validations
    # A fake clock: 5 s of preprocessing, then 0.5 s per step and 2 s per validation.
    clock_times, train_step, evaluate_weights = [5.0], Trainer.train_step, Validator.evaluate_weights

    def add_duration(seconds, function):
        return lambda *args: (clock_times.append(clock_times[-1] + seconds), function(*args))[1]

    monkeypatch.setattr("nmt.training.loop.time", type("Clock", (), {"monotonic": lambda: 100 + clock_times[-1]}))
    monkeypatch.setattr(Trainer, "train_step", add_duration(0.5, train_step))
    monkeypatch.setattr(Validator, "evaluate_weights", add_duration(2, evaluate_weights))
    del short_run_overrides["training.steps"]
    assert (
        57
        < run_training(
            load_config("transformer", short_run_overrides | {"training.minutes": 1}), start_time=100
        ).seconds
        <= 60
    )


def test_learning_rate_warms_up_and_decays_under_every_limit_unit():
    schedule_settings = {"warmup": 0.1, "decay": 0.5}
    expected = [0.05, 0.95, 1, 0.99, 0.01]
    for limit in ({"steps": 100}, {"epochs": 4}):
        schedule = TrainingSchedule(TrainingConfig(**schedule_settings, **limit), updates_per_epoch=25)
        assert [
            schedule.get_learning_rate_factor(TrainingState(step=index)) for index in (0, 9, 30, 50, 99)
        ] == pytest.approx(expected)
    schedule = TrainingSchedule(TrainingConfig(**schedule_settings, minutes=2), updates_per_epoch=25)
    states = [TrainingState(seconds=20.5 + index, preparation_seconds=20) for index in (0, 9, 30, 50, 99)]
    assert list(map(schedule.get_learning_rate_factor, states)) == pytest.approx(expected)
