"""Readers for the record formats JSON Lines and Parquet."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nmt.data.cache import create_temporary_file
from nmt.data.readers.corpus_source import TranslationUnit
from nmt.errors import UserError
from nmt.formats.columns import ColumnSelection, LanguagePair, find_document_column, select_columns
from nmt.io.compression import DECOMPRESSORS, open_decompressed
from nmt.text import is_blank, read_lines
from nmt.text.lines import BLOCK_SIZE, MAX_LINE_LENGTH, join_wrapped_lines

_SCHEMA_SAMPLE_SIZE = 1000  # records scanned for field names, since the first ones may lack a field
_PARQUET_BATCH_SIZE = 256  # small, since a row may be large
_JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)  # keeps number literals
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")


def read_jsonl(
    path: Path, languages: LanguagePair, columns: ColumnSelection | None, documents: int | str | None, encoding: str
) -> Iterator[TranslationUnit]:
    """Yield one unit per record of `path`. `columns`, or else `languages`, selects the source and target fields."""
    lines = (
        (f"{path}, line {row_number}", line) for row_number, line in enumerate(read_lines(path, encoding), start=1)
    )
    records = ((location, _parse_record(line, location)) for location, line in lines if not is_blank(line))
    if not (first_records := list(islice(records, _SCHEMA_SAMPLE_SIZE))):
        return
    names = list({name: None for _, record in first_records for name in record})
    fields = _select_fields(names, languages, columns, documents, path)
    for location, record in chain(first_records, records):
        yield _build_unit([record.get(field) for field in fields], location)


def read_parquet(
    path: Path, languages: LanguagePair, columns: ColumnSelection | None, documents: int | str | None
) -> Iterator[TranslationUnit]:
    """Yield one unit per row of `path`. `columns`, or else `languages`, selects the source and target fields."""
    import pyarrow
    import pyarrow.parquet

    with ExitStack() as stack:
        stream: Any = stack.enter_context(open_decompressed(path))
        if path.suffix.lower() in DECOMPRESSORS:  # Parquet needs a seekable file: its metadata is in the footer
            stream = stack.enter_context(create_temporary_file(iter(partial(stream.read, BLOCK_SIZE), b"")))
        try:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=BLOCK_SIZE, pre_buffer=False)
            names = file.schema_arrow.empty_table().flatten().column_names
            fields = _select_fields(names, languages, columns, documents, path)
            batches = file.iter_batches(_PARQUET_BATCH_SIZE, columns=fields, use_threads=False)
            tables = (pyarrow.Table.from_batches([batch]).flatten() for batch in batches)
            rows = (
                row for table in tables for row in zip(*(table[field].to_pylist() for field in fields), strict=True)
            )
            for row_number, row in enumerate(rows, start=1):
                yield _build_unit(row, f"{path}, row {row_number}")
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise UserError(f"{path} is truncated, corrupt or not a Parquet file ({error!s:.200}).") from None


def _parse_record(line: str, location: str) -> dict[str, Any]:
    """Return the fields of the JSON object `line`, with nested ones under dotted names. `location` prefixes errors."""
    try:
        record = _JSON_DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        record = getattr(error, "msg", "nested too deeply")
    if not isinstance(record, dict):
        reason = record if isinstance(record, str) and not line.lstrip().startswith(("[", '"')) else "not an object"
        raise UserError(
            f'{location}: each line must be one JSON object, such as {{"en": "Hi", "de": "Hallo"}} ({reason:.80}). '
            "`jq -c '.[]'` converts a JSON array to JSON Lines."
        )
    fields: dict[str, Any] = {}
    for name, value in record.items():
        fields |= (
            {f"{name}.{key}": nested_value for key, nested_value in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return fields


def _select_fields(
    names: list[str], languages: LanguagePair, columns: ColumnSelection | None, documents: int | str | None, path: Path
) -> list[str]:
    """Return the items of `names` that hold the source, the target and, if present, the document id."""
    requested_names = [*(columns or ()), documents]
    short_names = [name if name in requested_names else name.removeprefix("translation.") for name in names]
    indices = (
        *select_columns(short_names, languages, columns, str(path)),
        find_document_column(documents, short_names, str(path)),
    )
    return [names[index] for index in indices if index is not None]


def _build_unit(values: Sequence[Any], location: str) -> TranslationUnit:
    source, target, *document = values
    return (
        _parse_text(source, location),
        _parse_text(target, location),
        "" if document in ([], [None]) else str(document[0]),
    )


def _parse_text(value: Any, location: str) -> str:
    if value is None or type(value) is int:  # a class label may be an integer
        return "" if value is None else str(value)
    if not isinstance(value, str):
        raise UserError(f"{location}: expected text, but got {value!r:.80}. Check `data.columns`.")
    if len(value) > MAX_LINE_LENGTH:
        raise UserError(f"{location}: a field exceeds {MAX_LINE_LENGTH:,} characters. Split it into sentences.")
    if _SURROGATE_PATTERN.search(value):
        raise UserError(f"{location}: the text has an unpaired surrogate escape, such as \\ud83d. Fix or remove it.")
    return join_wrapped_lines(value)
