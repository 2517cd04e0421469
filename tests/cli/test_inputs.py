"""Tests of the chunking of `TranslationInput`."""

import os
import sys
from contextlib import ExitStack

import pytest

from nmt.cli.inputs import TranslationInput
from nmt.errors import UserError

LINES = [f"This is the source sentence with index {index}." for index in range(40_000)]
MIN_LINE_COUNT = 16_384

requires_select = pytest.mark.skipif(sys.platform == "win32", reason="needs select() on file descriptors")


@pytest.mark.parametrize("is_stdin", [False, pytest.param(True, marks=requires_select)])
def test_available_lines_are_merged_into_large_chunks(tmp_path, monkeypatch, is_stdin):
    (path := tmp_path / "input").write_text("\n".join(LINES))
    with ExitStack() as exit_stack:
        monkeypatch.setattr("sys.stdin", exit_stack.enter_context(path.open()))
        source = TranslationInput(None if is_stdin else path, "utf-8", exit_stack)
        assert source.format == "plain text"
        chunks = list(source.read_chunks(min_line_count=MIN_LINE_COUNT))
    assert [line for chunk in chunks for line in chunk] == LINES
    assert len(chunks) > 1 and all(len(chunk) >= MIN_LINE_COUNT for chunk in chunks[:-1])


@requires_select
def test_pipe_yields_complete_lines_without_waiting_for_more(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as stdin, os.fdopen(write_descriptor, "wb", 0) as writer:
        monkeypatch.setattr("sys.stdin", stdin)
        source = TranslationInput(None, "utf-8", ExitStack())
        writer.write(b"first line\n")
        assert source.format == "plain text"
        writer.write(b"incomplete")
        chunks = source.read_chunks(min_line_count=MIN_LINE_COUNT)
        assert next(chunks) == ["first line"]
        writer.write(b" line\n")
        writer.close()
        assert list(chunks) == [["incomplete line"]]


def test_lines_before_an_invalid_line_are_yielded(tmp_path):
    (path := tmp_path / "input").write_bytes(b"valid\n\xff\n")
    chunks = TranslationInput(path, "utf-8", ExitStack()).read_chunks(min_line_count=MIN_LINE_COUNT)
    assert next(chunks) == ["valid"]
    with pytest.raises(UserError, match="line 2"):
        next(chunks)
