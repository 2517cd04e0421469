import gzip
import io
import zipfile

import pytest

from nmt.errors import UserError
from nmt.formats.identification import MARKDOWN, TEXT, XLIFF, identify_bytes, identify_file, identify_text
from nmt.text import read_lines

STRUCTURED_SAMPLES = [
    ("XLIFF", '<?xml version="1.0"?>\n<!-- job -->\n<x:xliff version="1.2">\n<file/>'),
    ("TMX", '<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx version="1.4"><header/>'),
    ("HTML", "<!-- page -->\n<HTML lang=en><body>A dog runs.</body></HTML>"),
    ("HTML", "<p>A dog runs.</p>\n<script>\nrun()\n</script>\n"),
    ("XML", '<resources><string name="dog">A dog runs.</string></resources>'),
    ("XML", "<menu>\n  <item>A dog runs.</item>\n</menu>\n"),
    ("PO", '# A comment\n\n#: a.py:1\nmsgid "A dog runs."\nmsgstr ""\n'),
    ("strings", '/* The\n title */\n"title" = "A dog runs.";\n'),
    ("WebVTT", "WEBVTT - Dogs\n\n00:01.000 --> 00:02.000\nA dog runs.\n"),
    ("SRT", "1\n00:00:01,000 --> 00:00:02,000\nA dog runs.\n"),
    ("ASS", "[Script Info]\nTitle: Dogs\n"),
    ("JSON", '{"title": "A dog runs."}\n{"title": "A cat sits."}\n'),
    ("JSON", '["A dog runs.", "A cat sits."]'),
    ("JSON", '[\n  "A dog runs."\n]\n'),
    ("YAML", "---\n# Dogs\nen:\n  title: A dog runs.\n"),
    ("YAML", "page_title: A dog runs.\nfooter: A cat sits.\n"),
    ("properties", "# Dogs\npage.title=A dog runs.\nfooter = A cat sits.\n"),
    ("CSV", 'id,text\n1,"A dog runs, fast."\n'),
    ("TSV", "key\ten\ntitle\tA dog runs.\n"),
    ("RTF", r"{\rtf1\ansi A dog runs.}"),
    ("LaTeX", "% Dogs\n\\documentclass{article}\n"),
    ("Markdown", "# Dogs\n\n```python\nimport dog\ndog.run()\n```\n"),
    ("Markdown", "---\ntitle: Dogs\n---\n\nA dog runs.\n"),
    ("source code", "/*\n * Licensed to all.\n */\nrun();\n"),
    ("source code", '"""Dogs.\n\nThey run.\n"""\n\nfrom dogs import run\n'),
    ("source code", "h1, h2 {\n  color: red;\n}\n"),
    ("source code", "#!/bin/sh\necho A dog runs.\n"),
    ("source code", 'import sys\n\ndef run():\n    print("A dog runs.")\n'),
    ("source code", '#include <stdio.h>\nint main() {\n  puts("A dog runs.");\n}\n'),
]
PLAIN_TEXT_SAMPLES = [
    "",
    "1\n2\n3\n",
    "<b>A dog</b> runs.\n<p>A cat sits.</p>\n",
    "<html> is the root element.\n<xliff> is another.\n",
    "{name} has {count} dogs.\n[Applause]\n",
    "[1] A dog runs.\n",
    '"A dog runs," he said.\n"Yes," she said.\n',
    "Anna: A dog runs.\nBen: A cat sits.\nCara: Yes.\n",
    "summarize: A dog runs.\nsummarize: A cat sits.\nsummarize: A man walks.\n",
    "Yes,sir\nNo,sir\n",
    "import duties rose.\nreturn to sender\nclass sizes fell (see Annex I);\nfile(s)\n",
    "WEBVTT is a format.\nmsgid is a keyword.\n",
    "Use p {color: red;} for that.\n",
    "#dogs run\nand {name} sits.\n",
    ">>fra<< A dog runs.\n",
    "%PDF-1.7 is a version.\n",
    "GIF89a is a version.\n",
]


@pytest.mark.parametrize(("expected", "text"), STRUCTURED_SAMPLES)
def test_content_identifies_a_format_in_any_encoding_and_line_ending(expected, text):
    for extension in ("", ".txt", ".en"):
        for data in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
            assert expected in identify_bytes(data, extension)


@pytest.mark.parametrize("text", PLAIN_TEXT_SAMPLES)
def test_sentences_similar_to_signatures_are_identified_as_text(text):
    assert identify_bytes(text.encode()) == TEXT


@pytest.mark.parametrize(
    ("extension", "expected", "text"),
    [
        (".pl", "source code", 'print "A dog runs.\\n";\n'),
        (".cs", "source code", "using System;\n"),
        (".sh", "source code", 'echo "A dog runs."\n'),
        (".ts", "source code", "export const title = 'A dog runs.';\n"),
        (".ts", "XML", '<TS version="2.1">\n<context>\n'),
        (".arb", "ARB", '{\n  "title": "A dog runs."\n}\n'),
    ],
)
def test_ambiguous_extension_is_resolved_by_content(extension, expected, text):
    assert expected in identify_text(text, extension)
    assert identify_text("Pies biegnie.\nKot siedzi (na macie).\n", extension) == TEXT


def test_a_signature_overrides_a_misleading_extension():
    assert identify_text('<xliff version="2.0">\n', ".xml") == XLIFF
    assert "JSON" in identify_text('{"title": "A dog runs."}', ".md")
    assert identify_text('<p align="center">\n<img src="a.png">\n</p>\n', ".md") == MARKDOWN


@pytest.mark.parametrize(("member", "expected"), [("word/document.xml", "DOCX"), ("xl/workbook.xml", "XLSX")])
def test_read_lines_reports_binary_format_for_files_and_streams(tmp_path, member, expected):
    with zipfile.ZipFile(tmp_path / "a.txt", "w") as archive:
        archive.writestr(member, "<a/>")
    data = (tmp_path / "a.txt").read_bytes()
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(data))
    for source in (tmp_path / "a.txt", tmp_path / "a.txt.gz", io.BytesIO(data)):
        with pytest.raises(UserError, match=expected):
            list(read_lines(source))


def test_real_documents_are_identified_without_their_extensions(corpora_directory):
    expected = {".docx": "DOCX", ".arb": "JSON", ".vtt": "WebVTT", ".srt": "SRT", ".xml": "XML", ".html": "HTML"}
    expected |= {".po": "PO", ".xlf": "XLIFF", ".tmx": "TMX"}
    paths = [
        path
        for name in ("documents", "formats")
        for path in (corpora_directory / name).iterdir()
        if path.suffix in expected
    ]
    assert {path.suffix for path in paths} == expected.keys()
    for path in paths:
        assert expected[path.suffix] in identify_bytes(path.read_bytes()), path


def test_real_corpora_are_plain_text(corpora_directory):
    corpus_names = "tagged-en-de", "multi30k", "doc-en-de", "flores", "kyoto-ja-en", "hansards-fr-en"
    paths = [
        path
        for name in corpus_names
        for path in (corpora_directory / name).iterdir()
        if path.is_file() and path.suffix != ".md"
    ]
    assert {identify_file(path) for path in paths} == {TEXT}
    assert {identify_text(line) for line in read_lines(corpora_directory / "tagged-en-de" / "dev.en")} == {TEXT}
