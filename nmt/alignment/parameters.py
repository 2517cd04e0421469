"""The aligner's learned parameters, stored in an optional file of the model directory."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from nmt.alignment.count_table import HashedCountTable
from nmt.alignment.lexicon import Lexicon
from nmt.io.files import hash_file
from nmt.storage.model_directory import WEIGHTS_FILE
from nmt.storage.tensor_file import load_tensors, save_tensors

logger = logging.getLogger(__name__)
ALIGNER_FILE = "aligner.safetensors"
FEATURE_WEIGHTS_TENSOR = "powers"
CORRUPT_FILE_HINT = "Delete it, or regenerate it with nmt-align --learn."


class AlignerParameters(NamedTuple):
    feature_weights: np.ndarray | None = None
    """The weight of each alignment feature. If None, the weights are estimated for each sentence pair."""
    lexicon: Lexicon = Lexicon.create_empty()

    def save(self, model_directory: str | Path) -> None:
        """Write `ALIGNER_FILE` to `model_directory`, with the hash of the model's weights file."""
        model_directory = Path(model_directory).expanduser()
        arrays = {FEATURE_WEIGHTS_TENSOR: self.feature_weights}
        for name, table in self.lexicon._asdict().items():
            arrays |= {f"{name}.keys": table.keys, f"{name}.values": table.values}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        header = {"weights_sha256": hash_file(model_directory / WEIGHTS_FILE)}
        save_tensors(model_directory / ALIGNER_FILE, tensors, header)

    @classmethod
    def load(cls, model_directory: Path) -> "AlignerParameters":
        """Return the parameters in `model_directory`, or the defaults if it has none for its current weights."""
        path = model_directory / ALIGNER_FILE
        if not path.is_file():
            return cls()
        tensors, header = load_tensors(path, CORRUPT_FILE_HINT)
        if header.get("weights_sha256") != hash_file(model_directory / WEIGHTS_FILE):
            logger.warning(
                f"{path} is ignored: it was fitted to other weights than {WEIGHTS_FILE}. {CORRUPT_FILE_HINT}"
            )
            return cls()
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        tables = (HashedCountTable(arrays[f"{name}.keys"], arrays[f"{name}.values"]) for name in Lexicon._fields)
        return cls(arrays[FEATURE_WEIGHTS_TENSOR], Lexicon(*tables))
