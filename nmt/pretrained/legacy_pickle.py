"""Reads the non-zip format that `torch.save` wrote before PyTorch 1.6, which `torch.load` opens only unsafely.

The file has five pickles: a magic number, a version, system information, the state dict, and a list of storage keys.
Each key's storage follows, as a 64-bit element count and the raw elements.
"""

import pickle
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _Storage(NamedTuple):
    dtype: torch.dtype
    key: str
    element_count: int


class _TensorRecord(NamedTuple):
    storage: _Storage
    storage_offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    """Unpickles a tensor as a `_TensorRecord`, and rejects every global that a state dict does not need."""

    def __init__(self, file: IO[bytes], storages: dict[str, _Storage]) -> None:
        super().__init__(file, encoding="utf-8")
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda storage, offset, size, stride, *_: _TensorRecord(storage, offset, size, stride)
            case "torch._utils", "_rebuild_parameter":
                return lambda record, *_: record
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed.")

    def persistent_load(self, pid: Any) -> _Storage:
        _, dtype, key, _, element_count, view = pid
        if view is not None:
            raise pickle.UnpicklingError("Storage views are not supported.")
        return self._storages.setdefault(key, _Storage(dtype, key, element_count))


def open_legacy_pickle(path: Path) -> dict[str, Callable[[], Tensor]]:
    """Return a loader for each tensor of the state dict in `path`. A corrupt file may raise any exception."""
    storages: dict[str, _Storage] = {}
    file_offsets = {}
    with path.open("rb") as file:
        magic_number, _, system, records, keys = (_RestrictedUnpickler(file, storages).load() for _ in range(5))
        if magic_number != _MAGIC_NUMBER or not system["little_endian"]:
            raise ValueError("The file is not a little-endian PyTorch checkpoint.")
        for key in keys:
            dtype, _, element_count = storages[key]
            if int.from_bytes(file.read(8), "little") != element_count:
                raise ValueError(f"Storage {key} has an unexpected size.")
            file_offsets[key] = file.tell()
            if file.seek(element_count * dtype.itemsize, 1) > path.stat().st_size:
                raise ValueError(f"Storage {key} is truncated.")
    return {
        name: partial(_read_tensor, path, file_offsets[record.storage.key], record) for name, record in records.items()
    }


def _read_tensor(path: Path, file_offset: int, record: _TensorRecord) -> Tensor:
    elements = torch.empty(record.storage.element_count, dtype=record.storage.dtype)
    with path.open("rb") as file:
        file.seek(file_offset)
        file.readinto(elements.view(torch.uint8).numpy().data)
    tensor = elements.as_strided(record.size, record.stride, record.storage_offset)
    return tensor if tensor.numel() == len(elements) else tensor.clone()  # a view would keep the whole storage alive
