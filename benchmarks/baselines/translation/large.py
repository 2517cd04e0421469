"""Training of a base-size Transformer, for only as many steps as it needs to produce realistic output lengths."""

import subprocess
from pathlib import Path

from baselines import nmt_toolkit
from baselines.corpus import SOURCE_LANG, TARGET_LANG, read_lines, write_lines
from baselines.process import BenchmarkError


def train_large_model(corpus_directory: Path, models_directory: Path) -> None:
    """Train the model in `models_directory/large`. An interrupted run resumes."""
    if (models_directory / "large/result.json").exists():
        return
    valid_directory = models_directory / "short-valid"
    valid_directory.mkdir(parents=True, exist_ok=True)
    for lang in (SOURCE_LANG, TARGET_LANG):
        write_lines(valid_directory / f"val.{lang}", read_lines(corpus_directory / "val", lang)[:40])
    overrides = {
        "output": models_directory / "large",
        "data.source_lang": SOURCE_LANG,
        "data.target_lang": TARGET_LANG,
        "data.train": corpus_directory / "train",
        "data.valid": valid_directory / "val",
        "tokenizer.vocab_size": 32_000,
        "training.steps": 120,
        "training.batch_tokens": 384,
        "training.validations": 1,
        "training.average": 0,
    }
    command = [nmt_toolkit.COMMAND, "transformer-base", *(f"{key}={value}" for key, value in overrides.items())]
    if subprocess.run(command).returncode:
        raise BenchmarkError(f"nmt-train did not finish {models_directory / 'large'}. Repeat the command to resume.")
