"""Reader for the line-aligned files of a test set."""

import logging
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from nmt.errors import UserError
from nmt.formats.identification import MARKDOWN, SAMPLE_LINE_COUNT, TEXT, identify_text
from nmt.io.compression import get_file_extension
from nmt.text import check_and_trim_line_counts, is_blank, read_lines

logger = logging.getLogger(__name__)

STANDARD_INPUT = "-"

LinesByFile = dict[str, list[str]]


def read_test_set(
    hypotheses: Sequence[str],
    references: Sequence[str],
    source: str | None = None,
    encoding: str = "utf-8",
    *,
    force_text: bool = False,
) -> LinesByFile:
    """Return the lines of the files `hypotheses`, `references` and `source` by file name; `-` is standard input.

    Raises `UserError` if the line counts differ, or if a file has a structured format and `force_text` is False.
    """
    names = [*references, *hypotheses, *([source] if source else [])]
    if names.count(STANDARD_INPUT) > 1:
        raise UserError(
            f"Standard input can be read only once, but '-' is specified {names.count(STANDARD_INPUT)} times. "
            "Use file paths for the other inputs."
        )
    files = {name: _read_file(name, encoding, force_text) for name in dict.fromkeys(names)}
    for name in references:
        if all(map(is_blank, files[name])):
            raise UserError(
                f"Found no text in {_get_display_name(name)}. A reference file needs one sentence per line."
            )
    check_and_trim_line_counts({_get_display_name(name): lines for name, lines in files.items()})
    _warn_about_mixed_normalization({name: files[name] for name in (*references, *hypotheses)})
    return files


def _read_file(name: str, encoding: str, force_text: bool) -> list[str]:
    source = sys.stdin.buffer if name == STANDARD_INPUT else Path(name)
    lines = list(read_lines(source, encoding, _get_display_name(name)))
    detected_format = (
        TEXT if force_text else identify_text("\n".join(lines[:SAMPLE_LINE_COUNT]), get_file_extension(Path(name)))
    )
    if detected_format not in (TEXT, MARKDOWN):
        raise UserError(
            f"{_get_display_name(name)} is {detected_format}, whose syntax would be scored as text. "
            "Use plain text with one sentence per line, or add --format text."
        )
    return lines


def _warn_about_mixed_normalization(files: LinesByFile) -> None:
    """Log a warning if only some of `files` are in NFC.

    sacreBLEU treats composed and decomposed characters as different. Normalizing would change published scores.
    """
    non_nfc_lines = {
        name: [line_number for line_number, line in enumerate(lines, 1) if not unicodedata.is_normalized("NFC", line)]
        for name, lines in files.items()
    }
    for name, line_numbers in non_nfc_lines.items():
        if line_numbers and not all(non_nfc_lines.values()):
            logger.warning(
                "%s, line %d (%d lines in total): not in Unicode form NFC, so equivalent characters may not match. "
                "Normalize the file to NFC to compare them as equal.",
                _get_display_name(name),
                line_numbers[0],
                len(line_numbers),
            )


def _get_display_name(name: str) -> str:
    return "standard input" if name == STANDARD_INPUT else name
