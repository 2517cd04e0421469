"""Reads lines from files and pipes. If a file contains LF, only LF ends a line, so parallel files stay aligned."""

import codecs
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from io import BufferedIOBase, BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import webencodings

from nmt.errors import UserError
from nmt.io.binary import reject_binary_format
from nmt.io.compression import open_decompressed

MAX_LINE_LENGTH = 1_000_000
BLOCK_SIZE = 256 * 1024

# Invalid bytes decode to a lone surrogate, which valid text never contains, so that errors can report their line.
_INVALID_BYTES_MARKER = "\udcff"
codecs.register_error("nmt-mark-invalid", lambda error: (_INVALID_BYTES_MARKER, cast(UnicodeDecodeError, error).end))


def read_lines(source: Path | BinaryIO, encoding: str = "utf-8", name: str | None = None) -> Iterator[str]:
    """Yield each line of `source`, an optionally compressed file or a stream, without its line ending or read-ahead.

    A byte order mark overrides `encoding`. Error messages refer to `source` as `name`.
    """
    return chain.from_iterable(read_chunks(source, encoding, name))


def read_chunks(source: Path | BinaryIO, encoding: str = "utf-8", name: str | None = None) -> Iterator[list[str]]:
    """Yield the lines of `read_lines` in non-empty chunks, each as soon as its lines are available."""
    name = name or str(source if isinstance(source, Path) else getattr(source, "name", "input"))
    texts, line_count = _decode_blocks(_read_blocks(source, name), encoding), 0
    try:
        for lines in _split_lines(_normalize_line_endings(texts)):
            for index, line in enumerate(lines):
                if error_message := _find_line_error(line):
                    if index:
                        yield lines[:index]
                    raise UserError(f"{name}, line {line_count + index + 1}: {error_message}")
            line_count += len(lines)
            yield lines
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.") from error


def decode_text(data: bytes, encoding: str = "utf-8", name: str = "input") -> str:
    """Decode `data` with the checks of `read_lines`, preserving its line endings and dropping a byte order mark."""
    for _ in read_chunks(BytesIO(data), encoding, name):  # raises on the first invalid line
        pass
    return "".join(_decode_blocks(iter([data]), encoding))


def join_wrapped_lines(text: str) -> str:
    """Replace each line break in `text`, and adjacent whitespace, by one space. Multi-line text is also stripped."""
    if "\n" not in text and "\r" not in text:
        return text
    return " ".join(filter(None, map(str.strip, text.replace("\r", "\n").split("\n"))))


def normalize_whitespace(text: str) -> str:
    """Return `text` in Unicode NFC, stripped, and with each run of whitespace collapsed to one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def check_and_trim_line_counts(lines_by_file: Mapping[Any, list[Any]]) -> None:
    """Truncate the lists in `lines_by_file` to the shortest, or raise `UserError` if that drops a non-blank line.

    A line is a string, or a tuple of parsed fields.
    """
    shortest_file = min(lines_by_file, key=lambda name: len(lines_by_file[name]))
    line_count = len(lines_by_file[shortest_file])
    for name, lines in lines_by_file.items():
        if not all(is_blank(line) if isinstance(line, str) else not any(line) for line in lines[line_count:]):
            raise UserError(
                f"Line counts differ: {len(lines):,} in {name}, {line_count:,} in {shortest_file}. "
                "Each file must have one line per sentence, terminated by a line feed."
            )
    for lines in lines_by_file.values():
        del lines[line_count:]


def is_blank(text: str) -> bool:
    """Return whether `text` contains only whitespace, zero-width and control characters."""
    if text[:1].isalnum():  # fast path for most lines, five times faster
        return False
    return all(char.isspace() or unicodedata.category(char) in ("Cc", "Cf") for char in text)


def check_encoding(label: str) -> str:
    """Return `label`, or raise `UserError` if it is not a WHATWG encoding label."""
    if webencodings.lookup(label) is None:
        raise UserError(
            f"There is no encoding '{label}'. Use a WHATWG label such as utf-8, windows-1252, gb18030 or shift_jis."
        )
    return label


def _read_blocks(source: Path | BinaryIO, name: str) -> Iterator[bytes]:
    with open_decompressed(source) if isinstance(source, Path) else nullcontext(source) as stream:
        blocks = iter(partial(cast(BufferedIOBase, stream).read1, BLOCK_SIZE), b"")
        if first_block := next(blocks, b""):
            reject_binary_format(first_block, name)
            yield first_block
            yield from blocks


def _decode_blocks(blocks: Iterator[bytes], encoding: str) -> Iterator[str]:
    decoder = webencodings.IncrementalDecoder(check_encoding(encoding), errors="nmt-mark-invalid")
    for block in blocks:
        # The decoder buffers three bytes to detect a BOM, which would delay a shorter first line.
        is_short_first_line = decoder.encoding is None and len(block) < 3 and block.endswith(b"\n")
        yield decoder.decode(block, final=is_short_first_line)
    yield decoder.decode(b"", final=True)


def _normalize_line_endings(texts: Iterator[str]) -> Iterator[str]:
    """Convert CR to LF in `texts` if no LF occurs within `MAX_LINE_LENGTH` characters (classic Mac OS line endings)."""
    prefix = ""
    for text in texts:
        prefix += text
        if "\n" in text or len(prefix) > MAX_LINE_LENGTH + len("\r"):
            break
    has_line_feeds = "\n" in prefix
    for text in chain([prefix], texts):
        yield text if has_line_feeds else text.replace("\r", "\n")


def _split_lines(texts: Iterator[str]) -> Iterator[list[str]]:
    """Yield the lines that each of `texts` completes. Stop once an incomplete line exceeds `MAX_LINE_LENGTH`."""
    incomplete_line = ""
    for text in texts:
        *lines, incomplete_line = (incomplete_line + text).split("\n")
        if lines:
            yield [line.removesuffix("\r") for line in lines]
        if len(incomplete_line) > MAX_LINE_LENGTH + len("\r"):
            break
    if incomplete_line:
        yield [incomplete_line.removesuffix("\r")]


def _find_line_error(line: str) -> str | None:
    if "\0" in line:
        return "NUL byte: the input is binary data, or UTF-16 without a byte order mark. Save it as UTF-8."
    if _INVALID_BYTES_MARKER in line:
        return "byte sequence is not valid in the expected encoding. Save the file as UTF-8, or specify its encoding."
    if len(line) > MAX_LINE_LENGTH:
        return f"the line has more than the maximum of {MAX_LINE_LENGTH:,} characters. Split it into shorter lines."
    return None
