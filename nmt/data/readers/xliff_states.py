"""The confirmation status of an XLIFF target, from the state attributes of XLIFF 1.2, 2.x and common CAT tools."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from nmt.formats.xliff import UNIT_TAGS

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_SDL, _MEMOQ, _PHRASE = "{http://sdl.com/FileTypes/SdlXliff/1.0}", "{MQXliff}", "{http://www.memsource.com/mxlf/2.0}"
_STATE_ATTRIBUTES = "state", "state-qualifier", "subState"
_APPROVED_STATES = {"final", "signed-off", "reviewed"}
# `needs-adaptation` and `needs-review-adaptation` concern only non-textual information, so their text is final.
_DRAFT_STATES = {"initial", "needs-l10n", "needs-review", "needs-review-l10n", "needs-review-translation"}
_SUGGESTION_PATTERN = re.compile(
    r"\b(mt|machine|suggestion|draft)\b"
)  # as in `mt-suggestion`, `leveraged-mt`, `tm-suggestion`
_MEMOQ_DRAFT_STATUSES = {"notstarted", "partiallyedited", "machinetranslated", "assembledfromfragments"}


def is_unconfirmed(target: Element) -> bool:
    """Return whether `target` (a <target> or a segment <mrk>) is rejected, a draft or an unapproved suggestion."""
    unit = next(target.iterancestors(*(f"{{*}}{name}" for name in UNIT_TAGS)))
    elements = target, *target.iterancestors("{*}target", "{*}segment")
    states = {_normalize_state(element.get(name, "")) for element in elements for name in _STATE_ATTRIBUTES}
    if any("rejected" in state for state in states):
        return True
    if (is_confirmed := _read_tool_confirmation(unit, target)) is not None:
        return not is_confirmed
    if states & _APPROVED_STATES or unit.get("approved") == "yes":
        return False
    # A fuzzy match translates another source until it is edited. Tools then set the state but keep the qualifier.
    is_unedited_match = "translated" not in states and any("fuzzy" in state for state in states)
    return is_unedited_match or bool(states & _DRAFT_STATES) or any(map(_SUGGESTION_PATTERN.search, states))


def _normalize_state(value: str) -> str:
    """Remove the prefix of a user-defined value: `x-` in XLIFF 1.2, `PREFIX:` in XLIFF 2."""
    return value.strip().lower().rpartition(":")[2].removeprefix("x-").replace("_", "-")


def _read_tool_confirmation(unit: Element, target: Element) -> bool | None:
    """Return whether Trados, memoQ or Phrase marks `target` as confirmed, or None if no such attribute decides it."""
    for definition in unit.iter(f"{_SDL}seg"):
        if target.get("mid") in (None, definition.get("id")):
            return definition.get("conf", "").startswith(("Translated", "Approved"))
    status = unit.get(f"{_MEMOQ}status", "").lower()
    if status == "pretranslated":
        percent = unit.get(f"{_MEMOQ}percent", "")
        return percent.isdecimal() and int(percent) >= 100
    if status == "rejected" or status in _MEMOQ_DRAFT_STATUSES:
        return False
    if status.endswith("confirmed") or status == "proofread":
        return True
    confirmed_level = unit.get(f"{_PHRASE}confirmed")
    return None if confirmed_level is None else confirmed_level not in ("0", "false")
