"""Readers for TMX translation memories and XLIFF 1 and 2 documents. Inline codes become placeholders."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nmt.data.readers.corpus_source import TranslationUnit
from nmt.data.readers.xliff_states import is_unconfirmed
from nmt.errors import UserError
from nmt.formats.columns import ColumnSelection, LanguagePair, select_columns
from nmt.formats.inline_codes import InlineCodes, get_local_name
from nmt.formats.xliff import (
    UNIT_TAGS,
    UNTRANSLATED_STATES,
    get_file_element,
    get_language_pair,
    get_marked_segments,
    is_source_copy,
    is_translatable,
    normalize_language_tag,
)
from nmt.formats.xml import XML_LANG, find_child, get_element_text, get_root_name, stream_elements
from nmt.text import is_blank

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_DOCUMENT_PROPERTY = re.compile(r"(x-)?(doc|document|file)[-_ ]?(id|name)?", re.IGNORECASE)


def read_translation_memory(
    path: Path, languages: LanguagePair, columns: ColumnSelection | None, include_unconfirmed: bool = False
) -> Iterator[TranslationUnit | None]:
    """Yield the units of `path`, with None for an untranslated or unconfirmed one. `columns` are language tags."""
    if columns and not all(isinstance(column, str) for column in columns):  # column indices apply only to tables
        columns = None
    readers: dict[str, Callable[..., Iterator[TranslationUnit | None]]] = {
        "tmx": _read_tmx,
        "xliff": partial(_read_xliff, include_unconfirmed=include_unconfirmed),
    }
    if (root := get_root_name(path)) not in readers:
        raise UserError(f"{path} has the root element <{root:.80}>, but <tmx> or <xliff> is required. Export it again.")
    return readers[root](path, languages, columns)


def _read_tmx(path: Path, languages: LanguagePair, columns: ColumnSelection | None) -> Iterator[TranslationUnit | None]:
    tags = list(
        {
            _get_language_tag(variant): None
            for unit in stream_elements(path, "tu")
            for variant in unit.iterchildren("{*}tuv")
        }
    )
    if not tags:
        return
    selected_tags = _select_language_tags(tags, languages, columns, path)
    for unit in stream_elements(path, "tu"):
        segments = {
            _get_language_tag(variant): find_child(variant, "seg")
            for variant in unit.iterchildren("{*}tuv", reversed=True)
        }
        properties = (
            prop.text for prop in unit.iterchildren("{*}prop") if _DOCUMENT_PROPERTY.fullmatch(prop.get("type", ""))
        )
        yield _build_unit(segments.get(selected_tags[0]), segments.get(selected_tags[1]), next(properties, None) or "")


def _select_language_tags(
    tags: list[str], languages: LanguagePair, columns: ColumnSelection | None, path: Path
) -> LanguagePair:
    """Return the source and target items of `tags`.

    Raise `UserError` if `columns` is unset and a selected tag has variants, such as `en` and `en-US`: unlike table
    columns, each may hold different units, and selecting one would silently drop the others.
    """
    source, target = (tags[index] for index in select_columns(tags, languages, columns, str(path)))
    for tag in () if columns else (source, target):
        if variants := [
            other_tag for other_tag in tags if other_tag.startswith(f"{tag}-") and other_tag not in (source, target)
        ]:
            raise UserError(
                f"{path}: '{tag}' matches {' and '.join([tag, *variants]):.120}. Choose one in `data.columns`, "
                f"as in [{source}, {target}], or list the file once for each with different `columns`."
            )
    return source, target


def _get_language_tag(variant: Element) -> str:
    return normalize_language_tag(variant.get(XML_LANG) or variant.get("lang"))  # `lang` predates TMX 1.3


def _read_xliff(
    path: Path, languages: LanguagePair, columns: ColumnSelection | None, include_unconfirmed: bool
) -> Iterator[TranslationUnit | None]:
    translated_units = (
        unit for unit in stream_elements(path, *UNIT_TAGS) if any(map(get_element_text, unit.iter("{*}target")))
    )
    tags = list({tag: None for unit in translated_units for tag in get_language_pair(unit, languages)})
    selected_tags = _select_language_tags(tags, languages, columns, path) if tags else languages
    for unit in stream_elements(path, *UNIT_TAGS):
        declared_tags, file = get_language_pair(unit, languages), get_file_element(unit)
        is_selected = declared_tags in (selected_tags, selected_tags[::-1]) and is_translatable(unit)
        for source, target in _iterate_segments(unit):
            sides = (source, target) if declared_tags == selected_tags else (target, source)
            is_usable = is_selected and target is not None and (include_unconfirmed or not is_unconfirmed(target))
            yield _build_unit(*sides, file.get("original") or file.get("id") or "") if is_usable else None


def _iterate_segments(unit: Element) -> Iterator[tuple[Element | None, Element | None]]:
    """Yield `(source, target)` for each segment of `unit`. `target` is None if it is missing or untranslated."""
    if get_local_name(unit) == "unit":
        for segment in unit.iterchildren("{*}segment"):
            source, target = find_child(segment, "source"), find_child(segment, "target")
            yield source, None if target is None or is_source_copy(source, target) else target
        return
    target = find_child(unit, "target")
    if target is not None and target.get("state") in UNTRANSLATED_STATES:
        target = None
    sources, targets = get_marked_segments(find_child(unit, "seg-source")), get_marked_segments(target)
    if sources and targets:
        yield from ((source, targets.get(segment_id)) for segment_id, source in sources.items())
    else:
        yield find_child(unit, "source"), target


def _build_unit(source: Element | None, target: Element | None, document_id: str) -> TranslationUnit | None:
    if source is None or target is None:
        return None
    codes = InlineCodes(source)
    sides = codes.source, codes.read_target(target)
    return None if any(map(is_blank, sides)) else (*sides, document_id)
