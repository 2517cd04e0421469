"""Overwrite checks for a conversion's output directory. Only an earlier conversion to the same format is replaced."""

import filecmp
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from nmt.config.generated import CHECKPOINT_FILE
from nmt.errors import UserError
from nmt.io.hub import CONFIG_FILE
from nmt.pretrained.families import FAMILIES
from nmt.storage.model_card import MODEL_CARD_FILE, read_model_card
from nmt.storage.model_directory import WEIGHTS_FILE
from nmt.storage.tensor_file import read_stored_header

_CTRANSLATE2_WEIGHTS = "model.bin"
_HINT = "Name another output directory."


def check_output_directory(output_directory: Path, model_directory: Path, to: str) -> None:
    """Raise `UserError` if `output_directory` contains the input model, another model or a training run."""
    if not output_directory.exists():
        return
    if not output_directory.is_dir():
        raise UserError(f"{output_directory} is a file, not a directory. {_HINT}")
    if model_directory.exists() and output_directory.samefile(model_directory):
        if to != "ctranslate2":  # CTranslate2's file names do not collide with the input's.
            raise UserError(f"The conversion would replace the weights of its input, {output_directory}. {_HINT}")
    elif (output_directory / CHECKPOINT_FILE).exists():
        raise UserError(f"{output_directory} contains a training run. {_HINT}")
    elif (output_directory / WEIGHTS_FILE).exists() and not _is_earlier_conversion(output_directory, to):
        raise UserError(
            f"{output_directory} contains a model that is not an earlier conversion with --to {to}. {_HINT}"
        )


def select_changed_files(files: list[Path], output_directory: Path, model_card: str | None) -> list[str]:
    """Return the names of the staged `files`, and of `model_card`, that differ from those in `output_directory`."""
    names = [
        file.name
        for file in files
        if not ((output_directory / file.name).is_file() and filecmp.cmp(file, output_directory / file.name, False))
    ]
    return names + [MODEL_CARD_FILE] * (read_model_card(output_directory) not in (None, model_card))


def check_replaceable(output_directory: Path, names: list[str], to: str, overwrite: bool) -> None:
    """Raise `UserError` unless each of `names` is absent from `output_directory` or may be replaced."""
    if symlink_names := [name for name in names if (output_directory / name).is_symlink()]:
        raise UserError(
            f"{output_directory / symlink_names[0]} is a symbolic link, and writing would replace its target. {_HINT}"
        )
    if not (existing_names := ", ".join(name for name in names if (output_directory / name).exists())):
        return
    if not _is_earlier_conversion(output_directory, to):
        raise UserError(
            f"{output_directory} already has {existing_names}, not from an earlier conversion with --to {to}. {_HINT}"
        )
    if not overwrite:
        raise UserError(
            f"{output_directory} already has {existing_names}. Name another output directory, or add --overwrite."
        )


def _is_earlier_conversion(output_directory: Path, to: str) -> bool:
    if to == "nmt":
        with suppress(SafetensorError, OSError, KeyError, TypeError, ValueError):
            # Training always stores a validation result.
            return not read_stored_header(output_directory / WEIGHTS_FILE)["validation"]
        return False
    config = _read_config(output_directory)
    if to == "ctranslate2":
        return (output_directory / _CTRANSLATE2_WEIGHTS).is_file() and "decoder_start_token" in config
    # `save_pretrained` adds `transformers_version`.
    return str(config.get("model_type")) in FAMILIES and "transformers_version" not in config


def _read_config(output_directory: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(config := json.loads((output_directory / CONFIG_FILE).read_bytes()), dict):
            return config
    return {}
