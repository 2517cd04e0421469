"""The reader for Hugging Face datasets, on the Hub or in a local directory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nmt.config import format_name_suggestion
from nmt.data.config import Columns, CorpusConfig
from nmt.data.corpus import EXAMPLES_PER_BLOCK
from nmt.data.readers.corpus_source import TranslationUnit
from nmt.errors import UserError
from nmt.formats.columns import LanguagePair, find_language_columns
from nmt.io.hub import parse_hub_name

_DATASET_MARKER, _DATASET_DICT_MARKER = "state.json", "dataset_dict.json"  # written by `save_to_disk`


def open_dataset(
    name: str, location: CorpusConfig, default_split: str, languages: LanguagePair
) -> tuple[Any, list[str], list[Path]]:
    """Return `(table, [source_column, target_column], arrow_files)`. `name` is `hf:OWNER/NAME` or a directory."""
    try:
        # Flattening converts a nested `translation` column to `translation.en`, `translation.de`, ...
        table = _load_dataset(name, location, default_split, languages).flatten()
    except UserError:
        raise
    except Exception as error:  # `datasets`, Arrow and network errors have no common base class
        reason = " ".join(str(error.__cause__ or error).split())
        raise UserError(f"Cannot load the dataset {name}: {reason:.300}") from error
    columns = _select_dataset_columns(name, table.column_names, languages, location.columns)
    return table, columns, [Path(file["filename"]) for file in table.cache_files]


def read_dataset(name: str, table: Any, columns: list[str]) -> Iterator[TranslationUnit]:
    """Yield one unit per row of `table` from its two `columns`. `name` identifies the dataset in errors."""
    blocks = table.select_columns(columns).with_format(None).iter(EXAMPLES_PER_BLOCK)
    rows = (row for block in blocks for row in zip(*(block[column] for column in columns), strict=True))
    for row_number, (source, target) in enumerate(rows, start=1):
        if not (isinstance(source, str | None) and isinstance(target, str | None)):
            raise UserError(f"{name}, row {row_number}: expected text, but got {(source, target)!r:.120}.")
        yield source or "", target or "", ""


def _load_dataset(name: str, location: CorpusConfig, default_split: str, languages: LanguagePair) -> Any:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # otherwise even loading a local directory sends a request
    if repository_id := parse_hub_name(name):
        # `datasets` prefers a local directory of the same name, unless it is given a URL.
        path = f"hf://datasets/{repository_id}" if Path(repository_id).exists() else repository_id
    elif any(Path(name, marker).is_file() for marker in (_DATASET_MARKER, _DATASET_DICT_MARKER)):
        return _load_saved_dataset(Path(name), location, default_split)
    else:
        path = str(Path(name).absolute())  # a relative `json` or `parquet` would name a builder of `datasets`
    subset = location.subset or _find_subset(path, languages, is_remote=bool(repository_id))
    return datasets.load_dataset(path, subset, split=location.split or default_split)


def _find_subset(path: str, languages: LanguagePair, is_remote: bool) -> str | None:
    """Return the subset that is named after the language pair in either order, if there is one."""
    import datasets

    candidates = "-".join(languages), "-".join(reversed(languages))
    subsets = datasets.get_dataset_config_names(path)
    if is_remote and subsets == ["default"]:  # offline, this is the result whichever subsets are cached
        for candidate in candidates:
            with suppress(ValueError):
                datasets.load_dataset_builder(path, candidate)
                return candidate
    return next((candidate for candidate in candidates if candidate in subsets), None)


def _load_saved_dataset(directory: Path, location: CorpusConfig, default_split: str) -> Any:
    """Load the output of `save_to_disk`. `split` has the syntax of `load_dataset`, as in `train[:10%]+test`."""
    import datasets

    if location.subset:
        raise UserError(f"The dataset {directory} was written by save_to_disk, so it has no subsets. Remove `subset`.")
    directory = directory.absolute()
    splits = datasets.load_from_disk(directory)
    if isinstance(splits, datasets.Dataset):
        if not location.split:
            return splits
        is_in_dataset_dict = (directory.parent / _DATASET_DICT_MARKER).is_file()
        splits = {directory.name if is_in_dataset_dict else str(splits.split or "train"): splits}
    split = location.split or default_split
    if split in splits:
        return splits[split]
    if missing_splits := {term.partition("[")[0].strip() for term in split.split("+")} - splits.keys():
        name = min(missing_splits)
        raise UserError(f"The dataset {directory} has no split '{name}'. {format_name_suggestion(name, splits)}")
    slices = datasets.ReadInstruction.from_spec(split).to_absolute({key: len(table) for key, table in splits.items()})
    return datasets.concatenate_datasets(
        [splits[split_slice.splitname].select(range(split_slice.from_, split_slice.to)) for split_slice in slices]
    )


def _select_dataset_columns(
    name: str, flat_names: list[str], languages: tuple[str, str], columns: Columns | None
) -> list[str]:
    names = [flat_name.removeprefix("translation.") for flat_name in flat_names]
    if columns and all(column in names for column in columns):
        return [flat_names[names.index(str(column))] for column in columns]
    if not columns and (indices := find_language_columns(names, languages)):
        return [flat_names[index] for index in indices]
    source, target = columns or languages
    raise UserError(
        f"The dataset {name} has no columns '{source}' and '{target}', only {', '.join(names):.200}. "
        "Select two of them: {dataset: NAME, columns: [SOURCE, TARGET]}."
    )
