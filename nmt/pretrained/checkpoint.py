"""Reads a Hugging Face model's tensors: safetensors or pickles, in one file or sharded. No stored code is executed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from nmt.errors import UserError
from nmt.io.hub import CONFIG_FILE
from nmt.pretrained.legacy_pickle import open_legacy_pickle
from nmt.pretrained.repository import CORRUPT_FILE_HINT, HuggingFaceRepository

SAFETENSORS_FILE, PICKLE_FILE = "model.safetensors", "pytorch_model.bin"


class Checkpoint:
    """The tensors of `repository`. Each can be read once, so that it is freed as soon as it has been converted."""

    def __init__(self, repository: HuggingFaceRepository) -> None:
        self.repository = repository
        self._loaders: dict[str, Callable[[], Tensor]] = {}
        for path in _find_weight_files(repository):
            self._loaders |= _open_weight_file(path)
        self.shape_error_message = (
            f"The tensor shapes of {repository} do not match its {CONFIG_FILE}. Use the files of one model."
        )

    def __contains__(self, name: str) -> bool:
        return name in self._loaders

    def get_unread_names(self) -> list[str]:
        return sorted(self._loaders)

    def pop_tensor(self, name: str) -> Tensor:
        """Return the tensor `name` in fp32. Raise `UserError` if it is missing, quantized or not finite."""
        if name not in self._loaders:
            raise UserError(f"{self.repository} has no tensor {name}. Save the complete encoder-decoder model.")
        tensor = self._loaders.pop(name)()
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise UserError(f"{self.repository}: tensor {name} is {tensor.dtype}. Use the model's unquantized weights.")
        if not (tensor.ndim and tensor.numel()):
            raise UserError(self.shape_error_message)
        tensor = tensor.float()
        if not all(bound.isfinite() for bound in tensor.aminmax()):
            raise UserError(f"{self.repository}: tensor {name} is not finite. Use a checkpoint that has not diverged.")
        return tensor


def _find_weight_files(repository: HuggingFaceRepository) -> list[Path]:
    """Return the files of the first format that `repository` has. Other formats are not downloaded."""
    for name in (SAFETENSORS_FILE, PICKLE_FILE):
        if path := repository.find_file(name):
            return [path]
        if index_path := repository.find_file(f"{name}.index.json"):
            weight_map = repository.read_json(index_path.name).get("weight_map")
            shard_names = sorted(set(map(str, weight_map.values()))) if isinstance(weight_map, dict) else []
            if not shard_names or any(Path(shard_name).name != shard_name for shard_name in shard_names):
                raise UserError(f"{index_path}: weight_map must name files in its directory. {CORRUPT_FILE_HINT}")
            repository.fetch_files(shard_names)
            return [repository.get_file(shard_name) for shard_name in shard_names]
    raise UserError(f"{repository} has neither {SAFETENSORS_FILE} nor {PICKLE_FILE}. Use a model with PyTorch weights.")


def _open_weight_file(path: Path) -> dict[str, Callable[[], Tensor]]:
    """Return a loader for each tensor in `path`. Nothing is memory-mapped: mapped pages would double the RSS."""
    try:
        if path.suffix == ".safetensors":
            file = safetensors.safe_open(path, "pt", backend="pread")
            return {name: partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118
        with path.open("rb") as stream:
            if stream.read(2) != b"PK":  # the signature of a zip archive
                return open_legacy_pickle(path)
        # `weights_only` restricts unpickling to tensors.
        return {name: tensor.detach for name, tensor in torch.load(path, "cpu", weights_only=True).items()}
    except (PermissionError, MemoryError):
        raise
    except Exception:  # A corrupt pickle can raise any exception type.
        raise UserError(f"{path} is corrupt, or contains objects other than tensors. {CORRUPT_FILE_HINT}") from None
