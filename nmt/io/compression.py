"""Reads and writes compressed files with the standard library. The file extension selects the codec."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from nmt.errors import UserError
from nmt.io.files import open_atomic


def _get_single_member(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        members = [info for info in archive.infolist() if not (info.is_dir() or info.filename.startswith("__MACOSX/"))]
    if len(members) != 1:
        raise UserError(
            f"{path} must contain one file, but contains {len(members)} files. Extract it, and pass the files to read."
        )
    return members[0].filename


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:  # an open member stays readable after the archive is closed
        try:
            return archive.open(_get_single_member(path))
        except RuntimeError as error:
            raise UserError(
                f"{path} is encrypted or uses an unsupported compression method. Extract it first."
            ) from error


@contextmanager
def _open_zstandard(file: Path | BinaryIO, mode: Any = "rb") -> Iterator[Any]:
    from compression import zstd

    try:
        with zstd.ZstdFile(file, mode) as stream:
            yield stream
    except zstd.ZstdError as error:
        raise OSError(str(error)) from error


@contextmanager
def _create_zip(file: BinaryIO, member_name: str) -> Iterator[Any]:
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open(member_name, "w", force_zip64=True) as stream,  # the size is not known in advance
    ):
        yield stream


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
    ".zip": _open_zip,
}
_COMPRESSORS: dict[str, Callable[[BinaryIO, str], Any]] = {
    ".gz": lambda file, _: gzip.GzipFile("", "wb", fileobj=file),
    ".bz2": lambda file, _: bz2.open(file, "wb"),  # noqa: SIM115
    ".xz": lambda file, _: lzma.open(file, "wb"),  # noqa: SIM115
    ".zst": lambda file, _: _open_zstandard(file, "wb"),
    ".zip": _create_zip,
}
"""Maps an extension to a function `(output_file, uncompressed_name)` that opens a compressing stream."""


@contextmanager
def open_decompressed(path: Path) -> Iterator[io.BufferedIOBase]:
    """Yield the decompressed stream of `path`. Errors in opening or reading it are raised as `UserError`."""
    opener = DECOMPRESSORS.get(path.suffix.lower())
    with _wrap_read_errors(path), opener(path) if opener else path.open("rb") as stream:
        yield stream


@contextmanager
def open_compressed_output(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream that replaces `path` on success, compressed if the extension of `path` is in `DECOMPRESSORS`."""
    compressor = _COMPRESSORS.get(path.suffix.lower())
    with open_atomic(path) as file, compressor(file, path.stem) if compressor else nullcontext(file) as stream:
        yield stream


def get_uncompressed_extension(path: Path) -> str:
    """Return the lowercase extension of `path` that precedes any compression extension, without opening the file."""
    return (Path(path.stem) if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


def get_file_extension(path: Path) -> str:
    """Return the lowercase extension of the decompressed file or zip member: `.tmx` for `memory.TMX.gz`."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with _wrap_read_errors(path):
            return Path(_get_single_member(path)).suffix.lower()
    return get_uncompressed_extension(path)


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if reason := getattr(error, "strerror", None):
            raise UserError(f"Cannot read {path}: {reason}.") from error
        raise UserError(f"{path} is truncated, corrupt or not a {path.suffix} file ({error}).") from error
