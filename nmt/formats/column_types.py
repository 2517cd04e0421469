"""Checks that the first two columns of a table without a header contain text rather than metadata."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from statistics import mean

from nmt.formats.columns import AmbiguousColumnsError
from nmt.text.lines import is_blank

_MIN_MATCH_RATIO = 0.75  # of a column's non-blank cells; the rest may be an unrecognized header or missing values
_MAX_DISTINCT_RATIO = (
    0.2  # a column with fewer distinct values contains categories, such as a domain or a language code
)
_MAX_LENGTH_RATIO = 2.5  # between the mean lengths of a source column and its translation
_URL = r"(?:[a-z]+://|www\.)\S+"
_IDENTIFIER = re.compile(rf"{_URL}|(?=[!-~]+$).*(?:[\d/\\_@=|#]|\w[.:]\w).*", re.IGNORECASE)
_SCORE_HASH_OR_URL = re.compile(
    rf"{_URL}|[-+]?\d[.,]\d+(?:e[-+]?\d+)?|(?=.*[a-f])(?=.*\d)[\da-f-]{{16,}}", re.IGNORECASE
)
_RECORD_ID = re.compile(r"[a-z_#-]*\d+", re.IGNORECASE)


def check_text_columns(rows: Sequence[Sequence[str]], location: str, is_glossary: bool) -> None:
    """Raise `AmbiguousColumnsError` unless columns 1 and 2 of the sample `rows` are plausibly parallel text."""
    columns = [[cell.strip() for cell in cells if not is_blank(cell)] for cells in zip_longest(*rows, fillvalue="")]
    if any(columns[2:]):
        error_message = _find_wide_table_error(columns, is_glossary)
    else:
        error_message = None if is_glossary else _find_two_column_error(columns[:2])
    if error_message:
        candidates = [
            column_number for column_number, cells in enumerate(columns, start=1) if not _describe_metadata(cells)
        ]
        source, target = candidates[:2] if len(candidates) > 1 and candidates[:2] != [1, 2] else ("SOURCE", "TARGET")
        raise AmbiguousColumnsError(
            f"{location}: the table has no recognized header, and {error_message}.",
            f"Set `data.columns` to the source and target column numbers or names: data.columns=[{source},{target}].",
        )


def _find_wide_table_error(columns: list[list[str]], is_glossary: bool) -> str | None:
    """Return why the first two of three or more `columns` are not a source and its translation, or None."""
    for column_number, cells in enumerate(columns[:2], start=1):
        if is_glossary and column_number == 2 and not _is_numeric_or_identifier(cells):
            return None  # a glossary's targets may be blank, repeated, or far longer than its sources
        if description := _describe_metadata(cells):
            return f"column {column_number} {description}"
    # Both units must differ: CJK text is short in characters, and Thai text is long in bytes.
    character_ratio = mean(map(len, columns[0])) / mean(map(len, columns[1]))
    byte_ratio = _get_mean_byte_count(columns[0]) / _get_mean_byte_count(columns[1])
    if min(character_ratio, byte_ratio) > _MAX_LENGTH_RATIO or max(character_ratio, byte_ratio) < 1 / _MAX_LENGTH_RATIO:
        return f"columns 1 and 2 differ in mean length by a factor of over {_MAX_LENGTH_RATIO}"
    return None


def _find_two_column_error(columns: list[list[str]]) -> str | None:
    """Return why one of the two `columns` is not text, or None. Class labels, dates and image paths are accepted."""
    for column_number, cells in enumerate(columns, start=1):
        if _is_mostly_true([bool(_SCORE_HASH_OR_URL.fullmatch(cell)) for cell in cells]):
            return f"column {column_number} contains scores, hashes or URLs, such as {cells[-1]!r:.60}"
    sources, targets = columns
    has_record_ids = _is_mostly_true([bool(_RECORD_ID.fullmatch(cell)) for cell in sources])
    if has_record_ids and _is_mostly_true([" " in cell for cell in targets]):
        return f"column 1 contains ids, such as {sources[-1]!r:.60}"
    return None


def _describe_metadata(cells: list[str]) -> str | None:
    """Return why the column with these non-blank `cells` is not text, or None if it is."""
    if not cells:
        return "is empty"
    if _is_numeric_or_identifier(cells):
        return f"contains numbers, ids or URLs, such as {cells[-1]!r:.60}"
    if len(cells) > 1 and len(set(cells)) <= max(1, _MAX_DISTINCT_RATIO * len(cells)):
        return f"contains repeated values, such as {cells[-1]!r:.60}"
    return None


def _is_numeric_or_identifier(cells: list[str]) -> bool:
    return _is_mostly_true(
        [
            sum(map(str.isdigit, cell)) >= sum(map(str.isalpha, cell)) or bool(_IDENTIFIER.fullmatch(cell))
            for cell in cells
        ]
    )


def _is_mostly_true(matches: list[bool]) -> bool:
    return bool(matches) and sum(matches) >= _MIN_MATCH_RATIO * len(matches)


def _get_mean_byte_count(cells: list[str]) -> float:
    return mean(len(cell.encode()) for cell in cells)
