"""Language tags, and which languages and scripts are written without spaces between words."""

__lazy_modules__ = ["regex"]

from collections import Counter
from collections.abc import Sequence

import regex

LanguagePair = tuple[str, str]
"""`(source_lang, target_lang)`."""

# By ISO 639-1 code: the three-letter codes (ISO 639-2 and 639-3) and the language names.
_ALIASES = {
    "af": "afr afrikaans", "am": "amh amharic", "ar": "ara arb arabic", "bg": "bul bulgarian",
    "bn": "ben bengali", "bo": "bod tib tibetan", "ca": "cat catalan", "cs": "ces cze czech",
    "cy": "cym wel welsh", "da": "dan danish", "de": "deu ger german deutsch", "dz": "dzo dzongkha",
    "el": "ell gre greek", "en": "eng english englisch anglais inglés", "es": "spa spanish español",
    "et": "est estonian",
    "eu": "eus baq basque", "fa": "fas per pes persian", "fi": "fin finnish", "fr": "fra fre french français",
    "ga": "gle irish", "gu": "guj gujarati", "he": "heb hebrew", "hi": "hin hindi", "hr": "hrv croatian",
    "hu": "hun hungarian", "hy": "hye arm armenian", "id": "ind indonesian", "is": "isl ice icelandic",
    "it": "ita italian", "ja": "jpn japanese", "ka": "kat geo georgian", "kk": "kaz kazakh",
    "km": "khm khmer", "kn": "kan kannada", "ko": "kor korean", "lo": "lao", "lt": "lit lithuanian",
    "lv": "lav lvs latvian", "ml": "mal malayalam", "mr": "mar marathi", "ms": "msa may zsm malay",
    "my": "mya bur burmese", "nb": "nob", "ne": "nep npi nepali", "nl": "nld dut dutch",
    "no": "nor norwegian", "pa": "pan punjabi", "pl": "pol polish", "pt": "por pob portuguese",
    "ro": "ron rum romanian", "ru": "rus russian", "sk": "slk slo slovak", "sl": "slv slovenian",
    "sr": "srp serbian", "sv": "swe swedish", "sw": "swa swh swahili", "ta": "tam tamil", "te": "tel telugu",
    "th": "tha thai", "tr": "tur turkish", "uk": "ukr ukrainian", "ur": "urd urdu", "vi": "vie vietnamese",
    "zh": "zho chi cmn yue wuu lzh chinese",
}  # fmt: skip
_BASE_LANGUAGE_BY_ALIAS = {alias: base for base, aliases in _ALIASES.items() for alias in aliases.split()}

# The scripts without spaces between words, as regex character ranges, and the base languages written in them.
_UNSPACED_SCRIPTS = {
    r"\p{Han}\p{Hiragana}\p{Katakana}ー": ("ja", "zh"),
    r"\p{Line_Break=Complex_Context}": ("km", "lo", "my", "th"),
    r"\p{Tibetan}": ("bo", "dz"),
}
_UNSPACED_LANGUAGES = {lang for languages in _UNSPACED_SCRIPTS.values() for lang in languages}
UNSPACED_SCRIPT_CHARACTERS = "".join(_UNSPACED_SCRIPTS)
"""The contents of a `regex` character class that matches the scripts without spaces."""
SPACED_WORD_CHARACTER = rf"[^\W{UNSPACED_SCRIPT_CHARACTERS}]"
"""A `regex` pattern for a word character of any other script."""


def normalize_language_tag(tag: str | None) -> str:
    """Return `tag` in lowercase with hyphens as separators, or "" for None."""
    return (tag or "").strip().lower().replace("_", "-")


def get_base_language(tag: str) -> str:
    """Return the ISO 639-1 code of `tag`: `zh` for `zh-CN`, `zh_Hans` or `zho`. An unknown code is only lowercased."""
    code = normalize_language_tag(tag).partition("-")[0]
    return _BASE_LANGUAGE_BY_ALIAS.get(code, code)


def are_different_languages(first_tag: str, second_tag: str) -> bool:
    """Return whether `first_tag` and `second_tag` are both known, and have different base languages."""
    base_languages = {get_base_language(tag).replace("nb", "no") for tag in (first_tag, second_tag)}
    return len(base_languages & _ALIASES.keys()) == 2


def uses_spaces(tag: str) -> bool:
    """Return whether the language `tag` is written with spaces between words."""
    return get_base_language(tag) not in _UNSPACED_LANGUAGES


def is_written_with_spaces(lines: Sequence[str]) -> bool:
    """Return whether at least half of the letters in `lines` belong to scripts with spaces between words."""
    letter_counts = Counter(filter(str.isalpha, "".join(lines)))
    unspaced_letters = regex.findall(f"[{UNSPACED_SCRIPT_CHARACTERS}]", "".join(letter_counts))
    return sum(letter_counts[letter] for letter in unspaced_letters) <= letter_counts.total() / 2
