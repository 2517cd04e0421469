"""Markdown documents. Only prose is translated; code, front matter and block markers are preserved."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from nmt.documents.base import Document
from nmt.formats.identification import MARKDOWN
from nmt.text.languages import LanguagePair, uses_spaces
from nmt.text.lines import decode_text
from nmt.text.sentences import Span

_EXTENSION_BLOCK_PATTERNS = {  # syntax extensions that CommonMark would parse as paragraphs
    "YAML front matter": r"\A---[ \t]*\n(?:#.*\n|[ \t]*\n)*+[\w-]+:(?s:.*?)\n(?:---|\.\.\.)[ \t]*$",
    "TOML front matter": r"\A\+\+\+\n(?s:.*?)\n\+\+\+$",
    "display math": r"^[ \t]*\$\$(?:[^$`\n]|\n(?!\n))++\$\$[ \t]*$",
    "admonition delimiter": r"^[ \t]*(?::::|!!!|\?\?\?\+?)(?:[ \t]*[a-z{:].*)?$",
}
_EXTENSION_BLOCK = re.compile("|".join(_EXTENSION_BLOCK_PATTERNS.values()), re.MULTILINE)
_LEADING_LABEL = re.compile(r"\[(?:[ xX]|![A-Z]+|\^[^\]\s]+)\]:?(?:\s+|$)")  # task checkbox, alert or footnote label
_HTML_MARKUP = re.compile(
    r"<(script|pre|style|textarea)\b.*?(?:</\1>|\Z)|<!--.*?(?:-->|\Z)|<[^<>]*>", re.DOTALL | re.IGNORECASE
)
_REFERENCE_LINK = re.compile(r"`[^`]*`|\[((?:[^\[\]]|\[[^\[\]]*\]){1,999}+)\](?:\[([^\[\]]{0,999})\]|(?![(\[]))")
_REFERENCE_PLACEHOLDER = re.compile(r"\]\(nmt-reference:([0-9]+)\)")


class MarkdownFormat:
    """CommonMark with tables. The output is UTF-8 with LF line endings."""

    name = "markdown"
    description = MARKDOWN

    def read_language_pair(self, data: bytes, name: str = "input") -> LanguagePair:
        return "", ""

    def parse(self, data: bytes, languages: LanguagePair, *, name: str = "input", encoding: str = "utf-8") -> Document:
        return MarkdownDocument(decode_text(data, encoding, name), " " if uses_spaces(languages[0]) else "")


class MarkdownDocument:
    """Has one segment per paragraph, heading, table cell and line of HTML."""

    segment_description = "paragraphs, headings and cells"

    def __init__(self, text: str, line_separator: str) -> None:
        """Parse `text`. The lines of a wrapped paragraph are joined with `line_separator`."""
        from markdown_it import MarkdownIt

        self._text = text = re.sub("\r\n?", "\n", text)
        environment: dict[str, Any] = {}
        parser = MarkdownIt("commonmark").enable("table").disable(["inline", "text_join"])
        tokens = parser.parse(_EXTENSION_BLOCK.sub(lambda match: "\n" * match[0].count("\n"), text), environment)
        self._blocks = _find_text_blocks(text, _iterate_lines(tokens))
        self._links = _ReferenceLinks(environment.get("references", {}))
        self.segments = [
            self._links.convert_to_inline(line_separator.join(text[start:end] for start, end in block))
            for block in self._blocks
        ]

    def render(self, translations: Sequence[str]) -> bytes:
        chunks, offset = list[str](), 0
        for block, translation in zip(self._blocks, translations, strict=True):
            chunks += self._text[offset : block[0][0]], self._links.restore_references(translation)
            offset = block[-1][1]
        return "".join([*chunks, self._text[offset:]]).encode()


class _ContentLine(NamedTuple):
    line_index: int
    text: str  # without the markers of the enclosing blocks
    is_continuation: bool  # belongs to the same block as the previous line
    is_cell: bool = False


def _iterate_lines(tokens: list[Any]) -> Iterator[_ContentLine]:
    """Yield the lines and table cells of the markdown-it `tokens` that may contain prose."""
    for index, token in enumerate(tokens):
        if token.type == "inline" and tokens[index - 1].tag in ("th", "td"):
            yield _ContentLine(token.map[0], token.content.replace("|", "\\|"), is_continuation=False, is_cell=True)
        elif token.type == "inline":
            for offset, text in enumerate(token.content.split("\n")):
                yield _ContentLine(token.map[0] + offset, text, is_continuation=offset > 0)
        elif token.type == "html_block":
            # Lines that a multi-line tag, comment or code element spans are flagged with NUL and skipped.
            content = _HTML_MARKUP.sub(lambda match: match[0].replace("\n", "\0\n\0"), token.content.rstrip("\n"))
            for line_index, text in enumerate(content.split("\n"), token.map[0]):
                if "\0" not in text:
                    yield _ContentLine(line_index, text, is_continuation=False)


def _find_text_blocks(document: str, lines: Iterator[_ContentLine]) -> list[list[Span]]:
    """Group `lines` into blocks of prose, and return each block's spans in `document`, one per line."""
    line_offsets = [0, *accumulate(len(line) + 1 for line in document.split("\n"))]
    blocks, offset, is_block_open = list[list[Span]](), 0, False
    for line in lines:
        text = line.text.strip().removesuffix("\\").rstrip()
        find_text = document.find if line.is_cell else document.rfind  # outside tables, the text ends its line
        start = find_text(text, max(offset, line_offsets[line.line_index]), line_offsets[line.line_index + 1])
        label = _LEADING_LABEL.match(text)
        prose = text[label.end() if label else 0 :] if start >= 0 else ""
        if prose:
            if label or not (is_block_open and line.is_continuation):
                blocks.append([])
            offset = start + len(text)
            blocks[-1].append((offset - len(prose), offset))
        is_block_open = bool(prose) and not line.text.endswith(("  ", "\\"))  # hard line breaks
    return blocks


class _ReferenceLinks:
    """Converts reference links to inline links and back, so that `[text]` becomes `[translation][text]`."""

    def __init__(self, defined_labels: Container[str]) -> None:
        self._defined_labels, self._labels = defined_labels, list[str]()

    def convert_to_inline(self, text: str) -> str:
        return _REFERENCE_LINK.sub(self._convert_match, text) if self._defined_labels else text

    def restore_references(self, text: str) -> str:
        if not self._labels:
            return text
        return _REFERENCE_PLACEHOLDER.sub(lambda match: f"][{self._labels[int(match[1])]}]", text)

    def _convert_match(self, match: re.Match[str]) -> str:
        from markdown_it.common.utils import normalizeReference

        label = match[2] or match[1]
        if not label or normalizeReference(label) not in self._defined_labels:
            return match[0]
        label_index = len(self._labels)
        self._labels.append(label)
        return f"[{self.convert_to_inline(match[1])}](nmt-reference:{label_index})"
