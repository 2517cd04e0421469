"""Serialization of a tokenizer that consists of several files, so that it is stored and hashed like any other."""

import io
import zipfile
from collections.abc import Mapping


def pack_archive(files: Mapping[str, str | bytes]) -> bytes:
    """Return a zip archive of `files`, which maps names to contents. Equal `files` give equal bytes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, contents in files.items():
            archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED)  # ZipInfo has a fixed timestamp
    return buffer.getvalue()


def open_archive(model: bytes) -> zipfile.ZipFile:
    """Open `model`, a result of `pack_archive`, for reading."""
    return zipfile.ZipFile(io.BytesIO(model))
