"""The interface between the format-specific readers and `CorpusReader`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nmt.formats.columns import LanguagePair

TranslationUnit = tuple[str, str, str]
"""One parsed row of a corpus file: `(source, target, document_id)`. A missing `document_id` is the empty string."""


class CorpusSource(NamedTuple):
    """One resolved corpus. The cache assumes that the contents of `files` and `settings` determine its units."""

    name: str
    read_units: Callable[[], Iterator[TranslationUnit | None]]  # yields None for an untranslated unit
    languages: LanguagePair
    files: list[Path]
    settings: list[Any]
    has_inline_codes: bool = False
    weight: float = 1.0
