"""Resolution of a configured corpus location to its files and the reader for their format."""

import os
from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from nmt.data.config import CorpusConfig, CorpusConfigs, DataConfig, normalize_corpus_configs
from nmt.data.readers.corpus_source import CorpusSource, TranslationUnit
from nmt.data.readers.huggingface import open_dataset, read_dataset
from nmt.data.readers.jsonl_parquet import read_jsonl, read_parquet
from nmt.data.readers.language_check import check_language_direction
from nmt.data.readers.tmx_xliff import read_translation_memory
from nmt.errors import UserError
from nmt.formats import xliff
from nmt.formats.columns import ColumnSelection, LanguagePair
from nmt.formats.tables import read_table
from nmt.io.compression import DECOMPRESSORS, get_file_extension
from nmt.io.hub import HUB_PREFIX, format_hub_hint, is_repository_id, parse_hub_name
from nmt.text import read_lines

_JSON_FORMATS = {".jsonl", ".ndjson", ".json"}
_XML_FORMATS = {".tmx", ".xml", *xliff.SUFFIXES}
_WORKBOOK_FORMATS = {".xls", ".xlsx", ".ods"}
_STRUCTURED_FORMATS = {".parquet", *_JSON_FORMATS, *_XML_FORMATS, *_WORKBOOK_FORMATS}
_DATASET_FORMATS = {".arrow", ".parquet", ".json", ".jsonl"}


def resolve_corpus_sources(
    locations: CorpusConfigs, config: DataConfig, split: str, with_documents: bool
) -> list[CorpusSource]:
    """Return one `CorpusSource` per item of `locations`. `split` is the default split of a Hugging Face dataset."""
    resolved = [_resolve_corpus_config(location, config) for location in normalize_corpus_configs(locations)]
    if not with_documents:
        resolved = [location.model_copy(update={"documents": None}) for location in resolved]
    return [_build_source(location, config, split)._replace(weight=location.weight) for location in resolved]


def _build_source(location: CorpusConfig, config: DataConfig, split: str) -> CorpusSource:
    languages, encoding = (config.source_lang, config.target_lang), location.encoding or config.encoding
    if location.source:
        files = [_expand_path(name) for name in (location.source, location.target, location.documents) if name]
        if files[0] == files[1]:
            raise UserError(f"{files[0]} is both the source and the target file. Set {{source: FILE, target: FILE}}.")
        if structured_file := next((file for file in files if get_file_extension(file) in _STRUCTURED_FORMATS), None):
            raise UserError(
                f"{structured_file} is not a line-aligned text file. Set it as `path`, not `source` or `target`."
            )
        read_units = partial(_read_aligned_files, files, encoding)
        return CorpusSource(location.source, read_units, languages, files, ["aligned", encoding])
    if location.path:
        documents = int(column) if (column := location.documents or "").isdecimal() else column
        columns = location.columns or config.columns
        path, checks_direction = _expand_path(location.path), split == "train"
        return _build_file_source(
            path, languages, columns, documents, encoding, checks_direction, location.include_unconfirmed
        )
    name = _resolve_dataset_name(str(location.dataset), config)
    table, column_names, files = open_dataset(name, location, split, languages)
    return CorpusSource(
        name,
        partial(read_dataset, name, table, column_names),
        languages,
        files,
        ["dataset", location.split or split, column_names],
    )


def _build_file_source(
    path: Path,
    languages: LanguagePair,
    columns: ColumnSelection | None,
    documents: int | str | None,
    encoding: str,
    checks_direction: bool,
    include_unconfirmed: bool,
) -> CorpusSource:
    def read_units() -> Iterator[TranslationUnit | None]:
        if extension in _XML_FORMATS:
            return read_translation_memory(path, languages, columns, include_unconfirmed)
        if extension in _JSON_FORMATS:
            return read_jsonl(path, languages, columns, documents, encoding)
        if extension == ".parquet":
            return read_parquet(path, languages, columns, documents)
        units = (row[1:4] for row in read_table(path, languages, columns, encoding, documents=documents))
        return check_language_direction(units, languages, path) if checks_direction and not columns else units

    if (extension := get_file_extension(path)) in _WORKBOOK_FORMATS:
        raise UserError(f"{path}: workbooks are not supported. Save the sheet as CSV in UTF-8.")
    settings = [extension, columns, documents, encoding, include_unconfirmed]
    return CorpusSource(str(path), read_units, languages, [path], settings, has_inline_codes=extension in _XML_FORMATS)


def _read_aligned_files(files: list[Path], encoding: str) -> Iterator[TranslationUnit]:
    """Yield one unit per line of `files`: the source file, the target file and an optional file of document ids."""
    rows: Iterator[Any] = zip_longest(*(read_lines(file, encoding) for file in files))
    empty_document_id = ("",) * (3 - len(files))
    for line_index, row in enumerate(rows):
        if None in row:
            line_counts = [line_index] * len(files)
            for remaining_row in chain([row], rows):
                line_counts = [
                    line_count + (line is not None) for line_count, line in zip(line_counts, remaining_row, strict=True)
                ]
            unequal_index = 1 if line_counts[1] != line_counts[0] else 2
            raise UserError(
                f"{files[0]} has {line_counts[0]:,} lines, but {files[unequal_index]} has "
                f"{line_counts[unequal_index]:,}. Line-aligned files must have equal line counts."
            )
        yield row + empty_document_id


def _resolve_corpus_config(location: CorpusConfig, config: DataConfig) -> CorpusConfig:
    """Return `location` with `path` resolved to line-aligned files or a `dataset`. A single file stays in `path`."""
    if location.path is None:
        return location
    if parse_hub_name(location.path):
        return location.model_copy(update={"path": None, "dataset": location.path})
    path = _expand_path(location.path)
    candidate_paths = [f"{path}.{extension}" for extension in (config.source_lang, config.target_lang, "doc")]
    source, target, documents = map(_find_file, candidate_paths)
    if source and target:
        if documents and _is_word_file(Path(documents)):
            documents = None
        files = {"source": source, "target": target, "documents": location.documents or documents}
        return location.model_copy(update={"path": None, **files})
    if source or target:
        raise UserError(
            f"Found {source or target}, but not the parallel file {candidate_paths[bool(source)]} or a compressed form."
        )
    if path.exists() and not path.is_dir():
        return location
    if path.is_dir():
        return location.model_copy(update={"path": None, "dataset": location.path})
    tried_paths = ", ".join([str(path), *candidate_paths[:2]])
    message = f"Cannot find the corpus {location.path}. Tried {tried_paths}, their compressed forms"
    # Comparing suffixes excludes the source and target files of a prefix.
    sibling_names = [file.name for file in path.parent.glob("*") if file.suffix[:2] == path.suffix[:2]]
    close_matches = get_close_matches(path.name, sibling_names, n=1, cutoff=0.85)
    hints = [f"Did you mean {path.with_name(name)}?" for name in close_matches]
    if is_repository_id(location.path) and get_file_extension(path) not in {".tsv", ".csv", *_STRUCTURED_FORMATS}:
        hints.append(format_hub_hint(location.path, "dataset"))
    raise UserError(" ".join([f"{message}.", *hints]))


def _find_file(name: str) -> str | None:
    return next(filter(os.path.exists, (name + extension for extension in ("", *DECOMPRESSORS))), None)


def _is_word_file(path: Path) -> bool:
    """Return whether `path` is a Word or RTF document, which has the same .doc extension as a document id file."""
    with path.open("rb") as file:
        return file.read(5).startswith((b"\xd0\xcf\x11\xe0", b"{\\rtf"))


def _resolve_dataset_name(name: str, config: DataConfig) -> str:
    """Return `hf:OWNER/NAME` for a remote dataset, or the path of an existing directory."""
    if parse_hub_name(name):
        return name
    directory = _expand_path(name)
    if not directory.is_dir():
        if is_repository_id(name):  # only `{dataset: NAME}` reaches this branch
            return HUB_PREFIX + name
        raise UserError(f"Cannot find the dataset directory {directory}.")
    formats = {get_file_extension(file) for file in directory.rglob("*") if file.suffix != ".zip"}
    # `datasets` would read CSV, TSV and text files too, but it alters their cell values and line breaks.
    if not formats & _DATASET_FORMATS or formats & {".csv", ".tsv", f".{config.source_lang}"}:
        prefix = directory / "train"
        raise UserError(
            f"{directory} is a directory, but not a dataset of Arrow, Parquet or JSON files. Specify a file, "
            f"or a prefix: {prefix} expands to {prefix}.{config.source_lang} and .{config.target_lang}."
        )
    return str(directory)


def _expand_path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
