"""Two CPU processes under torchrun, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import nmt
from nmt.config.generated import CHECKPOINT_FILE
from nmt.io.files import get_bundled_path
from nmt.storage.tensor_file import load_tensors
from nmt.training.run_directory import read_metrics
from tests.model_factories import build_tiny_model_settings

ROOT = Path(__file__).parents[2]
PRESETS = ["transformer", "bahdanau"]
UNUSED_KEY_PROJECTION = {"training.steps": 8, "model.decoder.attention.score": "location"}


def run_torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        address = ["--master-addr=127.0.0.1", f"--master-port={free_socket.getsockname()[1]}"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def build_case(work_directory, name, preset="transformer", dropout=0, changes=None):
    settings = {
        "output": str(work_directory / name),
        "data": {"source_lang": "en", "target_lang": "de", "train": str(work_directory / "train")},
        "model": build_tiny_model_settings(preset, {"dropout": dropout}, dim=16, layers=1),
        "search.max_length_ratio": 0,
        "training": {"batch_tokens": 150, "validations": 2, "device": "cpu", "precision": "fp32"},
    }
    return {"preset": preset, "settings": settings | (changes or {"training.steps": 8})}


def train_single_process(work_directory, name, preset="transformer", **training):
    changes = {f"training.{key}": value for key, value in ({"steps": 8} | training).items()}
    return nmt.train(preset, build_case(work_directory, name, preset, changes=changes)["settings"])


def load_checkpoint_tensors(output):
    return load_tensors(output / CHECKPOINT_FILE, "")[0]


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("distributed")
    for lang in ("en", "de"):
        lines = (get_bundled_path("data") / f"train.{lang}").read_bytes().splitlines(keepends=True)
        (work_directory / f"train.{lang}").write_bytes(b"".join(lines[:60]))
        (work_directory / f"other.{lang}").write_bytes(b"".join(lines[1:61]))
    return work_directory


@pytest.fixture(scope="module")
def outcomes(work_directory):
    """Return, for each case and rank, the return value or error message and the per-step records."""
    train_single_process(work_directory, "single-process start", steps=2)
    cases = {
        **{preset: build_case(work_directory, preset, preset) for preset in PRESETS},
        "accumulated": build_case(
            work_directory, "accumulated", changes={"training.steps": 8, "training.accumulation": 2}
        ),
        "out of memory": build_case(work_directory, "out of memory") | {"max_sentences_on_rank_1": 4},
        "unused parameters": build_case(work_directory, "unused parameters", changes=UNUSED_KEY_PROJECTION),
        "uninterrupted": build_case(work_directory, "uninterrupted", dropout=0.2),
        "rank 0 interrupted": build_case(work_directory, "resumed", dropout=0.2) | {"signal_at": [0, 2]},
        "rank 1 interrupted": build_case(work_directory, "resumed", dropout=0.2) | {"signal_at": [1, 2]},
        "resumed": build_case(work_directory, "resumed", dropout=0.2),
        "self-replay": build_case(
            work_directory,
            "self-replay",
            changes={"training.steps": 3, "training.init_from": str(work_directory / "resumed")},
        ),
        "interrupted": build_case(work_directory, "interrupted") | {"signal_at": [0, 3]},
        "minutes": build_case(work_directory, "minutes", changes={"training.minutes": 0.03}),
        "finished": build_case(work_directory, "uninterrupted", dropout=0.2),
        "single-process start": build_case(work_directory, "single-process start"),
        "diverged": build_case(
            work_directory, "diverged", changes={"training.steps": 60, "training.learning_rate": 1e6}
        ),
        "file missing": build_case(work_directory, "none")
        | {"rank_1_overrides": {"data.train": str(work_directory / "missing")}},
        "other text": build_case(work_directory, "none")
        | {"rank_1_overrides": {"data.train": str(work_directory / "other")}},
    }
    (work_directory / "cases.json").write_text(json.dumps(cases))
    counting_case = build_case(work_directory, "counted", changes={"training.steps": 8, "training.accumulation": 3})
    (work_directory / "counted.json").write_text(json.dumps(counting_case))
    process = run_torchrun(Path(__file__).with_name("two_processes.py"), work_directory)
    assert process.returncode == 0, process.stderr[-3000:]
    ranks = [json.loads((work_directory / f"{rank}.json").read_bytes()) for rank in (0, 1)]
    return {name: [rank[name] for rank in ranks] for name in cases}


@pytest.mark.parametrize("preset", PRESETS)
def test_two_processes_equal_one_that_accumulates_two_batches(work_directory, outcomes, preset):
    reference_directory = train_single_process(
        work_directory, f"{preset} single-process", preset, accumulation=2
    ).output
    torch.testing.assert_close(
        load_checkpoint_tensors(work_directory / preset),
        load_checkpoint_tensors(reference_directory),
        atol=1e-6,
        rtol=1e-5,
    )
    actual, expected = (
        [record["loss"] for record in read_metrics(run_directory) if "loss" in record]
        for run_directory in (work_directory / preset, reference_directory)
    )
    assert actual == pytest.approx(expected, rel=1e-5)


def test_accumulation_in_two_processes_equals_accumulation_in_one(work_directory, outcomes):
    expected = train_single_process(work_directory, "accumulated single-process", accumulation=4).output
    torch.testing.assert_close(
        load_checkpoint_tensors(work_directory / "accumulated"), load_checkpoint_tensors(expected), atol=1e-5, rtol=1e-4
    )


def test_out_of_memory_in_one_process_gives_the_same_steps(work_directory, outcomes):
    torch.testing.assert_close(
        load_checkpoint_tensors(work_directory / "out of memory"),
        load_checkpoint_tensors(work_directory / "transformer"),
        atol=1e-5,
        rtol=1e-4,
    )


def test_a_model_with_unused_parameters_trains(outcomes):
    assert [outcome for outcome, _ in outcomes["unused parameters"]] == [8, 8]


@pytest.mark.parametrize("rank", [0, 1])
def test_step_all_reduces_gradients_once_without_pickling(work_directory, outcomes, rank):
    assert json.loads((work_directory / f"collectives-{rank}.json").read_bytes()) == [[1, 0]] * 3


def test_ranks_have_equal_learning_rates_weights_and_results_but_distinct_dropout(outcomes):
    for (outcome, steps), (other_outcome, other_steps) in outcomes.values():
        assert outcome == other_outcome
        assert [step[::2] for step in steps] == [step[::2] for step in other_steps]
    assert outcomes["self-replay"][0][0] == 3
    assert isinstance(outcomes["minutes"][0][0], int)
    assert len({step[1] for _, steps in outcomes["uninterrupted"] for step in steps}) > 8


def test_signal_on_either_rank_saves_a_checkpoint_that_resumes_exactly(work_directory, outcomes):
    invocations = [outcomes[name][0] for name in ("rank 0 interrupted", "rank 1 interrupted", "resumed")]
    assert [(outcome, len(steps)) for outcome, steps in invocations] == [("interrupted", 2), ("interrupted", 3), (8, 3)]
    torch.testing.assert_close(
        load_checkpoint_tensors(work_directory / "resumed"),
        load_checkpoint_tensors(work_directory / "uninterrupted"),
        atol=0,
        rtol=0,
    )


def test_fewer_processes_resume_with_updates_of_the_same_size(work_directory, outcomes):
    shutil.copytree(work_directory / "interrupted", work_directory / "single-process resume")
    resumed = train_single_process(work_directory, "single-process resume").output
    torch.testing.assert_close(
        load_checkpoint_tensors(resumed), load_checkpoint_tensors(work_directory / "transformer"), atol=1e-6, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("finished", "is finished"),
        ("single-process start", "must be divisible by the process count (2)"),
        ("diverged", "has diverged"),
        ("file missing", "Cannot find the corpus"),
        ("other text", "data.train must be equal on all ranks"),
    ],
)
def test_error_on_any_rank_is_raised_on_all_ranks(outcomes, name, message):
    assert all(message in outcome for outcome, _ in outcomes[name])


def test_the_command_prints_an_error_once():
    process = run_torchrun("-m", "nmt.cli.train", "transformer", "training.minuts=1")
    assert process.returncode == 1
    assert process.stderr.count("training.minuts: unknown key") == 1
