"""Killed processes, corrupt files and concurrent runs."""

import os
import random
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

import nmt
from nmt.config.generated import CHECKPOINT_FILE
from nmt.errors import UserError
from nmt.storage.model_directory import WEIGHTS_FILE
from nmt.training.run_directory import LOCK_FILE
from tests.workflows.test_training_run import read_directory_files

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_killed_run_resumes_to_identical_weights():
    command = [sys.executable, ROOT / "scripts" / "check_crash_recovery.py", "--kills", "3"]
    process = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert process.stdout.startswith("3 kills"), process.stderr[-2000:]


def test_corrupt_checkpoint_is_reported_and_the_model_is_unchanged(short_run_overrides):
    run_directory = nmt.train("transformer", short_run_overrides).output
    original_bytes, original_files, generator = (
        (run_directory / CHECKPOINT_FILE).read_bytes(),
        read_directory_files(run_directory),
        random.Random(0),
    )
    header_size = 8 + int.from_bytes(original_bytes[:8], "little")
    offsets = [
        0,
        7,
        *generator.sample(range(header_size - 8), 40),
        *generator.sample(range(header_size, len(original_bytes)), 10),
    ]
    flipped_files = [
        original_bytes[:offset]
        + bytes([original_bytes[offset] ^ 1 << generator.randrange(8)])
        + original_bytes[offset + 1 :]
        for offset in offsets
    ]
    for corrupt_bytes in [b"", original_bytes[:100], original_bytes[:-1], *flipped_files]:
        (run_directory / CHECKPOINT_FILE).write_bytes(corrupt_bytes)
        with pytest.raises(UserError, match=CHECKPOINT_FILE):
            nmt.train("transformer", short_run_overrides | {"training.steps": 21})
        assert read_directory_files(run_directory)[WEIGHTS_FILE] == original_files[WEIGHTS_FILE]
    assert (
        nmt.train(
            "transformer",
            short_run_overrides | {"output": run_directory / "continued", "training.init_from": run_directory},
        ).steps
        == 20
    )


@pytest.mark.parametrize("overwrite", [False, True])
def test_concurrent_run_is_rejected_before_loading_data(short_run_overrides, overwrite):
    with (
        filelock.FileLock(Path(short_run_overrides["output"]) / LOCK_FILE),
        pytest.raises(UserError, match="Another run"),
    ):
        nmt.train("transformer", short_run_overrides | {"data.train": "missing/train"}, overwrite=overwrite)
