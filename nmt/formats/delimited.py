"""Parses TSV and CSV files, detecting their separator and quoting convention."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nmt.errors import UserError
from nmt.io.compression import get_file_extension
from nmt.text.lines import MAX_LINE_LENGTH, is_blank, join_wrapped_lines, read_lines

_SEPARATORS = "\t;,"  # ordered by increasing frequency in sentences, which breaks ties
SAMPLE_ROWS = 200
_EXCEL_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_TSV_CELL = re.compile(r'(?:^|\t)("(?:[^"]|"")*+"|[^"\t\n]*+)')


class TableRow(NamedTuple):
    line_number: int
    cells: list[str]


def read_rows(path: Path, encoding: str = "utf-8", assume_quoting: bool = False) -> Iterator[TableRow]:
    """Iterate over the non-blank rows of `path`, parsed as CSV if its extension is `.csv` and otherwise as TSV.

    With `assume_quoting`, quotation marks around a TSV cell are removed if the entire file parses as quoted TSV.
    """
    buffered_lines = None if path.is_file() else list(read_lines(path, encoding))  # a pipe cannot be read twice

    def iterate_lines() -> Iterable[str]:
        return read_lines(path, encoding) if buffered_lines is None else buffered_lines

    if get_file_extension(path) == ".csv":
        rows = _read_csv(path, iterate_lines)
    elif _is_quoted(iterate_lines(), assume_quoting):
        rows = (
            TableRow(line_number, list(map(_unquote_cell, _TSV_CELL.findall(text))))
            for line_number, text in _iterate_quoted_rows(iterate_lines())
        )
    else:
        rows = (TableRow(line_number, text.split("\t")) for line_number, text in enumerate(iterate_lines(), start=1))
    return (row for row in rows if not all(map(is_blank, row.cells)))


def _read_csv(path: Path, iterate_lines: Callable[[], Iterable[str]]) -> Iterator[TableRow]:
    if directive := _EXCEL_SEPARATOR_DIRECTIVE.fullmatch(next(iter(iterate_lines()), "")):
        return islice(_parse_csv(path, iterate_lines(), directive[1]), 1, None)
    separator = max(
        _SEPARATORS, key=lambda separator: _count_consistent_rows(_parse_csv(path, iterate_lines(), separator))
    )
    return _parse_csv(path, iterate_lines(), separator)


def _count_consistent_rows(rows: Iterator[TableRow]) -> int:
    """Return how many of the first `SAMPLE_ROWS` of `rows` have the most frequent column count above one."""
    widths: Counter[int] = Counter()
    with suppress(UserError):  # if this separator is selected, parsing raises the error again
        widths.update(len(row.cells) for row in islice(rows, SAMPLE_ROWS) if len(row.cells) > 1)
    return max(widths.values(), default=0)


def _parse_csv(path: Path, lines: Iterable[str], separator: str) -> Iterator[TableRow]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            yield TableRow(line_number, list(map(join_wrapped_lines, cells)))
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line_number}: this is not valid CSV ({str(error).partition(' - ')[0]}). "
            "A cell that starts with a quote or contains a line break must be fully quoted, "
            'with its inner quotes doubled: """Hi""".'
        ) from None


def _is_quoted(lines: Iterable[str], assume_quoting: bool) -> bool:
    """Return whether all TSV `lines` follow spreadsheet quoting rules. Otherwise quotes are literal text."""
    has_escaped_quotes = has_quoted_separators = False
    is_fully_quoted = True
    widths: set[int] = set()  # column counts if quotes delimit cells
    line_widths: set[int] = set()  # column counts if quotes are literal
    for _, text in _iterate_quoted_rows(lines):
        line_widths.update(line.count("\t") + 1 for line in text.split("\n"))
        if '"' not in text:
            is_fully_quoted = False
            widths.add(text.count("\t") + 1)
            continue
        cells = _TSV_CELL.findall(text)
        if "\t".join(cells) != text or any("\t" in cell and "\n" in cell for cell in cells):
            return False
        widths.add(len(cells))
        has_escaped_quotes |= any('""' in cell[1:-1] for cell in cells)
        has_quoted_separators |= any("\t" in cell or "\n" in cell for cell in cells)
        is_fully_quoted &= all('"' in cell for cell in cells if cell)
    if assume_quoting:
        return True
    return len(widths) == 1 < len(line_widths) if has_quoted_separators else has_escaped_quotes or is_fully_quoted


def _iterate_quoted_rows(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield `(line_number, text)` for each row of `lines`, continuing a row while its quotes are unbalanced."""
    numbered_lines = enumerate(lines, start=1)
    for line_number, text in numbered_lines:
        row_lines, quote_count, row_length = [text], text.count('"'), len(text)
        while quote_count % 2 and row_length <= MAX_LINE_LENGTH and (next_line := next(numbered_lines, None)):
            row_lines.append(next_line[1])
            quote_count, row_length = quote_count + row_lines[-1].count('"'), row_length + len(row_lines[-1]) + 1
        if not is_blank(text):
            yield line_number, "\n".join(row_lines)


def _unquote_cell(cell: str) -> str:
    text = cell[1:-1].replace('""', '"') if '"' in cell else cell
    return join_wrapped_lines(text) if "\n" in text else text
