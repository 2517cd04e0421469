"""The protocols that each document format implements."""

from collections.abc import Sequence
from typing import Protocol

from nmt.text.languages import LanguagePair


class Document(Protocol):
    """A parsed document: its translatable text, and the structure needed to write the translations back."""

    segments: list[str]
    """The texts to translate, in document order. Each is a single line, with inline codes as markup."""
    segment_description: str
    """What the segments are, as a plural noun phrase for error messages, such as "subtitle cues"."""

    def render(self, translations: Sequence[str]) -> bytes:
        """Serialize the document with one of `translations` per segment. Inline codes must be preserved in them."""


class DocumentFormat(Protocol):
    """A file format whose text can be translated while its structure is preserved."""

    name: str
    """The value of `--format` that selects it."""
    description: str
    """The result of `nmt.formats.identification` for such a file. That module defines its extensions and signature."""

    def read_language_pair(self, data: bytes, name: str = "input") -> LanguagePair:
        """Return the language tags that `data` declares, with "" for an undeclared side."""

    def parse(self, data: bytes, languages: LanguagePair, *, name: str = "input", encoding: str = "utf-8") -> Document:
        """Parse `data`, or raise a `UserError` that refers to it as `name`.

        languages: `(source_lang, target_lang)` of the translation
        encoding: applies unless `data` has a byte order mark, or the format declares its own encoding
        """
