"""Converts the inline codes of TMX and XLIFF to plain-text placeholders and back.

Paired codes become `<g1>...</g1>`, and standalone codes `<x2/>`. Annotations, such as term markers, are reduced to
their text.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from copy import deepcopy
from itertools import count
from typing import TYPE_CHECKING, Literal, NamedTuple

from nmt.formats.xml import get_element_text, get_local_name
from nmt.text.lines import join_wrapped_lines

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

PLACEHOLDER_PATTERN = re.compile(r"(</?g\d+>|<x\d+/>)")
_CODE_BETWEEN_WORDS = re.compile(r"(?<=[\w.,:;!?])<x\d+/>(?=\w)")
_WRAPPER_TAGS = {"g", "hi", "pc"}
_START_TAGS, _END_TAGS = {"bpt", "bx", "sc"}, {"ept", "ex", "ec"}
_ANNOTATION_TAGS = {"mrk", "sm", "em"}


class _Code(NamedTuple):
    role: Literal["start", "end", "standalone"]
    element: Element
    pair_id: Hashable = None  # equal for a start code and its end code


class InlineCodes:
    """The inline codes of one source segment, numbered in order of appearance."""

    def __init__(self, source: Element, keep_line_breaks: bool = False) -> None:
        self._normalize_line_breaks = str if keep_line_breaks else join_wrapped_lines
        self._code_ids: dict[Hashable, int] = {}
        self._elements: dict[str, Element] = {}
        literals = PLACEHOLDER_PATTERN.findall(get_element_text(source)) if len(source) else []
        reserved_ids = {text.strip("</gx>") for text in literals}  # used by literal text that matches a placeholder
        self._unused_ids = (code_id for code_id in count(1) if str(code_id) not in reserved_ids)
        self.source = self._read_segment(source, self._elements)
        """The source text with placeholders; a single line unless `keep_line_breaks` is set."""

    def read_target(self, target: Element) -> str:
        """Return the text of `target` with placeholders. Codes that also occur in the source have the same ids."""
        return self._read_segment(target, {})

    def write_target(self, text: str, target: Element) -> None:
        """Fill the empty element `target` with `text`, replacing each placeholder by a copy of the source's code."""
        parents = [target]
        for item in PLACEHOLDER_PATTERN.split(text):
            code = self._elements.get(item)
            if code is None:
                _append_text(parents[-1], item)
            elif get_local_name(code) not in _WRAPPER_TAGS:
                parents[-1].append(copy := deepcopy(code))
                copy.tail = None
            elif item.startswith("<g"):
                parents[-1].append(wrapper := target.makeelement(code.tag, code.attrib))
                parents.append(wrapper)
            elif len(parents) > 1:
                parents.pop()

    def _read_segment(self, segment: Element, elements: dict[str, Element]) -> str:
        if not len(segment):
            return self._normalize_line_breaks(segment.text or "")
        texts: list[str] = []
        open_ids: list[int] = []
        occurrence_counts: Counter[Hashable] = Counter()
        for item in _unpair_crossing_codes(list(_iterate_content(segment))):
            if isinstance(item, str):
                texts.append(item)
                continue
            if item.role == "end":
                texts.append(f"</g{open_ids.pop()}>")
            else:
                occurrence_counts[identity := (item.role, _get_code_key(item.element))] += 1
                if (key := (identity, occurrence_counts[identity])) not in self._code_ids:
                    self._code_ids[key] = next(self._unused_ids)
                if item.role == "start":
                    open_ids.append(self._code_ids[key])
                texts.append(("<g{}>" if item.role == "start" else "<x{}/>").format(self._code_ids[key]))
            elements[texts[-1]] = item.element
        return self._normalize_line_breaks("".join(texts))


def strip_inline_codes(text: str) -> str:
    """Remove the placeholders from `text`. A standalone code between words, usually a line break, becomes a space."""
    return PLACEHOLDER_PATTERN.sub("", _CODE_BETWEEN_WORDS.sub(" ", text)) if "<" in text else text


def _iterate_content(parent: Element) -> Iterator[str | _Code]:
    yield parent.text or ""
    for child in parent:
        name = get_local_name(child)
        is_protected = child.get("translate") == "no" or child.get("mtype") == "protected"
        if name in _WRAPPER_TAGS:
            yield from (_Code("start", child, child), *_iterate_content(child), _Code("end", child, child))
        elif name in _START_TAGS | _END_TAGS:
            pair_id = child.get("i") or child.get("rid") or child.get("startRef") or child.get("id")
            yield _Code("start" if name in _START_TAGS else "end", child, pair_id)
        elif name in _ANNOTATION_TAGS and not (name == "mrk" and is_protected):
            yield from _iterate_content(child)
        elif name:  # the content of a code is native markup, not translatable text
            yield _Code("standalone", child)
        yield child.tail or ""


def _unpair_crossing_codes(items: list[str | _Code]) -> list[str | _Code]:
    """Return `items` with start and end codes made standalone if they are unmatched or overlap another pair."""
    start_indices: dict[Hashable, int] = {}
    paired_indices = set()
    for index, item in enumerate(items):
        if isinstance(item, str) or item.role == "standalone":
            continue
        pair_id = item.pair_id, item.element.getparent()  # a pair must not cross a wrapper boundary
        start = start_indices.pop(pair_id, None)
        if item.role == "start":
            start_indices[pair_id] = index
        elif start is not None:
            paired_indices |= {start, index}
            while start_indices and next(reversed(start_indices.values())) > start:
                start_indices.popitem()
    return [
        item if isinstance(item, str) or i in paired_indices else item._replace(role="standalone")
        for i, item in enumerate(items)
    ]


def _get_code_key(code: Element) -> Hashable:
    """Return a key that is equal for `code` and the corresponding code in a translation."""
    is_end = get_local_name(code) in _END_TAGS or code.get("pos") in ("end", "close")
    native_markup = "" if get_local_name(code) in _WRAPPER_TAGS else get_element_text(code)
    return is_end, code.get("x") or code.get("id") or code.get("startRef") or native_markup or code.get("i")


def _append_text(parent: Element, text: str) -> None:
    if len(parent):
        parent[-1].tail = (parent[-1].tail or "") + text
    else:
        parent.text = (parent.text or "") + text
