"""Safetensors files with a JSON header, a format version and a checksum. Loading one executes no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from nmt.errors import UserError
from nmt.io.files import open_atomic
from nmt.storage.migrations import FORMAT_VERSION, SUPPORTED_VERSIONS, Header, get_checksum_prefix, migrate_header

_DTYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint64: "U64",
    torch.uint32: "U32",
    torch.uint16: "U16",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def save_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write `tensors` and the JSON-serializable `header` to `path` atomically, in the current format."""
    cpu_tensors = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    header_json = json.dumps(header)
    checksum = _compute_checksum(cpu_tensors, header_json, FORMAT_VERSION)
    write_safetensors(
        path, cpu_tensors, {"format_version": str(FORMAT_VERSION), "header": header_json, "sha256": checksum}
    )


def write_safetensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
    """Write the CPU `tensors` to `path` atomically. Unlike safetensors' writer, this accepts views, and copies none."""
    # Descending element sizes keep every tensor aligned.
    sorted_tensors = sorted(tensors.items(), key=lambda item: (-item[1].element_size(), item[0]))
    index: dict[str, Any] = {"__metadata__": dict(metadata)}
    offset = 0
    for name, tensor in sorted_tensors:
        offsets = [offset, offset := offset + tensor.nbytes]
        index[name] = {"dtype": _DTYPE_NAMES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": offsets}
    index_json = json.dumps(index, separators=(",", ":")).encode()
    index_json += b" " * (-len(index_json) % 8)
    with open_atomic(path) as stream:
        stream.write(len(index_json).to_bytes(8, "little") + index_json)
        stream.writelines(_get_bytes(tensor) for _, tensor in sorted_tensors)


def _get_bytes(tensor: Tensor) -> memoryview:
    # The view resets the stride of a tensor with at most one element, which `contiguous` leaves unchanged.
    return tensor.contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data


def load_tensors(path: Path, hint: str) -> tuple[dict[str, Tensor], Header]:
    """Return the verified tensors and the migrated header of `path`. `hint` ends the error for a corrupt file."""
    try:
        # No memory map: it would double the RSS, and Windows cannot replace a mapped file.
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            metadata = file.metadata() or {}
            # The clone has torch's alignment, on which the rounding of a matmul may depend.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is corrupt ({error}). {hint}") from None
    version = _verify_metadata(path, tensors, metadata, hint)
    return tensors, migrate_header(json.loads(metadata["header"]), path.name, version)


def read_stored_checksum(path: Path) -> str:
    """Return the checksum that is recorded in `path`, without verifying it."""
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()["sha256"]


def read_stored_header(path: Path) -> Header:
    """Return the migrated header of `path` without reading its tensors, and therefore without verifying it."""
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    return migrate_header(json.loads(metadata["header"]), path.name, int(metadata["format_version"]))


def _verify_metadata(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str], hint: str) -> int:
    """Return the format version in `metadata`. Raise `UserError` if it is unsupported or the checksum differs."""
    if not metadata.keys() & {"format_version", "sha256"}:
        raise UserError(f"{path} was not written by nmt: its metadata has no format_version. {hint}")

    def matches_checksum(version: int) -> bool:
        return metadata.get("sha256") == _compute_checksum(tensors, metadata.get("header", ""), version)

    version_text = metadata.get("format_version", "")
    stored_version = int(version_text) if version_text.isdecimal() else 0
    if stored_version in SUPPORTED_VERSIONS and matches_checksum(stored_version):
        return stored_version
    # If the checksum matches under a supported version, the version field itself is corrupt.
    if stored_version > FORMAT_VERSION and not any(map(matches_checksum, SUPPORTED_VERSIONS)):
        raise UserError(
            f"{path} has format version {stored_version}, but this release supports versions up to {FORMAT_VERSION}. "
            "Upgrade nmt."
        )
    raise UserError(f"{path} is corrupt (its checksum does not match). {hint}")


def _compute_checksum(tensors: Mapping[str, Tensor], header_json: str, version: int) -> str:
    digest = hashlib.sha256(get_checksum_prefix(header_json, version).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(_get_bytes(tensor))
    return digest.hexdigest()
