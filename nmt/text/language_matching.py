"""Matching of a BCP 47 language tag against the language codes of a model, with CLDR's aliases and likely subtags."""

__lazy_modules__ = ["babel.core"]

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from babel.core import get_global

from nmt.text.languages import get_base_language, normalize_language_tag

# Codes that CLDR has no alias for: OPUS-MT's Brazilian Portuguese, M2M-100's Northern Sotho, Norwegian, and two
# languages that NLLB-200 names by their standard variety.
_EXTRA_ALIASES = {"pob": "pt_BR", "ns": "nso", "no": "nb", "nor": "nb", "pbt": "ps", "fuv": "ff"}
_TAG_PATTERN = re.compile(r"([^-]*)(?:-([a-z]{4}))?(?:-([a-z]{2}|\d{3}))?(?:-(.*))?", re.DOTALL)


class _Subtags(NamedTuple):
    """The lowercase subtags of a language tag. An absent subtag is an empty string."""

    language: str
    script: str
    region: str
    variant: str


def match_language(tag: str, codes: Iterable[str], allow_other_script: bool = False) -> list[str]:
    """Return the best matches for `tag` among `codes`, such as `zho_Hant` for `zh-TW`. Several are equally good.

    A match has the language of `tag`, and the script that `tag` states or implies by its region. With
    `allow_other_script`, a code that states no script matches any. An equal region ranks first, then no region.
    """
    codes = list(codes)
    if exact_matches := [code for code in codes if normalize_language_tag(code) == normalize_language_tag(tag)]:
        return exact_matches
    requested = _parse_tag(tag)
    script = _infer_script(requested)
    requires_script = bool(requested.script) or script != _infer_script(requested._replace(region=""))
    ranks = {}
    for code in codes:
        candidate = _parse_tag(code)
        if candidate.language != requested.language:
            continue
        has_script = _infer_script(candidate) in (script, "")
        if has_script or not requires_script or (allow_other_script and not candidate.script):
            ranks[code] = (
                has_script,
                candidate.variant == requested.variant,
                candidate.region == requested.region,
                not candidate.region,
                _split_tag(code).language.startswith(_split_tag(tag).language),  # `tw` is `twi` rather than `aka`
                bool(candidate.script),
            )
    best_rank = max(ranks.values(), default=None)
    return [code for code, rank in ranks.items() if rank == best_rank]


def shorten_language_code(code: str) -> str:
    """Return the shortest BCP 47 tag that is equivalent to `code`: `de` for `deu_Latn`, `zh-Hant` for `zho_Hant`."""
    language, script, region, variant = subtags = _parse_tag(code)
    is_script_implied = script == _infer_script(subtags._replace(script=""))
    return "-".join(filter(None, (language, "" if is_script_implied else script.title(), region.upper(), variant)))


def _split_tag(tag: str) -> _Subtags:
    match = _TAG_PATTERN.fullmatch(normalize_language_tag(tag))
    assert match  # The first and last groups accept any text.
    return _Subtags(*match.groups(""))


@cache
def _parse_tag(tag: str) -> _Subtags:
    """Return the subtags of `tag`, with its language code or name replaced by CLDR's canonical code."""
    language, script, region, variant = _split_tag(tag)
    if len(language) > 3:
        language = get_base_language(language)
    alias = _split_tag(_EXTRA_ALIASES.get(language) or get_global("language_aliases").get(language, language))
    return _Subtags(alias.language, script or alias.script, region or alias.region, variant)


def _infer_script(subtags: _Subtags) -> str:
    """Return the script of `subtags`, or else the likely one in its region, or "" if CLDR has none."""
    likely_tags = get_global("likely_subtags")
    likely_tag = likely_tags.get(f"{subtags.language}_{subtags.region.upper()}") or likely_tags.get(subtags.language)
    return subtags.script or _split_tag(likely_tag or "").script
