"""Selection of installed fonts that have glyphs for a text in any script."""

import logging
import unicodedata
from contextlib import suppress
from functools import cache

logger = logging.getLogger(__name__)

DEFAULT_FAMILY = "DejaVu Sans"  # ships with matplotlib
# Preferred families. The glyph of a Han character differs between Chinese and Japanese.
CHINESE_FAMILY, JAPANESE_FAMILY = "Noto Sans CJK SC", "Noto Sans CJK JP"

_reported_fonts: set[str] = set()


def select_font_families(text: str) -> list[str]:
    """Return font families that together have glyphs for `text`, in matplotlib's fallback order."""
    families = [DEFAULT_FAMILY]
    missing_characters = {character for character in text if character.isprintable()}
    missing_characters -= _get_supported_characters(DEFAULT_FAMILY)
    if not missing_characters:
        return families
    has_kana = any("ぁ" <= character <= "ヺ" for character in missing_characters)
    preferred_family = JAPANESE_FAMILY if has_kana else CHINESE_FAMILY
    for family in sorted(
        _list_installed_families(), key=lambda name: (name != preferred_family, "Sans" not in name, name)
    ):
        if covered_characters := missing_characters & _get_supported_characters(family):
            families.append(family)
            missing_characters -= covered_characters
        if not missing_characters:
            return families
    _warn_missing_glyph(min(missing_characters))
    return families


@cache
def _list_installed_families() -> frozenset[str]:
    from matplotlib.font_manager import findSystemFonts, fontManager

    # matplotlib caches its font list on disk, so the list lacks fonts that were installed later.
    for path in set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
        with suppress(OSError, RuntimeError):  # such as color emoji, which it cannot scale
            fontManager.addfont(path)
    regular_families = {font.name for font in fontManager.ttflist if font.style == "normal" and font.weight == 400}
    # A last-resort font maps every character to a placeholder glyph.
    return frozenset(name for name in regular_families if not name.replace(" ", "").startswith((".", "LastResort")))


@cache
def _get_supported_characters(family: str) -> frozenset[str]:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    return frozenset(map(chr, get_font(findfont(FontProperties(family=[family]))).get_charmap()))


def _warn_missing_glyph(character: str) -> None:
    if unicodedata.category(character) == "So":
        suggested_font = "Symbola (Debian and Ubuntu: apt install fonts-symbola)"
    elif unicodedata.east_asian_width(character) in "WFH":
        suggested_font = "Noto Sans CJK (Debian and Ubuntu: apt install fonts-noto-cjk)"
    else:
        suggested_font = "Noto Sans for its script (Debian and Ubuntu: apt install fonts-noto-core)"
    if suggested_font not in _reported_fonts:
        _reported_fonts.add(suggested_font)
        logger.warning(
            "No installed font has a glyph for %r, so PNG and PDF files show a placeholder. Install %s.",
            character,
            suggested_font,
        )
