"""The training adapter for nmt. It runs nmt-train and reads the run's output directory."""

import json
import math
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from safetensors import safe_open

from baselines.corpus import SOURCE_LANG, TARGET_LANG
from baselines.process import ProcessResult, run_process
from baselines.shapes import (
    BATCH_TOKENS,
    DROPOUT,
    LABEL_SMOOTHING,
    LEARNING_RATE,
    VOCAB_SIZE,
    RecurrentShape,
    Shape,
    TransformerShape,
)
from baselines.trial import IntervalReport, Measurement, Toolkit, Trial

COMMAND = str(Path(sys.executable).with_name("nmt-train"))
METRICS_INTERVAL = 20  # steps between the records in metrics.jsonl


def build_model_config(shape: Shape) -> dict[str, Any]:
    """Return the `model` config for `shape`. It extends no preset, so preset changes do not affect the benchmark."""
    if isinstance(shape, TransformerShape):
        attention = {"score": "scaled-dot", "heads": shape.heads, "dropout": DROPOUT}
        stack = {
            "type": "transformer",
            "feed_forward_dim": shape.feed_forward_dim,
            "feed_forward_dropout": DROPOUT,
            "norm": "pre",
            "positions": "sinusoidal",
            "self_attention": attention,
        }
        encoder = stack | {"layers": shape.encoder_layers}
        decoder = stack | {"layers": shape.decoder_layers, "attention": attention}
    else:
        stack = {"cell": "lstm", "layers": 1, "dim": shape.dim}
        encoder = stack | {"type": "recurrent", "bidirectional": True}
        decoder = stack | {"type": "luong", "input_feeding": True, "attention": {"score": "general"}}
    return {"dim": shape.dim, "dropout": DROPOUT, "tie_embeddings": True, "encoder": encoder, "decoder": decoder}


def run_training(
    corpus_directory: Path, work_directory: Path, shape: Shape, precision: str, steps: int
) -> ProcessResult:
    config = {
        "output": "run",
        "data": {
            "source_lang": SOURCE_LANG,
            "target_lang": TARGET_LANG,
            "train": f"{corpus_directory}/train",
            "valid": f"{corpus_directory}/valid",
        },
        "tokenizer": {"vocab_size": VOCAB_SIZE, "algorithm": "bpe"},
        "model": build_model_config(shape),
        "training": {
            "steps": steps,
            "batch_tokens": BATCH_TOKENS,
            "accumulation": 1,
            "optimizer": "adam",
            "learning_rate": LEARNING_RATE,
            "label_smoothing": LABEL_SMOOTHING,
            "softmax_sample": 0,  # the baselines use the full softmax and one forward pass
            "r_drop": 0,
            "clip_norm": None,
            "average": 0,
            "validations": 1,
            "device": "cpu",
            "precision": precision,
        },
    }
    (work_directory / "nmt.yaml").write_text(json.dumps(config))
    return run_process([COMMAND, "nmt.yaml"], work_directory, {"NMT_CACHE": str(corpus_directory / "cache")})


def train_tokenizer(corpus_directory: Path) -> Path:
    """Train the tokenizer that every timed nmt run derives from `corpus_directory`, and return its path."""
    minimal_shape = TransformerShape(encoder_layers=1, decoder_layers=1, dim=16, feed_forward_dim=16, heads=1)
    run_training(corpus_directory, corpus_directory, minimal_shape, "fp32", steps=1)
    return corpus_directory / "run/tokenizer.model"


def time_training(trial: Trial) -> Measurement:
    warmup_steps = math.ceil(trial.warmup_steps / METRICS_INTERVAL) * METRICS_INTERVAL
    process_result = run_training(
        trial.corpus_directory, trial.work_directory, trial.shape, trial.precision, warmup_steps + trial.timed_steps
    )
    records = map(json.loads, (trial.work_directory / "run/metrics.jsonl").read_text().splitlines())
    reports = [
        IntervalReport(
            current["step"],
            current["tokens_per_second"] * (current["seconds"] - previous["seconds"]),
            current["tokens_per_second"],
        )
        for previous, current in pairwise(record for record in records if record["event"] == "train")
    ]
    with safe_open(trial.work_directory / "run/model.safetensors", "numpy") as weights:
        names = weights.keys()
        parameter_count = sum(math.prod(weights.get_slice(name).get_shape()) for name in names)
    return Measurement.from_reports(trial, reports, parameter_count, process_result)


TOOLKIT = Toolkit(
    name="nmt",
    command=COMMAND,
    shapes=(TransformerShape, RecurrentShape),
    steps={"bf16": (20, 40), "fp32": (20, 20)},
    time_training=time_training,
)
