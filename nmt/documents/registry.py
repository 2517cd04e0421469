"""The supported document formats, by name and by file extension."""

from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from nmt.documents.base import DocumentFormat
from nmt.documents.markdown import MarkdownFormat
from nmt.documents.xliff import XliffFormat
from nmt.errors import UserError
from nmt.formats.identification import identify_extension
from nmt.io.compression import open_decompressed

MAX_DOCUMENT_BYTES = 200_000_000

_FORMATS: list[DocumentFormat] = [MarkdownFormat(), XliffFormat()]
DOCUMENT_FORMATS = {document_format.name: document_format for document_format in _FORMATS}


def find_document_format(description: str) -> DocumentFormat | None:
    """Return the format for `description`, a result of `nmt.formats.identification`, or None if it has no parser."""
    return next((entry for entry in DOCUMENT_FORMATS.values() if entry.description == description), None)


def get_document_format(name_or_extension: str) -> DocumentFormat:
    """Return the format for `name_or_extension`, such as `xliff` or `.xlf`, or raise `UserError`."""
    key = name_or_extension.lower()
    if document_format := DOCUMENT_FORMATS.get(key) or find_document_format(identify_extension(key)):
        return document_format
    raise UserError(f"format must be one of {', '.join(DOCUMENT_FORMATS)}, but is {name_or_extension!r:.80}.")


def read_document_bytes(source: Path | BinaryIO, name: str | None = None) -> bytes:
    """Read the file (decompressed) or buffered stream `source`, or raise `UserError` above `MAX_DOCUMENT_BYTES`."""
    with open_decompressed(source) if isinstance(source, Path) else nullcontext(source) as stream:
        data = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise UserError(
            f"{name or source} exceeds the maximum document size of {MAX_DOCUMENT_BYTES:,} bytes. "
            "Split it into smaller files."
        )
    return data
