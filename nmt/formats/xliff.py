"""Accessors for the attributes, languages and segments of XLIFF 1 and 2 units."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nmt.formats.columns import find_columns_by_language
from nmt.formats.xml import XML_LANG, find_child, get_element_text
from nmt.text.languages import LanguagePair, normalize_language_tag

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

SUFFIXES = ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"
UNIT_TAGS = "trans-unit", "unit"
UNTRANSLATED_STATES = "new", "needs-translation"  # values of a target's `state` in XLIFF 1


def get_file_element(unit: Element) -> Element:
    return next(unit.iterancestors("{*}file"), unit)


def get_inherited_attribute(element: Element, attribute: str) -> str | None:
    """Return the value of `attribute` on `element` or its nearest ancestor that sets it, or None."""
    return next(filter(None, (node.get(attribute) for node in (element, *element.iterancestors()))), None)


def is_translatable(unit: Element) -> bool:
    return get_inherited_attribute(unit, "translate") != "no"


def is_source_copy(source: Element | None, target: Element) -> bool:
    """Return whether `target` equals `source` and is marked untranslated (in XLIFF 2, on its segment)."""
    is_untranslated = target.get("state") in UNTRANSLATED_STATES or target.getparent().get("state") == "initial"
    return is_untranslated and get_element_text(source) == get_element_text(target)


def get_language_pair(unit: Element, languages: LanguagePair) -> LanguagePair:
    """Return the language tags of `unit`. The target defaults to the entry of `languages` that is not the source."""
    file, root, target = get_file_element(unit), unit.getroottree().getroot(), find_child(unit, "target")
    source_tag = normalize_language_tag(file.get("source-language") or root.get("srcLang") or languages[0])
    target_tag = (
        file.get("target-language")
        or root.get("trgLang")
        or (target is not None and target.get(XML_LANG))
        or languages[bool(find_columns_by_language(languages[0], [source_tag]))]
    )
    return source_tag, normalize_language_tag(target_tag)


def get_marked_segments(element: Element | None) -> dict[str, Element]:
    """Return the segment markers of `element`, an XLIFF 1 `seg-source` or `target`, by their `mid`."""
    markers = () if element is None else element.iter("{*}mrk")
    return {marker.get("mid"): marker for marker in markers if marker.get("mtype") == "seg"}
