"""The training adapter for JoeyNMT 2.3.0, which supports only fp32 on a CPU."""

import json
from itertools import pairwise
from typing import Any

from baselines.corpus import SOURCE_LANG, TARGET_LANG, VOCABULARY, write_lines
from baselines.process import run_process
from baselines.shapes import (
    ADAM_BETAS,
    DROPOUT,
    LABEL_SMOOTHING,
    LEARNING_RATE,
    RecurrentShape,
    Shape,
    TransformerShape,
)
from baselines.trial import LOG_INTERVAL, IntervalReport, Measurement, Toolkit, Trial

# JoeyNMT does not sort by length, so four accumulated batches contain less padding than one large batch.
PADDED_BATCH_TOKENS, ACCUMULATION_STEPS = 960, 4


def build_model_config(shape: Shape) -> dict[str, Any]:
    stack: dict[str, Any] = {"dropout": DROPOUT, "hidden_size": shape.dim}
    if isinstance(shape, TransformerShape):
        stack |= {
            "type": "transformer",
            "num_heads": shape.heads,
            "ff_size": shape.feed_forward_dim,
            "layer_norm": "pre",
        }
        stack["embeddings"] = {"embedding_dim": shape.dim, "scale": True}
        encoder, decoder = stack | {"num_layers": shape.encoder_layers}, stack | {"num_layers": shape.decoder_layers}
    else:
        stack |= {"type": "recurrent", "rnn_type": "lstm", "num_layers": 1, "embeddings": {"embedding_dim": shape.dim}}
        encoder = stack | {"bidirectional": True, "hidden_size": shape.dim // 2}
        decoder = stack | {
            "attention": "luong",
            "input_feeding": True,
            "init_hidden": "last",
            "hidden_dropout": DROPOUT,
        }
    return {"tied_embeddings": True, "tied_softmax": True, "encoder": encoder, "decoder": decoder}


def time_training(trial: Trial) -> Measurement:
    write_lines(trial.work_directory / "vocab.txt", VOCABULARY)
    side_config = {"level": "word", "voc_file": "vocab.txt"}
    config = {
        "name": "benchmark",
        "joeynmt_version": "2.3.0",
        "model_dir": "model",
        "use_cuda": False,
        "data": {
            "train": f"{trial.corpus_directory}/train.ids",
            "dev": f"{trial.corpus_directory}/valid.ids",
            "dataset_type": "plain",
            "src": side_config | {"lang": SOURCE_LANG},
            "trg": side_config | {"lang": TARGET_LANG},
        },
        "testing": {"beam_size": 1, "eval_metrics": ["bleu"]},
        "training": {
            "optimizer": "adam",
            "adam_betas": ADAM_BETAS,
            "learning_rate": LEARNING_RATE,
            "learning_rate_min": 0,
            "scheduling": "warmupinversesquareroot",  # a schedule is required
            "learning_rate_warmup": 10,
            "label_smoothing": LABEL_SMOOTHING,
            "normalization": "tokens",
            "batch_type": "token",
            "batch_size": PADDED_BATCH_TOKENS,
            "batch_multiplier": ACCUMULATION_STEPS,
            "updates": trial.total_steps,
            "logging_freq": LOG_INTERVAL,
            "validation_freq": LOG_INTERVAL * trial.total_steps,
        },
        "model": build_model_config(trial.shape),
    }
    (trial.work_directory / "joeynmt.yaml").write_text(json.dumps(config))
    command = [trial.command, "-m", "joeynmt", "train", "joeynmt.yaml", "--skip-test"]
    process_result = run_process(command, trial.work_directory, trial.environment)
    intervals = pairwise([(0.0, 0.0, 0.0), *process_result.parse_matches(r"Step: +(\d+),.*Tokens per Sec: +(\d+)")])
    reports = [
        IntervalReport(step, throughput * (end - start), throughput)
        for (start, _, _), (end, step, throughput) in intervals
    ]
    return Measurement.from_reports(trial, reports, process_result.parse_number(r"Total params: (\d+)"), process_result)


TOOLKIT = Toolkit(
    name="JoeyNMT",
    command="python",
    module="joeynmt",
    shapes=(TransformerShape, RecurrentShape),
    steps={"fp32": (5, 15)},
    time_training=time_training,
)
