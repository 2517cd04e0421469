"""XLIFF 1 and 2 documents. Missing and empty targets are filled; all other content is preserved."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import islice
from typing import TYPE_CHECKING

from nmt.documents.base import Document
from nmt.errors import UserError
from nmt.formats.identification import XLIFF
from nmt.formats.inline_codes import InlineCodes
from nmt.formats.xliff import (
    UNIT_TAGS,
    get_inherited_attribute,
    get_language_pair,
    get_marked_segments,
    is_source_copy,
    is_translatable,
)
from nmt.formats.xml import XML_SPACE, find_child, get_element_text, get_local_name, parse_xml, serialize_xml
from nmt.text.languages import LanguagePair, are_different_languages
from nmt.text.lines import is_blank

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

logger = logging.getLogger(__name__)

_MACHINE_TRANSLATION_ATTRIBUTES = {  # by element name
    "target": {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"},  # XLIFF 1
    "segment": {"state": "translated", "subState": "nmt:machine-translation"},  # XLIFF 2
}


class XliffFormat:
    """XLIFF 1 and 2. The output has the encoding and line endings of the input."""

    name = "xliff"
    description = XLIFF

    def read_language_pair(self, data: bytes, name: str = "input") -> LanguagePair:
        first_unit = next(_iterate_units(parse_xml(data, name)), None)
        return ("", "") if first_unit is None else get_language_pair(first_unit, ("", ""))

    def parse(self, data: bytes, languages: LanguagePair, *, name: str = "input", encoding: str = "utf-8") -> Document:
        return XliffDocument(data, languages, name)


class XliffDocument:
    """Has one segment per untranslated source, or per line of it with `xml:space="preserve"`."""

    segment_description = "the sources to translate"

    def __init__(self, data: bytes, languages: LanguagePair, name: str) -> None:
        self._root = parse_xml(data, name)
        if (root_name := get_local_name(self._root)) != "xliff":
            raise UserError(f"{name} is not XLIFF: its root element is <{root_name:.80}>. Export it as XLIFF.")
        self._target_lang = languages[1]
        self._line_ending = b"\r\n" if b"\r\n" in data else b"\n"
        self._targets = [
            (InlineCodes(source, keep_line_breaks=get_inherited_attribute(source, XML_SPACE) == "preserve"), target)
            for unit in _select_units(self._root, languages, name)
            for source, target in self._iterate_empty_targets(unit)
        ]
        self.segments = [line for codes, _ in self._targets for line in codes.source.split("\n")]

    def render(self, translations: Sequence[str]) -> bytes:
        lines = iter([
            translation + segment[len(segment.rstrip()) :]  # preserves trailing whitespace
            for segment, translation in zip(self.segments, translations, strict=True)
        ])  # fmt: skip
        for codes, target in self._targets:
            _clear_content(target)
            codes.write_target("\n".join(islice(lines, codes.source.count("\n") + 1)), target)
        logger.info(f"Filled {len(self._targets):,} empty targets.")
        return serialize_xml(self._root, self._line_ending)

    def _iterate_empty_targets(self, unit: Element) -> Iterator[tuple[Element, Element]]:
        """Yield `(source, target)` for each untranslated source of `unit`, creating the empty target if necessary."""
        for parent in unit.iterchildren("{*}segment") if get_local_name(unit) == "unit" else [unit]:
            source, target = find_child(parent, "source"), find_child(parent, "target")
            segmented_source = find_child(parent, "seg-source")
            source_segments = get_marked_segments(segmented_source)
            if source is None or is_blank(get_element_text(source)):
                continue
            if target is not None and is_source_copy(source, target):
                _clear_content(target)
            if _is_empty(target):
                template = source if segmented_source is None else segmented_source
                target = _create_target(template, target, copy_segments=bool(source_segments))
            elif not source_segments:
                continue
            pairs = [(source, target)]
            if source_segments:
                pairs = [
                    (source_segments[segment_id], marker)
                    for segment_id, marker in get_marked_segments(target).items()
                    if segment_id in source_segments and _is_empty(marker)
                ]
            if pairs:
                self._mark_machine_translation(unit, target if parent is unit else parent)
            yield from pairs

    def _mark_machine_translation(self, unit: Element, element: Element) -> None:
        """Set the state of `element`, an XLIFF 1 target or XLIFF 2 segment, and revoke the approval of its `unit`."""
        element_name = get_local_name(element)
        element.attrib.update(_MACHINE_TRANSLATION_ATTRIBUTES[element_name])
        if unit.get("approved") == "yes":
            unit.set("approved", "no")
        if element_name == "segment" and not self._root.get("trgLang"):  # XLIFF 2 requires it if a target exists
            self._root.set("trgLang", self._target_lang)


def _iterate_units(root: Element) -> Iterator[Element]:
    return root.iter(*(f"{{*}}{tag}" for tag in UNIT_TAGS))


def _select_units(root: Element, languages: LanguagePair, name: str) -> list[Element]:
    """Return the translatable units of `root` for `languages`. Raise `UserError` if all have other languages."""
    units = list(_iterate_units(root))
    matching_units = [
        unit for unit in units if not any(map(are_different_languages, get_language_pair(unit, languages), languages))
    ]
    if units and not matching_units:
        raise UserError(
            f"{name} is from {' to '.join(get_language_pair(units[0], languages)):.80}, "
            f"and the model translates {' to '.join(languages)}. Use a model for the document's language pair."
        )
    return list(filter(is_translatable, matching_units))


def _is_empty(target: Element | None) -> bool:
    return target is None or (not len(target) and is_blank(target.text or ""))


def _clear_content(element: Element) -> None:
    """Remove the text and children of `element`, but not its attributes."""
    element.text, element[:] = None, []


def _create_target(source: Element, target: Element | None, copy_segments: bool) -> Element:
    """Return `target`, or a new one inserted after `source`. With `copy_segments`, add the emptied source segments."""
    if target is None:
        target = source.makeelement(source.tag.removesuffix(get_local_name(source)) + "target")
        if space_mode := source.get(XML_SPACE):
            target.set(XML_SPACE, space_mode)
        previous = source.getprevious()
        target.tail, source.tail = source.tail, source.getparent().text if previous is None else previous.tail
        source.getparent().insert(source.getparent().index(source) + 1, target)
    if copy_segments:
        target.text = source.text
        target.extend(map(deepcopy, source))
        for marker in get_marked_segments(target).values():
            _clear_content(marker)
    return target
