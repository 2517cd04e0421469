"""Identifies the format of an input from its extension and its first bytes.

A format is represented by its description, as error messages print it: "a gettext catalog (PO)".
This module is the only table of extensions and signatures: `nmt.documents` registers its parsers by description.
"""

import re
from pathlib import Path

import webencodings

from nmt.formats import signatures, xliff
from nmt.io.binary import BINARY_FORMAT_BY_EXTENSION, identify_binary_format
from nmt.io.compression import get_file_extension, open_decompressed
from nmt.text import check_encoding

SAMPLE_SIZE = 64 * 1024
SAMPLE_LINE_COUNT = 200

TEXT, MARKDOWN, XLIFF = "plain text", "a Markdown document", "an XLIFF document"
TMX, HTML, XML = "a TMX translation memory", "an HTML document", "an XML document"
JSON, ARB, YAML = "a JSON or JSON Lines file", "a Flutter resource bundle (ARB)", "a YAML file"
CSV, TSV, PROPERTIES = "a CSV table", "a TSV table", "a properties, INI or TOML file"
SOURCE_CODE = "source code"

_FORMATS: dict[str, tuple[str, str | None]] = {  # description: (extensions, signature); the first match wins
    XLIFF: (" ".join(xliff.SUFFIXES), signatures.XLIFF),
    TMX: (".tmx", signatures.TMX),
    HTML: (".html .htm .xhtml .shtml", signatures.HTML),
    XML: (".xml .resx .resw .plist .stringsdict .xaml .dita .ditamap .tbx .ttx .ttml .dfxp .rss .fodt", signatures.XML),
    "an SVG image": (".svg", None),
    "an SGML document": (".sgm .sgml", None),
    MARKDOWN: (".md .markdown .mdown .mkdn", None),
    "an MDX, Quarto or R Markdown document": (".mdx .qmd .rmd", None),
    "a reStructuredText document": (".rst", None),
    "an AsciiDoc document": (".adoc .asciidoc", None),
    "a LaTeX file": (".tex .ltx .bib .sty", signatures.LATEX),
    "an RTF document": (".rtf", r"\{\\rtf\d"),
    "a PostScript document": (".eps", r"%!PS"),
    "a gettext catalog (PO)": (".po .pot", signatures.PO),
    "an Apple strings file": (".strings .xcstrings", signatures.APPLE_STRINGS),
    "a Fluent file": (".ftl", None),
    "a WebVTT subtitle file": (".vtt", signatures.WEBVTT),
    "a SubRip subtitle file (SRT)": (".srt", signatures.SRT),
    "a subtitle file (ASS, SSA, SBV or SUB)": (".ass .ssa .sbv .sub", signatures.OTHER_SUBTITLES),
    "an email, calendar or contact file": (".eml .mbox .ics .vcf", r"BEGIN:V(?:CALENDAR|CARD)$"),
    "a CoNLL-U file": (".conll .conllu", None),
    "a Jupyter notebook": (".ipynb", None),
    ARB: (".arb", None),
    JSON: (".json .jsonl .ndjson .json5 .jsonc", signatures.JSON),
    YAML: (".yml .yaml", r"%YAML \d"),
    PROPERTIES: (".properties .ini .toml .cfg", None),
    CSV: (".csv", None),
    TSV: (".tsv", None),
    SOURCE_CODE: (
        ".py .pyi .js .mjs .cjs .jsx .ts .tsx .vue .svelte .astro .java .kt .scala .swift .dart .go .rs .c .h .cc .cpp "
        ".cxx .hpp .cs .rb .erb .php .pl .pm .lua .r .jl .hs .sh .bash .zsh .ps1 .bat .sql .css .scss .less .jinja "
        ".j2 .hbs .twig .jsp .cshtml .rc .proto .diff .patch",
        signatures.SOURCE_CODE,
    ),
}
TEXT_BASED_FORMATS = frozenset(_FORMATS)
_FORMAT_BY_EXTENSION = BINARY_FORMAT_BY_EXTENSION | {
    extension: description for description, (extensions, _) in _FORMATS.items() for extension in extensions.split()
}
# Corpus files also use these extensions, as language codes (Standard Arabic, Czech, Luba, Moldavian, Polish,
# Serbo-Croatian, Tsonga) or as English words.
_AMBIGUOUS_EXTENSIONS = {".arb", ".cs", ".lua", ".mo", ".pl", ".sh", ".ts", ".sub", ".numbers", ".pages"}
_DOCUMENT_IDS_EXTENSION = ".doc"  # as an input, it may be a corpus's list of document ids


def identify_extension(extension: str) -> str:
    """Return the format that the lowercase `extension` declares, or `TEXT` if it is unknown or ambiguous."""
    return TEXT if extension in _AMBIGUOUS_EXTENSIONS else _FORMAT_BY_EXTENSION.get(extension, TEXT)


def identify_file(path: Path, encoding: str = "utf-8") -> str:
    """Return the format of the regular file `path`, after decompression."""
    with open_decompressed(path) as stream:
        return identify_bytes(stream.read(SAMPLE_SIZE), get_file_extension(path), encoding)


def identify_bytes(sample: bytes, extension: str = "", encoding: str = "utf-8") -> str:
    """Return the format of an input whose first bytes are `sample`. A byte order mark overrides `encoding`."""
    if binary_format := identify_binary_format(sample, extension):
        return binary_format
    text, _ = webencodings.decode(sample[:SAMPLE_SIZE], check_encoding(encoding), errors="replace")
    return identify_text(text, extension)


def identify_text(sample: str, extension: str = "") -> str:
    """Return the format of an input whose first characters are `sample`."""
    sample = re.sub("\r\n?", "\n", sample[:SAMPLE_SIZE]).lstrip("\ufeff").lstrip()
    declared = TEXT if extension == _DOCUMENT_IDS_EXTENSION else identify_extension(extension)
    detected = _match_signature(sample)
    if detected in (XLIFF, TMX):
        return detected
    if declared == MARKDOWN:
        return detected if detected and detected != SOURCE_CODE else MARKDOWN  # its headings resemble comments
    if declared != TEXT:
        return declared
    if extension == ".arb" and detected == JSON:
        return ARB
    return detected or _match_structure(sample, _FORMAT_BY_EXTENSION.get(extension) == SOURCE_CODE)


def _match_signature(sample: str) -> str | None:
    for description, (_, signature) in _FORMATS.items():
        if signature and re.match(signature, sample, re.MULTILINE):
            return description
    return None


def _match_structure(sample: str, has_code_extension: bool) -> str:
    """Identify `sample` among the formats without a signature. Markdown may embed the others, so it is tested first."""
    lines = [line[: signatures.MAX_LINE_LENGTH] for line in sample.split("\n")[:SAMPLE_LINE_COUNT] if line.strip()]
    matches = {
        MARKDOWN: signatures.is_markdown(sample),
        HTML: signatures.is_html_fragment(sample),
        XML: signatures.is_xml_fragment(sample),
        YAML: signatures.is_yaml(lines),
        SOURCE_CODE: signatures.is_source_code(lines, has_code_extension),
        PROPERTIES: signatures.is_properties(lines),
        CSV: signatures.is_table(lines, ",") or signatures.is_table(lines, ";"),
        TSV: signatures.is_table(lines, "\t"),
    }
    return next((description for description, is_match in matches.items() if is_match), TEXT)
