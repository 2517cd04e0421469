"""Training with nmt, through its command line and `metrics.jsonl`."""

import shutil
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from benchmarks.gpu.process import POLL_SECONDS, PythonProcess
from benchmarks.gpu.shapes import DROPOUT, LABEL_SMOOTHING, SHAPES, Shape

MAX_LENGTH = 256
VARIANTS = {
    "nmt": [],  # Muon, gradient clipping and weight averaging: more work in a step than Eole does
    "nmt-adam": [
        "training.optimizer=adam",
        "training.learning_rate=0.0005",
        "training.clip_norm=none",
        "training.average=0",
    ],
}


def start_training(arguments: Namespace, shape: Shape, overrides: list[str], directory: Path) -> PythonProcess:
    settings = shape.build_nmt_overrides() | {
        "output": directory,
        "data.source_lang": arguments.source_lang,
        "data.target_lang": arguments.target_lang,
        "data.train": arguments.data / "train",
        "data.valid": arguments.data / "dev",
        "data.max_length": MAX_LENGTH,
        "model.dropout": DROPOUT,
        "training.device": arguments.device,
        "training.cuda_graphs": True,
        "training.batch_tokens": shape.batch_tokens,
        "training.label_smoothing": LABEL_SMOOTHING,
        "training.softmax_sample": 0,  # Eole computes the full softmax, in one forward pass
        "training.r_drop": 0,
        "training.steps": 1_000_000,  # the process is killed long before its first validation or checkpoint
        "training.validations": 1,
        "training.checkpoint_minutes": 1000,
    }
    command = [shape.preset, *(f"{key}={value}" for key, value in settings.items()), *overrides]
    return PythonProcess("nmt.cli.train", command, directory.with_suffix(".log"))


def learn_tokenizer(arguments: Namespace, directory: Path) -> Path:
    """The SentencePiece model of the measured nmt runs, from a minimal CPU run that shares their data cache."""
    shutil.rmtree(directory, ignore_errors=True)
    overrides = [override for override in arguments.overrides if override.startswith(("data.", "tokenizer."))]
    process = start_training(
        arguments, replace(SHAPES["small"], dim=16), [*overrides, "training.device=cpu"], directory
    )
    tokenizer_path = directory / "tokenizer.model"
    try:
        while not tokenizer_path.exists():
            if process.has_exited or process.running_seconds > arguments.warmup_timeout:
                raise SystemExit(f"Learning the tokenizer failed: {process.describe_failure(arguments.warmup_timeout)}")
            time.sleep(POLL_SECONDS)
    finally:
        process.kill()
    return tokenizer_path
