"""The training adapter for Eole 0.6.4."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from baselines.corpus import SOURCE_LANG, TARGET_LANG, VOCABULARY, read_lines, write_lines
from baselines.process import ProcessResult, run_process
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

PADDED_BATCH_TOKENS = 2300  # Eole's batch_size includes padding; the report shows the unpadded size
STEP_LOG_PATTERN = r"Step +(\d+)/.*bsz: *\d+/ *(\d+)/.*?/ *(\d+) tok/s"  # step, target tokens per step and per second
TRAINING_CONFIG = {
    "model_path": "model",
    "num_workers": 0,  # data workers would compete with training for cores
    "use_amp": False,  # pure bf16 is faster than autocast
    "log_attention_entropy": False,
    "batch_type": "tokens",
    "normalization": "tokens",
    "optim": "adam",
    "adam_beta1": ADAM_BETAS[0],
    "adam_beta2": ADAM_BETAS[1],
    "max_grad_norm": 0,
    "label_smoothing": LABEL_SMOOTHING,
    "param_init_method": "xavier_uniform",
}


def build_model_config(shape: Shape) -> dict[str, Any]:
    shared_config = {"hidden_size": shape.dim, "share_embeddings": True, "share_decoder_embeddings": True}
    if isinstance(shape, TransformerShape):
        return shared_config | {
            "architecture": "transformer",
            "heads": shape.heads,
            "transformer_ff": shape.feed_forward_dim,
            "embeddings": {"word_vec_size": shape.dim, "position_encoding_type": "SinusoidalInterleaved"},
            "encoder": {"layers": shape.encoder_layers},
            "decoder": {"layers": shape.decoder_layers},
        }
    return shared_config | {
        "architecture": "custom",  # "rnn" silently makes the encoder unidirectional
        "layers": 1,
        "input_feed": 1,
        "embeddings": {"word_vec_size": shape.dim, "position_encoding_type": None},
        "encoder": {"encoder_type": "brnn", "rnn_type": "LSTM"},
        "decoder": {"decoder_type": "rnn", "rnn_type": "LSTM", "global_attention": "general"},
    }


def run_training(
    command: str,
    work_directory: Path,
    vocabulary_tokens: list[str],
    config: dict[str, Any],
    environment: Mapping[str, str],
) -> ProcessResult:
    write_lines(work_directory / "vocab.txt", vocabulary_tokens)
    vocabulary_config = {"src_vocab": "vocab.txt", "share_vocab": True, "src_vocab_size": len(vocabulary_tokens) + 4}
    (work_directory / "eole.yaml").write_text(json.dumps({"seed": 1} | vocabulary_config | config))
    return run_process([command, "train", "-config", "eole.yaml"], work_directory, environment)


def translate_file(command: str, work_directory: Path, source_path: Path, search: Mapping[str, float]) -> list[str]:
    """Translate `source_path` with the last checkpoint in `work_directory`, using the `search` options."""
    output_name = f"{source_path.stem}.translations"
    config = {"model_path": TRAINING_CONFIG["model_path"], "src": str(source_path), "output": output_name, **search}
    config |= {"max_length_ratio": 3, "batch_type": "tokens", "batch_size": 1024, "compute_dtype": "fp32"}
    (work_directory / "predict.yaml").write_text(json.dumps(config))
    run_process([command, "predict", "-config", "predict.yaml"], work_directory)
    return read_lines(work_directory / source_path.stem, "translations")


def time_training(trial: Trial) -> Measurement:
    ids_prefix = trial.corpus_directory / "train.ids"
    config = {
        "report_every": LOG_INTERVAL,
        "data": {"corpus": {"path_src": f"{ids_prefix}.{SOURCE_LANG}", "path_tgt": f"{ids_prefix}.{TARGET_LANG}"}},
        "model": build_model_config(trial.shape),
        "training": TRAINING_CONFIG
        | {
            "train_steps": trial.total_steps,
            "compute_dtype": trial.precision,
            "torch_compile": trial.compile,
            "keep_checkpoint": 0,  # Eole cannot save a compiled model with tied embeddings
            "bucket_size": len(read_lines(ids_prefix, SOURCE_LANG)),
            "batch_size": PADDED_BATCH_TOKENS,
            "learning_rate": LEARNING_RATE,
            "dropout": [DROPOUT],
            "attention_dropout": [DROPOUT],
        },
    }
    process_result = run_training(trial.command, trial.work_directory, VOCABULARY, config, trial.environment)
    reports = [
        IntervalReport(step, step_tokens * LOG_INTERVAL, throughput)
        for _, step, step_tokens, throughput in process_result.parse_matches(STEP_LOG_PATTERN)
    ]
    return Measurement.from_reports(
        trial, reports, process_result.parse_number(r"number of parameters: (\d+)"), process_result
    )


TOOLKIT = Toolkit(
    name="Eole",
    command="eole",
    shapes=(TransformerShape, RecurrentShape),
    steps={"bf16": (30, 30), "fp32": (5, 20)},  # bf16 compiles kernels for each new batch shape
    time_training=time_training,
)
