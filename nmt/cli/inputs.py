"""Input of `nmt-translate`: format detection and chunked reading of a file, pipe or terminal."""

import io
import select
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from nmt.documents import read_document_bytes
from nmt.errors import UserError
from nmt.formats.identification import SAMPLE_SIZE, TEXT, XML, identify_bytes, identify_file, identify_text
from nmt.io.compression import get_file_extension, open_decompressed
from nmt.text import read_chunks

_RECHECKED_LINE_COUNT = 30
_READ_AHEAD_SIZE = 1024 * 1024  # bytes
_REFILL_TIMEOUT = 0.01  # seconds for the writer of a drained pipe to be scheduled and refill it


class TranslationInput:
    """Reads `path`, or standard input if that is None. A pipe is opened once, and closed with `exit_stack`."""

    def __init__(self, path: Path | None, encoding: str, exit_stack: ExitStack) -> None:
        self.name = str(path or "standard input")
        self.is_terminal = path is None and sys.stdin.isatty()
        # A missing path is treated as a regular file, so that opening it reports the error.
        self.file = path if path and (path.is_file() or not path.exists()) else None
        self.extension = get_file_extension(path) if path else ""
        self._path, self._encoding, self._exit_stack = path, encoding, exit_stack
        self._sample = b""

    @cached_property
    def format(self) -> str:
        """The detected format. For a pipe, detection blocks until the first line arrives (longer for XML)."""
        if self.file:
            return identify_file(self.file, self._encoding)
        if self.is_terminal:
            return TEXT
        while len(self._sample) < SAMPLE_SIZE and (block := self._stream.read1(SAMPLE_SIZE)):
            self._sample += block
            if b"\n" in self._sample and identify_bytes(self._sample, self.extension, self._encoding) != XML:
                break
        return identify_bytes(self._sample, self.extension, self._encoding)

    def read_chunks(self, verify_plain_text: bool = False, min_line_count: int = 1) -> Iterator[list[str]]:
        """Yield the input lines in chunks of at least `min_line_count`, or fewer if reading more would block.

        The first line of a slow pipe may be insufficient to detect its format. With `verify_plain_text`, a later
        chunk that has another format raises `UserError`.
        """
        lines: list[str] = []
        try:
            for chunk in self._read_verified_chunks(verify_plain_text):
                lines += chunk
                if len(lines) >= min_line_count or not (self.file or self._rewound_stream.is_line_available()):
                    yield lines
                    lines = []
        except UserError:
            if lines:  # the lines before an invalid line are still translated
                yield lines
            raise
        if lines:
            yield lines

    @cached_property
    def document(self) -> bytes:
        """The entire input, decompressed."""
        return read_document_bytes(self.file or io.BufferedReader(self._rewound_stream), self.name)

    def _read_verified_chunks(self, verify_plain_text: bool) -> Iterator[list[str]]:
        first_lines: list[str] = []
        for chunk in read_chunks(self.file or io.BufferedReader(self._rewound_stream), self._encoding, self.name):
            if verify_plain_text and not (self.file or self.is_terminal) and len(first_lines) < _RECHECKED_LINE_COUNT:
                first_lines += chunk
                if (detected_format := identify_text("\n".join(first_lines), self.extension)) != TEXT:
                    raise UserError(f"{self.name} is {detected_format}, not plain text. Specify --format.")
            yield chunk

    @cached_property
    def _stream(self) -> Any:
        return self._exit_stack.enter_context(open_decompressed(self._path)) if self._path else sys.stdin.buffer

    @cached_property
    def _rewound_stream(self) -> "_ReadAheadStream":
        return _ReadAheadStream(self._sample, self._stream)


class _ReadAheadStream(io.RawIOBase):
    """A raw stream that returns `prefix` and then the bytes of `stream`, and can poll for a complete line."""

    def __init__(self, prefix: bytes, stream: io.BufferedIOBase) -> None:
        self._pending, self._stream = bytearray(prefix), stream
        self._is_at_eof = False  # a terminal signals EOF only once

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pending and not self._is_at_eof:
            self._read_block(len(buffer))
        byte_count = min(len(buffer), len(self._pending))
        buffer[:byte_count] = self._pending[:byte_count]
        del self._pending[:byte_count]
        return byte_count

    def is_line_available(self) -> bool:
        """Return whether the next line, or EOF, can be read without blocking."""
        while not (self._is_at_eof or b"\n" in self._pending):
            try:
                if (
                    len(self._pending) >= _READ_AHEAD_SIZE
                    or not select.select([self._stream], [], [], _REFILL_TIMEOUT)[0]
                ):
                    return False
            except OSError:  # the stream has no descriptor, or is a pipe on Windows
                return False
            self._read_block(_READ_AHEAD_SIZE)
        return True

    def _read_block(self, max_size: int) -> None:
        block = self._stream.read1(max_size)
        self._pending += block
        self._is_at_eof = not block
