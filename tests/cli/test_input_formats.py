import gzip
import io
import os
import threading
from pathlib import Path

import pytest

from nmt.cli import evaluate, translate

XLIFF = '<?xml version="1.0"?>\n<xliff>\n<trans-unit><source>A dog runs.</source></trans-unit>\n</xliff>\n'
MARKDOWN = "A dog\nruns.\n\n```\nthe dog\n```\n"
SUBTITLES = "1\n00:00:01,000 --> 00:00:02,000\nA dog runs.\n"


class LineBufferedPipe(io.BytesIO):
    def read1(self, size=-1):
        return self.readline(size)


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_translate(training_result, capsys, monkeypatch):
    def run_translate(*options, stdin="", stream_class=io.BytesIO):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(stream_class(stdin.encode())))
        return translate.main([str(training_result.output), *options]), *capsys.readouterr()

    return run_translate


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.po", "PO"),
        ("a.JSON", "JSON"),
        ("a.vtt", "WebVTT"),
        ("a.srt.gz", "SRT"),
        ("a.html", "HTML"),
        ("a.properties", "properties"),
        ("a.strings", "strings"),
        ("a.yml", "YAML"),
        ("a.csv", "CSV"),
        ("a.mdx", "MDX"),
        ("a.xml", "XML"),
        ("a.py", "source code"),
        ("a.docx", "DOCX"),
        ("a.pdf", "PDF"),
    ],
)
def test_an_unsupported_extension_is_rejected_before_the_model_is_loaded(capsys, name, expected):
    Path(name).write_bytes(gzip.compress(b"A dog runs.\n") if name.endswith(".gz") else b"A dog runs.\n")
    Path("text.en").write_text("A dog runs.\n")
    for input_name, output_name in [(name, "results/out"), ("text.en", f"results/{name}")]:
        assert translate.main(["missing-model", "-i", input_name, "-o", output_name]) == 1
        error = capsys.readouterr().err
        assert name in error and expected in error.replace(name, "")
    assert not Path("results").exists()


@pytest.mark.parametrize("stream_class", [io.BytesIO, LineBufferedPipe])
def test_a_pipe_is_identified_by_content(run_translate, stream_class):
    status, _, error = run_translate("-o", "out", stdin=SUBTITLES, stream_class=stream_class)
    assert status == 1 and "standard input is a SubRip" in error
    assert not list(Path().iterdir())


def test_format_text_forces_line_mode(run_translate):
    Path("a.srt").write_text(SUBTITLES)
    assert run_translate("-i", "a.srt", "-o", "b.srt", "--format", "text")[0] == 0
    assert run_translate("--format", "text", stdin=SUBTITLES)[1] == Path("b.srt").read_text("utf-8")
    assert Path("b.srt").read_text("utf-8").count("\n") == 3
    assert "DOCX" in run_translate("-i", "a.srt", "-o", "b.docx", "--format", "text")[2]


def test_xliff_is_translated_regardless_of_file_name(run_translate):
    for name in ("a.xlf", "a.xml", "a"):
        Path(name).write_text(XLIFF)
    expected = run_translate("-i", "a.xlf")[1]
    assert "<source>A dog runs.</source><target" in expected
    assert run_translate("-i", "a.xml")[1] == run_translate("-i", "a")[1] == expected
    assert run_translate(stdin=XLIFF, stream_class=LineBufferedPipe)[1] == expected
    assert run_translate("--format", "xliff", stdin=XLIFF)[1] == expected
    assert "Error: standard input, line 1" in run_translate("--format", "xliff", stdin="A dog runs.")[2]


def test_markdown_without_its_extension_needs_the_format_option(run_translate):
    for name in ("a.md", "a.txt"):
        Path(name).write_text(MARKDOWN)
    expected = run_translate("-i", "a.md")[1]
    assert expected.endswith("\n\n```\nthe dog\n```\n")
    assert run_translate("--format", "markdown", stdin=MARKDOWN)[1] == expected
    for status, output, error in (run_translate(stdin=MARKDOWN), run_translate("-i", "a.txt")):
        assert (status, output) == (1, "") and "--format markdown" in error
    assert "--format text" in run_translate("-i", "a.md", "--heatmaps", "maps")[2]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_read_once_and_completely(run_translate):
    text = "A dog runs.\n\n" * 6000  # longer than the sample that identifies the format
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=[text], daemon=True).start()
    assert run_translate("-i", "pipe")[1] == run_translate(stdin="A dog runs.\n\n")[1] * 6000


def test_evaluate_rejects_a_structured_file_unless_forced(capsys):
    Path("subtitles").write_text(SUBTITLES)
    arguments = ["subtitles", "--reference", "subtitles", "--lang", "en"]
    assert evaluate.main(arguments) == 1
    assert "SRT" in capsys.readouterr().err
    assert evaluate.main([*arguments, "--format", "text"]) == 0
    assert "100.00" in capsys.readouterr().out
