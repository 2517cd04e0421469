"""Read glossaries, and find their terms in source text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nmt.errors import UserError
from nmt.formats import identification
from nmt.formats.columns import AmbiguousColumnsError
from nmt.formats.tables import read_table
from nmt.placeholders.spans import ProtectedSpan
from nmt.text import is_blank, normalize_whitespace
from nmt.text.languages import are_different_languages
from nmt.text.words import split_word_strings, split_words

MAX_TERM_LENGTH = 500
_DELIMITER_PATTERN = re.compile("[,;=|→]|->|  ")
_LANGUAGE_TAG_PATTERN = re.compile(r"[a-z]{2}(?:[-_][a-z]{2}|[-_][a-z]{4})?|[a-z]{3}_[a-z]{4}", re.IGNORECASE)
# A properties file is accepted here so that `Glossary.read` can report it as a table with one column.
_TABLE_FORMATS = identification.TEXT, identification.CSV, identification.TSV, identification.PROPERTIES


class _Entry(NamedTuple):
    source_words: list[str]
    target: str  # empty for a do-not-translate term
    location: str  # for error messages


class Glossary:
    """Source terms and their required translations.

    Terms match at word boundaries. Matching is case-sensitive only for acronyms and do-not-translate terms.
    """

    def __init__(
        self, terms: Mapping[str, str | None] | Iterable[tuple[str, str | None]], term_locations: Sequence[str] = ()
    ) -> None:
        """Index `terms`, pairs of source and target. A term whose target is None or empty is copied unchanged.

        `term_locations` has the file and line of each term, for error messages.
        """
        pairs = list(terms.items() if isinstance(terms, Mapping) else terms)
        self.was_used = False
        """Whether any term has matched an input text."""
        self._entries: dict[tuple[str, ...], list[_Entry]] = {}  # keyed by the casefolded source words
        self._max_word_counts: dict[str, int] = {}  # the length of the longest term, keyed by its first word
        for (source, target), location in zip(pairs, term_locations or ["glossary"] * len(pairs), strict=True):
            if not isinstance(source, str) or not isinstance(target, str | None):
                raise UserError(
                    f"{location}: a term must be a str and its translation a str or None, "
                    f"but they are {source!r:.80} and {target!r:.80}."
                )
            self._add_entry(normalize_whitespace(source), normalize_whitespace(target or ""), location)
        self._is_case_significant = len(self._entries) == 1 or not all(
            "".join(entry.source_words).isupper() for entries in self._entries.values() for entry in entries
        )

    @classmethod
    def from_argument(
        cls, argument: "Glossary | Mapping[str, str | None] | str | Path | None", languages: tuple[str, str]
    ) -> "Glossary | None":
        """Convert the `glossary` argument of `Translator.translate`. `languages` selects the columns of a file."""
        if isinstance(argument, str | Path):
            return cls.read(argument, languages)
        return argument if argument is None or isinstance(argument, Glossary) else cls(argument)

    @classmethod
    def read(cls, path: str | Path, languages: tuple[str, str], encoding: str = "utf-8") -> "Glossary":
        """Read the TSV or CSV file at `path`. `languages` is the (source, target) pair that selects its columns."""
        file = Path(path).expanduser()
        if file.is_file() and (file_format := identification.identify_file(file, encoding)) not in _TABLE_FORMATS:
            raise UserError(f"{path} is {file_format}, but a glossary must be CSV or TSV. Export it as CSV or TSV.")
        try:
            rows = list(read_table(file, languages, encoding=encoding, allow_missing_target=True))
        except AmbiguousColumnsError as error:
            raise UserError(
                f"{error.message_without_hint} Add a header row with the column names {' and '.join(languages)}."
            ) from None
        unsplit_rows = [row for row in rows if _DELIMITER_PATTERN.search(row.source)]
        if unsplit_rows and 2 * len(unsplit_rows) >= len(rows) and not any(row.target for row in rows):
            raise UserError(
                f"{path} has only one column, and {len(unsplit_rows):,} rows contain commas or other delimiters. "
                "Separate each term from its translation with a tab, or use the file extension .csv."
            )
        row_count = len(rows)
        # An empty cell means "do not translate" only if no other language has a translation either.
        rows = [
            row
            for row in rows
            if not (is_blank(row.source) or is_blank(row.target))
            or not any(_is_translation(name, cell, languages[0]) for name, cell in row.other_cells)
        ]
        glossary = cls([(row.source, row.target) for row in rows], [f"{path}, line {row.line_number}" for row in rows])
        if not glossary._entries and len(rows) == row_count:
            raise UserError(f"{path} has no terms. Add one row per term, with a source column and a target column.")
        return glossary

    def _add_entry(self, source: str, target: str, location: str) -> None:
        if is_blank(source):
            if not is_blank(target):
                raise UserError(
                    f"{location}: the source term of the target '{target:.80}' is empty. Add the source term."
                )
            return
        if (length := max(len(source), len(target))) > MAX_TERM_LENGTH:
            raise UserError(
                f"{location}: a term has {length:,} characters; the maximum is {MAX_TERM_LENGTH}. "
                "Check the file for an unclosed quote."
            )
        entry = _Entry(split_word_strings(source), "" if is_blank(target) or target == source else target, location)
        key = tuple(map(_casefold_word, entry.source_words))
        entries = self._entries.setdefault(key, [])
        for existing_entry in entries:
            if existing_entry.source_words == entry.source_words and existing_entry.target != entry.target:
                raise UserError(
                    f"{location}: the term '{source}' has a conflicting translation in {existing_entry.location}. "
                    "Remove one of the two entries."
                )
        entries.append(entry)
        self._max_word_counts[key[0]] = max(len(key), self._max_word_counts.get(key[0], 0))

    def add_term_spans(self, text: str, spans: Sequence[ProtectedSpan]) -> list[ProtectedSpan]:
        """Return `spans` merged with the spans of the terms in `text`, sorted and non-overlapping.

        A term replaces the spans that it contains. A term that starts or ends inside a span is ignored.
        """
        candidates = [*self._find_terms(text, spans), *spans]
        merged_spans: list[ProtectedSpan] = []
        for span in sorted(candidates, key=lambda span: (span.start, -span.end, span.type != "term")):
            if not merged_spans or span.start >= merged_spans[-1].end:
                merged_spans.append(span)
        return merged_spans

    def _find_terms(self, text: str, spans: Sequence[ProtectedSpan]) -> Iterator[ProtectedSpan]:
        """Yield the longest term that starts at each word of `text`, and neither starts nor ends inside `spans`."""
        words = split_words(text, "split")
        keys = [_casefold_word(word.text) for word in words]
        interior_offsets = {offset for span in spans for offset in range(span.start + 1, span.end)}
        for start_index, key in enumerate(keys):
            max_end_index = min(start_index + self._max_word_counts.get(key, 0), len(words))
            for end_index in range(max_end_index, start_index, -1):
                start, end = words[start_index].start, words[end_index - 1].end
                entry = self._select_entry(self._entries.get(tuple(keys[start_index:end_index]), []), text[start:end])
                if entry and not {start, end} & interior_offsets:
                    self.was_used = True
                    yield ProtectedSpan(start, end, "term", entry.target or text[start:end])
                    break

    def _select_entry(self, entries: list[_Entry], matched_text: str) -> _Entry | None:
        """Return the entry with the casing of `matched_text`, or else the first that matches case-insensitively."""
        words = split_word_strings(normalize_whitespace(matched_text)) if entries else []
        fallbacks = (entry for entry in entries if matched_text.isupper() or not self._is_case_sensitive(entry))
        return next((entry for entry in entries if entry.source_words == words), None) or next(fallbacks, None)

    def _is_case_sensitive(self, entry: _Entry) -> bool:
        """Return whether `entry` is an acronym (US) or an untranslated name (Apple). An uppercase glossary has none."""
        term = "".join(entry.source_words)
        return self._is_case_significant and (term.isupper() or not (entry.target or term.islower()))


def _is_translation(column_name: str, cell: str, source_lang: str) -> bool:
    """Return whether `cell` is non-blank and `column_name` is a language, as opposed to a note or an identifier."""
    name = column_name.partition("(")[0].strip()
    if is_blank(cell) or (name.lower() in ("id", "no", "nr") and any(map(str.isdigit, cell))):
        return False
    return bool(_LANGUAGE_TAG_PATTERN.fullmatch(name)) or are_different_languages(name, source_lang)


def _casefold_word(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().replace("’", "'")
