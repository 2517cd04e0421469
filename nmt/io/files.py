"""Atomic file writes, file hashes and the paths of bundled package data."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from nmt.errors import UserError


@contextmanager
def open_atomic(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds. With `private`, its mode is 0o600."""
    if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
        with path.open("wb") as stream:
            yield stream
        return
    destination = path.resolve()  # replace the target of a symlink, not the symlink
    temporary_path = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary_path, "wb", opener=partial(os.open, mode=0o600 if private else 0o666)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if destination.exists() and not private:
            shutil.copymode(destination, temporary_path)
        temporary_path.replace(destination)
        _fsync_directory(destination.parent)
    except BrokenPipeError:  # from another stream that the block writes to; a regular file never raises it
        raise
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Any existing file is unchanged.") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def _fsync_directory(directory: Path) -> None:
    """Flush `directory` to make a rename in it durable, if the platform supports that."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with open_atomic(path) as stream:
        stream.write(text.encode())


def hash_file(path: Path) -> str:
    """Return the SHA-256 hex digest of the file `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_bundled_path(name: str) -> Path:
    """Return the directory `name` (`configs` or `data`): inside the package in a wheel, next to it in a checkout."""
    package_directory = Path(__file__).parents[1]
    bundled_directory = package_directory / "bundled"
    return (bundled_directory if bundled_directory.is_dir() else package_directory.parent) / name
