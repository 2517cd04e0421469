"""Reads source and target pairs from a TSV or CSV corpus or glossary."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from nmt.errors import UserError
from nmt.formats.column_types import check_text_columns
from nmt.formats.columns import (
    COLUMN_NAME_PAIRS,
    AmbiguousColumnsError,
    ColumnSelection,
    find_columns_by_language,
    find_columns_by_name,
    find_document_column,
    find_language_columns,
    select_columns,
)
from nmt.formats.delimited import SAMPLE_ROWS, TableRow, read_rows
from nmt.io.compression import get_file_extension
from nmt.text.languages import LanguagePair
from nmt.text.lines import is_blank

_MAX_TITLE_ROWS = 5
_MAX_NAME_WORDS = 3


class TablePair(NamedTuple):
    line_number: int
    source: str
    target: str
    document: str
    other_cells: tuple[tuple[str, str], ...] = ()
    """`(column_name, cell)` for the remaining named columns; set only with `allow_missing_target` and a header."""


def read_table(
    path: Path,
    languages: LanguagePair,
    columns: ColumnSelection | None = None,
    encoding: str = "utf-8",
    *,
    documents: int | str | None = None,
    allow_missing_target: bool = False,
) -> Iterator[TablePair]:
    """Yield a pair for each data row of `path`.

    columns: the source and target columns; by default they are inferred from the header and `languages`
    documents: the name or 1-based number of the document id column
    allow_missing_target: whether a row may end before its target column, as in a glossary
    """
    rows = read_rows(path, encoding, assume_quoting=allow_missing_target)
    if not (leading_rows := list(islice(rows, _MAX_TITLE_ROWS + 1))):
        return
    leading_rows = _skip_title_rows(path, leading_rows, languages, columns)
    first_row = leading_rows[0]
    location = f"{path}, line {first_row.line_number}"
    has_header = _is_header(first_row.cells, languages, columns)
    is_csv = get_file_extension(path) == ".csv"
    if len(first_row.cells) == 1 and not allow_missing_target:
        raise UserError(
            f"{location}: there is no {'comma, semicolon or ' * is_csv}tab. A single corpus file must have "
            "two columns, and a title row must be followed by a header. "
            "For two line-aligned files, specify their common prefix or {source: FILE, target: FILE}."
        )
    if not (has_header or columns):
        leading_rows += islice(rows, SAMPLE_ROWS)
        check_text_columns(
            [row.cells[: max(len(first_row.cells), 2)] for row in leading_rows],
            location,
            is_glossary=allow_missing_target,
        )
    if has_header or columns or _has_ambiguous_header(leading_rows, languages) or _is_wide_csv(path, first_row):
        source_index, target_index = select_columns(first_row.cells, languages, columns, location)
    else:
        source_index, target_index = 0, 1
    document_index = find_document_column(documents, first_row.cells, location) if has_header or documents else None
    width = max(len(first_row.cells), 2)
    min_width = 1 + (source_index if allow_missing_target else max(source_index, target_index))
    # A trailing separator adds an empty cell, which would absorb the shift caused by an unquoted separator.
    used_width = max(_count_columns(first_row.cells), 1 + max(source_index, target_index, document_index or 0))
    allows_unnamed_columns = not is_csv or bool(columns and not has_header)
    other_indices = [
        i for i in range(used_width) if allow_missing_target and has_header and i not in (source_index, target_index)
    ]
    for line_number, cells in chain(leading_rows[has_header:], rows):
        if len(cells) < min_width:
            raise AmbiguousColumnsError(
                f"{path}, line {line_number}: there is no column {min_width}.",
                "Check for a missing separator or a line break inside a sentence, or set `data.columns`.",
            )
        if any(map(str.strip, cells[used_width:])) and not (allows_unnamed_columns and len(cells) <= width):
            raise UserError(
                f"{path}, line {line_number}: {_count_columns(cells)} columns, but line {first_row.line_number} has "
                f"{_count_columns(first_row.cells)}. Check for an unquoted separator inside a sentence, "
                "or name every column in a header."
            )
        cells += [""] * (width - len(cells))
        other_cells = tuple((first_row.cells[i], cells[i]) for i in other_indices) if other_indices else ()
        document_id = "" if document_index is None else cells[document_index]
        yield TablePair(line_number, cells[source_index], cells[target_index], document_id, other_cells)


def _is_header(cells: list[str], languages: LanguagePair, columns: ColumnSelection | None) -> bool:
    """Return whether `cells` contain the names in `columns` or, if it has none, identify `languages`."""
    names = [column for column in columns or () if isinstance(column, str)]
    return (
        all(find_columns_by_name(name, cells) for name in names)
        if names
        else bool(find_language_columns(cells, languages))
    )


def _skip_title_rows(
    path: Path, leading_rows: list[TableRow], languages: LanguagePair, columns: ColumnSelection | None
) -> list[TableRow]:
    """Drop single-cell rows above the header in `leading_rows`. Raise `UserError` for wider rows, which may be data."""
    header_index = next((i for i, row in enumerate(leading_rows) if _is_header(row.cells, languages, columns)), 0)
    if any(_count_nonblank_cells(row) > 1 for row in leading_rows[:header_index]):
        raise UserError(
            f"{path}, line {leading_rows[header_index].line_number}: this is a header, "
            "but multi-column rows precede it. Delete those rows."
        )
    return leading_rows[header_index:]


def _has_ambiguous_header(leading_rows: list[TableRow], languages: LanguagePair) -> bool:
    """Return whether `leading_rows` has a row number column, or a first row that partially matches a header."""
    first_cells = next((row.cells for row in leading_rows if _count_nonblank_cells(row) > 1), leading_rows[0].cells)
    has_row_numbers = any(_count_columns(row.cells) > 2 and row.cells[0].strip().isdigit() for row in leading_rows[:2])
    names = [words for cell in first_cells if len(words := re.findall(r"[^\W_]+", cell)) <= _MAX_NAME_WORDS]
    contains_column_names = any(
        all(any(find_columns_by_language(tag, words) for words in names) for tag in pair) and len(set(pair)) > 1
        for pair in (languages, *COLUMN_NAME_PAIRS)
    )
    return (
        has_row_numbers or contains_column_names or any(find_columns_by_language(tag, first_cells) for tag in languages)
    )


def _is_wide_csv(path: Path, first_row: TableRow) -> bool:
    """Return whether `first_row` is a CSV row with a third cell, which may result from an unquoted comma."""
    return get_file_extension(path) == ".csv" and _count_nonblank_cells(first_row) > 2


def _count_columns(cells: list[str]) -> int:
    """Return the number of `cells`, excluding trailing blank ones."""
    return max((column_number for column_number, cell in enumerate(cells, start=1) if not is_blank(cell)), default=0)


def _count_nonblank_cells(row: TableRow) -> int:
    return sum(not is_blank(cell) for cell in row.cells)
