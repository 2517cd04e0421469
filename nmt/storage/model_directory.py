"""Saving and loading a model directory: the weights, the tokenizer and the optional inference profile."""

import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nmt.backends import Shortlist
from nmt.backends.optimizations import InferenceProfile
from nmt.config import parse_config
from nmt.config.generated import TOKENIZER_FILE
from nmt.config.paths import redact_paths, restore_paths
from nmt.errors import UserError
from nmt.io.hub import format_hub_hint
from nmt.models import Seq2Seq
from nmt.storage.metadata import ModelMetadata
from nmt.storage.tensor_file import load_tensors, read_stored_checksum, save_tensors
from nmt.tokenization import Tokenizer, read_tokenizer

WEIGHTS_FILE = "model.safetensors"
INFERENCE_PROFILE_FILE = "shortcuts.safetensors"
CORRUPT_MODEL_HINT = "Copy the model directory again."


class SavedModel(NamedTuple):
    model: Seq2Seq
    tokenizer: Tokenizer
    metadata: ModelMetadata
    validation: dict[str, Any]  # the metrics record of the validation that selected these weights


def save_weights(
    model_directory: Path, model: Seq2Seq, tokenizer: Tokenizer, metadata: ModelMetadata, validation: Mapping[str, Any]
) -> None:
    """Write the weights of `model`, `metadata` and the `validation` record to `model_directory`.

    Everything that changes during training is in this one file, so the directory is always consistent.
    """
    header = {
        "info": redact_paths(metadata.model_dump(mode="json")),
        "tokenizer_sha256": hash_tokenizer(tokenizer.model),
        "validation": validation,
    }
    save_tensors(model_directory / WEIGHTS_FILE, model.state_dict(), header)


def load_model(model_directory: Path) -> SavedModel:
    """Load the model in `model_directory` on the CPU, in evaluation mode."""
    if not (model_directory / WEIGHTS_FILE).is_file():
        if (model_directory / TOKENIZER_FILE).is_file():
            raise UserError(f"{model_directory} has no {WEIGHTS_FILE} yet. Train until the first validation.")
        reason = f"has no {WEIGHTS_FILE}" if model_directory.is_dir() else "is not a directory"
        raise UserError(
            f"{model_directory} {reason}. Specify the output directory of a training run. "
            + format_hub_hint(str(model_directory), "model")
        )
    weights, header = load_tensors(model_directory / WEIGHTS_FILE, CORRUPT_MODEL_HINT)
    tokenizer = load_tokenizer(model_directory, header["tokenizer_sha256"])
    try:
        metadata = parse_config(ModelMetadata, restore_paths(header["info"], model_directory))
    except UserError as error:
        raise UserError(
            f"{model_directory}: {error}\nIf the model was trained with a plugin, pass that file with --plugin."
        ) from None
    model = Seq2Seq.build_uninitialized(metadata.model, len(tokenizer), tokenizer.special_ids)
    if _get_shapes(weights) != _get_shapes(model.state_dict()):
        raise UserError(
            f"The weights in {model_directory} do not fit the model: tensor names or shapes differ. "
            "Pass the plugins that it was trained with."
        )
    model.load_state_dict(weights, assign=True)
    return SavedModel(model.eval(), tokenizer, metadata, header["validation"])


def save_inference_profile(model_directory: Path, profile: InferenceProfile) -> None:
    """Write `profile` to `model_directory`, with the checksum of the weights that it was validated on."""
    tables = profile.shortlist._asdict() if profile.shortlist else {}
    header = {
        "weights_sha256": read_stored_checksum(model_directory / WEIGHTS_FILE),
        "mode": profile.mode,
        "trials": profile.trials,
    }
    save_tensors(
        model_directory / INFERENCE_PROFILE_FILE,
        {name: torch.from_numpy(table) for name, table in tables.items()},
        header,
    )


def load_inference_profile(model_directory: Path) -> InferenceProfile:
    """Return the profile in `model_directory`, or the default if none was validated on the current weights."""
    if not (model_directory / INFERENCE_PROFILE_FILE).exists():
        return InferenceProfile()
    tables, header = load_tensors(
        model_directory / INFERENCE_PROFILE_FILE, f"{CORRUPT_MODEL_HINT} Without this file, the mode is `exact`."
    )
    if header["weights_sha256"] != read_stored_checksum(model_directory / WEIGHTS_FILE):
        return InferenceProfile()
    shortlist = Shortlist(**{name: table.numpy() for name, table in tables.items()}) if tables else None
    return InferenceProfile(header["mode"], shortlist, tuple(header["trials"]))


def _get_shapes(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def load_tokenizer(model_directory: Path, expected_hash: str) -> Tokenizer:
    """Load the tokenizer in `model_directory`. Raise `UserError` unless its SHA-256 is `expected_hash`."""
    path = model_directory / TOKENIZER_FILE
    if not path.is_file() or hash_tokenizer(path.read_bytes()) != expected_hash:
        raise UserError(
            f"{path} is missing, or is not the tokenizer that the model was trained with. {CORRUPT_MODEL_HINT}"
        )
    return read_tokenizer(path.read_bytes())


def is_imported_model(model_directory: Path) -> bool:
    """Return whether the model in `model_directory`, or its base model, was imported from another toolkit."""
    return zipfile.is_zipfile(model_directory / TOKENIZER_FILE)


def hash_tokenizer(model: bytes) -> str:
    return hashlib.sha256(model).hexdigest()
