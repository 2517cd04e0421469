"""Escaping of user text, such as a system name, so that each output format displays it literally."""

import re
import unicodedata

# Only potential inline syntax is escaped, so that `num_layers=[1, 2]` remains readable in a terminal.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*|{}]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])|(?<=www)\.|:(?=//)|[<>&~$@]", re.I)
# Not every Markdown dialect accepts a backslash before these characters.
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"} | {character: f"&#{ord(character)};" for character in "~$@:"}
_BOOLEAN_OR_DATE = re.compile(
    r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]?\d[-/ \d]*", re.I
)


def escape_control_characters(text: str) -> str:
    """Return `text` with escape sequences for control characters, which have no glyph and are invalid in SVG."""
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cn", "Cs") else character
        for character in text
    )


def escape_markdown(text: str) -> str:
    """Return `text` as the content of one table cell, without markup or terminal control sequences."""
    return _MARKDOWN_SYNTAX.sub(
        lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), escape_control_characters(" ".join(text.split()))
    )


def escape_spreadsheet_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would parse `text` as a formula, number, boolean or date."""
    text = escape_control_characters(text)
    return text if text[:1].isalpha() and not _BOOLEAN_OR_DATE.fullmatch(text) else f"'{text}"
