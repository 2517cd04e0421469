"""Identifies binary file formats, so that an attempt to read one as text raises an error that names the format."""

import re
from pathlib import Path

from nmt.errors import UserError
from nmt.io.compression import get_uncompressed_extension

SIGNATURE_SIZE = 4096

_FORMATS: dict[str, tuple[str, bytes | None]] = {  # description: extensions, and a regex for the first bytes
    "a Word document (DOCX)": ("docx docm dotx", rb"PK\x03\x04.*word/"),
    "an Excel workbook (XLSX)": ("xlsx xlsm xlsb xltx", rb"PK\x03\x04.*xl/"),
    "a PowerPoint presentation (PPTX)": ("pptx pptm ppsx potx", rb"PK\x03\x04.*ppt/"),
    "an OpenDocument file": ("odt ods odp odg ott", rb"PK\x03\x04.*application/vnd\.oasis\.opendocument"),
    "an EPUB book": ("epub", rb"PK\x03\x04.*application/epub"),
    "an Apple iWork document": ("pages numbers", None),
    "an InDesign document": ("idml indd", None),
    "a Trados package": ("sdlppx sdlrpx", None),
    "a NumPy file": ("npz npy", rb"\x93NUMPY|PK\x03\x04.{0,300}\.npy"),
    "a ZIP archive": ("", rb"PK\x03\x04|PK\x05\x06"),
    "a Microsoft Office file (DOC, XLS or PPT)": ("doc xls ppt", rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"),
    "a PDF document": ("pdf", rb"%PDF-\d\.\d\s*[\r\n%]"),
    "gzip-compressed data": ("", rb"\x1f\x8b\x08"),
    "bzip2-compressed data": ("", rb"BZh[1-9]1AY&SY"),
    "xz-compressed data": ("", rb"\xfd7zXZ\0"),
    "Zstandard-compressed data": ("", rb"\x28\xb5\x2f\xfd"),
    "LZ4-compressed data": ("lz4", rb"\x04\x22\x4d\x18"),
    "LZMA-compressed data": ("lzma lz", rb"\x5d\0\0\x80\0|LZIP\x01"),
    "a 7-Zip archive": ("7z", rb"7z\xbc\xaf\x27\x1c"),
    "a RAR archive": ("rar", rb"Rar!\x1a\x07"),
    "a tar archive": ("tar tgz txz tbz2", rb".{257}ustar(?:\0|  \0)"),
    "a PNG image": ("png", rb"\x89PNG\r\n"),
    "a JPEG image": ("jpg jpeg", rb"\xff\xd8\xff"),
    "a GIF image": ("gif", rb"GIF8[79]a.{0,7}\0"),
    "a TIFF image": ("tif tiff", rb"II\*\0|MM\0\*"),
    "an audio, video or image file": ("mp3 mp4 m4a wav webp mkv bmp", rb"ID3[\x02-\x04]\0|\0\0\0.ftyp|RIFF.{4}WAVE"),
    "a Parquet file": ("parquet", rb"PAR1\x15"),
    "an Arrow file": ("arrow feather", rb"ARROW1\0"),
    "an SQLite database": ("sqlite sdltm", rb"SQLite format 3\0"),
    "a compiled gettext catalog (MO)": ("mo", rb"\xde\x12\x04\x95|\x95\x04\x12\xde"),
    "a binary property list": ("", rb"bplist00[\x80-\xff]"),
    "a safetensors file": ("safetensors", rb".{4}\0{4}\{\""),
}
BINARY_FORMATS = frozenset(_FORMATS)
BINARY_FORMAT_BY_EXTENSION = {
    f".{extension}": description
    for description, (extensions, _) in _FORMATS.items()
    for extension in extensions.split()
}


def identify_binary_format(prefix: bytes, extension: str = "") -> str | None:
    """Return the description of the binary format whose signature starts `prefix`, or None.

    `extension` only selects among the formats that are ZIP archives.
    """
    if prefix.startswith(b"PK\x03\x04") and extension in BINARY_FORMAT_BY_EXTENSION:
        return BINARY_FORMAT_BY_EXTENSION[extension]
    for description, (_, signature) in _FORMATS.items():
        if signature and re.match(signature, prefix[:SIGNATURE_SIZE], re.DOTALL):
            return description
    return None


def reject_binary_format(prefix: bytes, name: str) -> None:
    """Raise `UserError` if `prefix`, the first bytes of the input `name`, has a binary format's signature."""
    if description := identify_binary_format(prefix, get_uncompressed_extension(Path(name))):
        raise UserError(f"{name} is {description}, not text. {get_conversion_hint(description)}")


def get_conversion_hint(description: str) -> str:
    """Return instructions for converting the binary format `description` to text."""
    if description.endswith(("compressed data", "archive")):
        return "Decompress it first."
    return "Export its content as plain text, or as CSV if it is a table."
