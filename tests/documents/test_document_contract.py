"""Contract tests for every registered document format."""

import gzip
import io

import pytest

from nmt.documents import DOCUMENT_FORMATS, find_document_format, get_document_format, read_document_bytes
from nmt.errors import UserError
from nmt.formats.identification import identify_bytes

LANGUAGES = "en", "de"
SEGMENTS = ["A dog runs.", "A café opens."]
SAMPLES = {  # format name: (extension, a document with SEGMENTS)
    "markdown": (".md", "# A dog runs.\n\n- A café opens.\n"),
    "xliff": (
        ".xlf",
        '<xliff version="1.2">\n<file source-language="en"><body>\n'
        '<trans-unit id="1"><source>A dog runs.</source></trans-unit>\n'
        '<trans-unit id="2"><source>A café opens.</source><target/></trans-unit>\n'
        "</body></file>\n</xliff>\n",
    ),
}


@pytest.fixture(params=DOCUMENT_FORMATS)
def document_format(request):
    return DOCUMENT_FORMATS[request.param]


@pytest.fixture
def sample_text(document_format):
    return SAMPLES[document_format.name][1]


def test_name_extension_and_identification_select_same_format(document_format):
    extension, text = SAMPLES[document_format.name]
    assert get_document_format(document_format.name) is get_document_format(extension.upper()) is document_format
    assert find_document_format(identify_bytes(text.encode(), extension)) is document_format


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_segments_are_independent_of_encoding_and_line_ending(document_format, sample_text, encoding, line_ending):
    data = sample_text.replace("\n", line_ending).encode(encoding)
    assert document_format.parse(data, LANGUAGES).segments == SEGMENTS


def test_render_writes_translations_in_order_and_is_repeatable(document_format, sample_text):
    document = document_format.parse(sample_text.encode(), LANGUAGES)
    output = document.render(["Ein Hund.", "Ein Lokal."])
    assert output.index(b"Ein Hund.") < output.index(b"Ein Lokal.")
    assert b"Ein Hund." not in document.render(["a", "b"])
    assert document.render(["Ein Hund.", "Ein Lokal."]) == output


@pytest.mark.parametrize("translation_count", [1, 3])
def test_render_rejects_wrong_translation_count(document_format, sample_text, translation_count):
    with pytest.raises(ValueError, match="zip"):
        document_format.parse(sample_text.encode(), LANGUAGES).render(["a"] * translation_count)


@pytest.mark.parametrize("data", [b"a\xffb\n", b"\x89PNG\r\n\x1a\n"])
def test_parse_error_includes_input_name(document_format, data):
    with pytest.raises(UserError, match="example-input"):
        document_format.parse(data, LANGUAGES, name="example-input")


@pytest.mark.parametrize("name", ["text", ".png", ""])
def test_unknown_format_error_lists_supported_formats(name):
    with pytest.raises(UserError, match=", ".join(DOCUMENT_FORMATS)):
        get_document_format(name)


def test_size_limit_applies_to_decompressed_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("nmt.documents.registry.MAX_DOCUMENT_BYTES", 100)
    assert read_document_bytes(io.BytesIO(b"a" * 100)) == b"a" * 100
    (tmp_path / "a.md.gz").write_bytes(gzip.compress(b"a" * 101))
    with pytest.raises(UserError, match=r"a\.md\.gz exceeds .* 100 bytes"):
        read_document_bytes(tmp_path / "a.md.gz")
