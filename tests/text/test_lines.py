import gzip
import io
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from nmt.errors import UserError
from nmt.text import is_blank, read_chunks, read_lines
from nmt.text.lines import BLOCK_SIZE, MAX_LINE_LENGTH


class SingleByteStream(io.BytesIO):
    def read1(self, size=-1):
        return super().read1(1)


def test_lines_are_preserved_across_block_boundaries(tmp_path):
    lines = ["" if i % 4 == 0 else f"{i} " + "猫" * 90 for i in range(3000)]
    content = "\n".join(lines).encode()
    (tmp_path / "a.txt").write_bytes(content)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(content))
    assert list(read_lines(tmp_path / "a.txt")) == list(read_lines(tmp_path / "a.txt.gz")) == lines
    chunks = list(read_chunks(tmp_path / "a.txt"))
    assert len(chunks) > 1 and all(chunks)


def test_only_line_feed_terminates_line():
    line = "a\rb\vc\fd\x1ce\x85f\u2028g\u2029h"
    assert list(read_lines(io.BytesIO(f"{line}\r\n\n".encode()))) == [line, ""]
    assert list(read_lines(io.BytesIO(b""))) == []


@pytest.mark.parametrize(
    ("content", "lines"),
    [(b"a\rb\r" * 300_000, ["a", "b"] * 300_000), (b"a\rb" * 100_000 + b"\r\nc", ["a\rb" * 100_000, "c"])],
    ids=["CR only", "LF after many CRs"],
)
def test_carriage_returns_end_lines_only_in_a_file_without_line_feeds(tmp_path, content, lines):
    (tmp_path / "a.txt").write_bytes(content)
    assert list(read_lines(tmp_path / "a.txt")) == lines


@pytest.mark.parametrize("stream_class", [io.BytesIO, SingleByteStream])
@pytest.mark.parametrize(
    ("bom", "actual_encoding", "configured_encoding"),
    [
        ("", "utf-8", "utf-8"),
        ("", "gb18030", "gb18030"),
        ("\ufeff", "utf-8", "windows-1252"),
        ("\ufeff", "utf-16-le", "utf-8"),
        ("\ufeff", "utf-16-be", "utf-8"),
    ],
)
def test_byte_order_mark_overrides_configured_encoding(stream_class, bom, actual_encoding, configured_encoding):
    content = f"{bom}Grüße 猫\r\n上🙂\r\n".encode(actual_encoding)
    assert list(read_lines(stream_class(content), configured_encoding)) == ["Grüße 猫", "上🙂"]


@pytest.mark.parametrize("first_line", ["", "a", "A dog runs."])
def test_pipe_yields_complete_lines_without_blocking(first_line):
    read_descriptor, write_descriptor = os.pipe()
    with (
        os.fdopen(read_descriptor, "rb") as reader,
        ThreadPoolExecutor() as pool,
        os.fdopen(write_descriptor, "wb", 0) as writer,
    ):
        chunks = read_chunks(reader)
        for written_text, lines in [
            (f"{first_line}\n", [first_line]),
            ("b\nc\nunfin", ["b", "c"]),
            ("ished\n", ["unfinished"]),
        ]:
            writer.write(written_text.encode())
            assert pool.submit(next, chunks).result(timeout=5) == lines


@pytest.mark.parametrize(
    ("invalid_data", "expected_message"),
    [
        (b"a\xffb\nc\n", "not valid"),
        (b"\xe7\x8c", "not valid"),
        (b"a\0\n", "NUL"),
        (b"a" * 1_000_001, "more"),
    ],
    ids=["invalid byte", "truncated character", "binary", "long"],
)
def test_error_reports_line_number_after_yielding_valid_lines(invalid_data, expected_message):
    yielded_lines = []
    with pytest.raises(UserError, match=f"notes, line 100001: .*{expected_message}"):
        for line in read_lines(io.BytesIO(b"valid\n" * 100_000 + invalid_data), name="notes"):
            yielded_lines.append(line)
    assert yielded_lines == ["valid"] * 100_000


def test_max_line_length_is_inclusive_and_bounds_reading():
    assert list(map(len, read_lines(io.BytesIO(b"a" * MAX_LINE_LENGTH + b"\r\nb")))) == [MAX_LINE_LENGTH, 1]
    stream = io.BytesIO(b"a" * 5 * MAX_LINE_LENGTH)
    with pytest.raises(UserError, match=r"line 1: .*1,000,000"):
        list(read_lines(stream))
    assert stream.tell() <= MAX_LINE_LENGTH + BLOCK_SIZE


@pytest.mark.parametrize("name", ["missing", "directory", "uncompressed.gz", "truncated.gz", "corrupt.gz"])
def test_read_error_includes_file_name(tmp_path, name):
    compressed = gzip.compress(b"A dog runs.\n" * 100)
    (tmp_path / "directory").mkdir()
    (tmp_path / "uncompressed.gz").write_bytes(b"A dog runs.\n")
    (tmp_path / "truncated.gz").write_bytes(compressed[:-12])
    (tmp_path / "corrupt.gz").write_bytes(compressed[:10] + b"\xff" * 20)
    with pytest.raises(UserError, match=name):
        list(read_lines(tmp_path / name))


def test_unknown_encoding_is_rejected():
    with pytest.raises(UserError, match="no encoding 'utf-9'"):
        list(read_lines(io.BytesIO(b"a"), "utf-9"))


def test_is_blank_accepts_only_invisible_characters():
    assert all(map(is_blank, ["", "  ", "\u200b", "\ufeff\t\x07\u3000\xa0"]))
    assert not any(map(is_blank, [".", " 猫", "\u200b🙂"]))
