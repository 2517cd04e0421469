"""Selects the source and target among a table's column names, or among a file's language tags."""

from collections.abc import Sequence

from nmt.errors import UserError
from nmt.text.languages import LanguagePair, get_base_language

ColumnSelection = tuple[int | str, int | str]
"""`(source_column, target_column)`, each a name or a 1-based column number."""

COLUMN_NAME_PAIRS = [
    ("source", "target"),
    ("src", "tgt"),
    ("src", "trg"),
    ("term", "translation"),
    ("source term", "target term"),
]
_DOCUMENT_COLUMN_NAMES = "document", "document_id", "doc", "doc_id", "docid"


class AmbiguousColumnsError(UserError):
    """The columns cannot be inferred. `hint` names corpus config keys, so glossaries use `message_without_hint`."""

    def __init__(self, message: str, hint: str = "") -> None:  # unpickling passes only the full message
        super().__init__(f"{message} {hint}".strip())
        self.message_without_hint = message


def find_columns_by_name(column_name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that equal `column_name`, ignoring case."""
    return [i for i, name in enumerate(names) if _normalize_name(name) == _normalize_name(column_name)]


def find_columns_by_language(tag: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that equal `tag`, or else extend it, or else have its base language."""
    language_matches = [i for i, name in enumerate(names) if get_base_language(name) == get_base_language(tag)]
    extended_tags = [i for i in language_matches if _normalize_name(names[i]).startswith(f"{_normalize_name(tag)}-")]
    return (
        find_columns_by_name(tag, names) or (extended_tags if "-" in _normalize_name(tag) else []) or language_matches
    )


def find_language_columns(names: Sequence[str], languages: LanguagePair) -> tuple[int, int] | None:
    """Return the source and target indices if `names` uniquely match `languages` or a `COLUMN_NAME_PAIRS` entry."""
    for pair in (languages, *COLUMN_NAME_PAIRS):
        match [find_columns_by_language(name, names) for name in pair]:
            case [[source], [target]] if source != target:
                return source, target
    return None


def select_columns(
    names: Sequence[str], languages: LanguagePair, columns: ColumnSelection | None, location: str
) -> tuple[int, int]:
    """Return the source and target indices in `names`: of `columns` if set, or else inferred from `languages`."""
    if columns:
        return find_column(columns[0], names, location), find_column(columns[1], names, location)
    if indices := find_language_columns(names, languages):
        return indices
    for tag in languages:
        if len(variants := [names[i].strip() for i in find_columns_by_language(tag, names)]) > 1:
            raise AmbiguousColumnsError(
                f"{location}: '{tag}' matches {' and '.join(variants):.120}.",
                "Select one with `data.source_lang`, `data.target_lang` or `data.columns`.",
            )
    raise AmbiguousColumnsError(
        f"{location}: cannot find columns for {' and '.join(languages)} in {list(names)!r:.200}.",
        "Check the language pair, or set `data.columns` to two of these names or to column numbers.",
    )


def find_column(column: int | str, names: Sequence[str], location: str) -> int:
    """Return the index in `names` of `column`, a name or a 1-based number. Errors start with `location`."""
    indices = find_columns_by_name(column, names) if isinstance(column, str) else [column - 1] * (column <= len(names))
    if len(indices) != 1:
        message = (
            f"expected exactly one column named '{column}'"
            if isinstance(column, str)
            else f"there is no column {column}"
        )
        raise UserError(
            f"{location}: {message}, among {list(names)!r:.200}. Use one of these names, or a column number."
        )
    return indices[0]


def find_document_column(column: int | str | None, names: Sequence[str], location: str) -> int | None:
    """Return the index of the document id column: `column` if set, or else a conventional name in `names`, or None."""
    if column:
        return find_column(column, names, location)
    return next((i for name in _DOCUMENT_COLUMN_NAMES for i in find_columns_by_name(name, names)), None)


def _normalize_name(name: str) -> str:
    return name.strip().casefold().replace("_", "-")
