"""Mask the protected spans of a source sentence, and restore them in the model's translation."""

import html
import re
from collections.abc import Collection, Sequence
from itertools import count

import numpy as np
import regex

from nmt.placeholders.patterns import POSITIONAL_PLACEHOLDER_PATTERN
from nmt.placeholders.reinsertion import AlignedHypothesis, match_capitalization
from nmt.placeholders.spans import ProtectedSpan, find_protected_spans, replace_spans
from nmt.placeholders.truecasing import capitalize_first_letter
from nmt.text.languages import SPACED_WORD_CHARACTER
from nmt.text.sentences import Span
from nmt.text.words import split_words

_UNMASKED_NUMBER_PATTERN = re.compile(r"[0-9]{1,4}|[A-Za-z].*")  # models copy longer numbers unreliably
_NUMBER_PATTERN = re.compile(r"[0-9]+(?:[.,][0-9]+)*")
_WORD_INITIAL_NUMBER_PATTERN = regex.compile(rf"(?<!{SPACED_WORD_CHARACTER}){_NUMBER_PATTERN.pattern}")
_WORD_CHARACTER_PATTERN = regex.compile(SPACED_WORD_CHARACTER)
_BRACKET_PAIRS = {"()", "[]", '""', "''", "‘’", "“”", "„“", "«»", "（）", "「」"}
FIRST_PLACEHOLDER_NUMBER = 13  # models may translate a smaller number as a word


class MaskedSentence:
    """A `source` sentence with its protected `spans` masked. The attribute `text` is the model's input.

    Tags, emoji and `removed_spans` are removed, and entities are unescaped. Glossary terms and short numbers are
    unchanged. Every other span is replaced by its transliteration or a placeholder number, which the model can copy.
    """

    def __init__(
        self, source: str, spans: Sequence[ProtectedSpan], removed_spans: Collection[ProtectedSpan] = ()
    ) -> None:
        self.source, self.spans, self.text = source, spans, ""
        self.substituted_spans: list[ProtectedSpan] = []
        """The spans that were replaced by placeholder numbers."""
        self._expected_texts: dict[ProtectedSpan, str] = {}  # the text of each span in a correct hypothesis
        self._removed_spans: list[ProtectedSpan] = []
        self._source_offsets: list[int] = []  # the offset in `source` of each character of `text`
        self._locations_by_translation: dict[str, dict[ProtectedSpan, Span]] = {}
        if not spans:  # the common case
            self.text = source
            return
        placeholders = (str(number) for number in count(FIRST_PLACEHOLDER_NUMBER) if str(number) not in source)
        offset = 0
        for span in spans:
            is_removed = span.type == "emoji" or span in removed_spans
            span = _include_brackets(span, source, offset) if is_removed else span
            if span.type == "entity":
                self._copy_text(offset, span.start)
                self._append_text(html.unescape(span.text).replace("\xa0", " "), span.start)
            elif is_removed or span.type == "tag":
                self._removed_spans.append(span)
                self._copy_text(offset, span.start)
                self._adjust_spacing(span)
            elif span.transliteration:
                self._copy_text(offset, span.start)
                self._append_text(span.transliteration, span.start)
                self._expected_texts[span] = span.transliteration
            elif span.type == "term" or (span.type == "number" and _UNMASKED_NUMBER_PATTERN.fullmatch(span.text)):
                self._copy_text(offset, span.end)
                self._expected_texts[span] = span.text
            else:
                self._copy_text(offset, span.start)
                self._expected_texts[span] = placeholder = next(placeholders)
                self.substituted_spans.append(span)
                self._append_text(f"{' ' * self.text[-1:].isdigit()}{placeholder}", span.start)
            offset = span.end
        self._copy_text(offset, len(source))

    def _copy_text(self, start: int, end: int) -> None:
        self.text += self.source[start:end]
        self._source_offsets += range(start, end)

    def _append_text(self, text: str, source_offset: int) -> None:
        self.text += text
        self._source_offsets += [source_offset] * len(text)

    def _adjust_spacing(self, span: ProtectedSpan) -> None:
        """After removing `span`, strip spaces before punctuation, and separate words unless `span` is a paired tag."""
        next_character = self.source[span.end : span.end + 1]
        if next_character and next_character in ".,;:!?":
            self.text = self.text.rstrip()
            del self._source_offsets[len(self.text) :]
        elif not span.tag_name and _WORD_CHARACTER_PATTERN.match(next_character) and self.text[-1:].strip():
            self._append_text(" ", span.start)

    def remove_spans(self, spans: Collection[ProtectedSpan]) -> "MaskedSentence":
        """Return this sentence masked so that `spans` are removed from `text`, to be reinserted by word alignment."""
        return MaskedSentence(self.source, self.spans, spans)

    def copy_source(self) -> str:
        """Return `source` with its glossary terms translated. This is the translation of a sentence without words."""
        texts = (span.text if span.type == "term" else self.source[span.start : span.end] for span in self.spans)
        return replace_spans(self.source, self.spans, texts)

    @property
    def terms(self) -> list[str]:
        """The target text of each glossary term in the sentence."""
        return [span.text for span in self._expected_texts if span.type == "term"]

    def find_missing_spans(self, translation: str) -> list[ProtectedSpan]:
        """Return the spans that the model should have copied to `translation`, but did not.

        If `translation` has more numbers than `text`, placeholders are ambiguous, and all of them count as missing.
        """
        locations, ambiguous_spans = self._locate_spans(translation), self.substituted_spans
        if ambiguous_spans and len(_NUMBER_PATTERN.findall(translation)) <= len(_NUMBER_PATTERN.findall(self.text)):
            ambiguous_spans = []
        return [span for span in self._expected_texts if span not in locations or span in ambiguous_spans]

    def needs_alignment(self, translation: str) -> bool:
        """Return whether `restore_spans` needs a word alignment, because a span is absent from `translation`."""
        return bool(self._removed_spans) or len(self._locate_spans(translation)) < len(self._expected_texts)

    def restore_spans(self, translation: str, link_probabilities: np.ndarray | None) -> str:
        """Return `translation` with all spans restored.

        link_probabilities: (words of `translation`, words of `text`), both in the `split` word segmentation;
            None assumes a monotonic alignment
        """
        if not self.spans:
            return translation
        if not translation.strip():  # a sampled hypothesis may consist of invalid UTF-8 only
            return self.copy_source()
        locations = self._locate_spans(translation)
        if sum(translation[start:end] == span.text for span, (start, end) in locations.items()) == len(self.spans):
            return translation  # the model copied every span verbatim
        if self.needs_alignment(translation):
            text = self._reinsert_spans(translation, locations, link_probabilities)
        else:
            text = _replace_placeholders(translation, locations)
        escapes = {ord(html.unescape(span.text)): span.text for span in self.spans if span.type == "entity"}
        specifiers = [span.text for span in self.spans if POSITIONAL_PLACEHOLDER_PATTERN.fullmatch(span.text)]
        if not escapes and len(set(specifiers)) < 2:
            return text
        # Escape entities again, and restore the source order of positional format specifiers.
        target_spans, remaining_specifiers = find_protected_spans(text, "markup"), iter(specifiers)
        replacements = (
            next(remaining_specifiers, span.text) if POSITIONAL_PLACEHOLDER_PATTERN.fullmatch(span.text) else span.text
            for span in target_spans
        )
        return replace_spans(text, target_spans, replacements, lambda substring: substring.translate(escapes))

    def _reinsert_spans(
        self, translation: str, locations: dict[ProtectedSpan, Span], link_probabilities: np.ndarray | None
    ) -> str:
        target_words, source_words = split_words(translation, "split"), split_words(self.text, "split")
        if link_probabilities is None:
            rows, columns = ((np.arange(len(side)) + 0.5) / max(len(side), 1) for side in (target_words, source_words))
            link_probabilities = (1 - np.abs(rows[:, None] - columns) * len(source_words)).clip(0)
        tags = [span for span in self._removed_spans if span.type == "tag"]
        non_tags = [span for span in self._removed_spans if span.type != "tag"]
        # Each removed span other than a tag becomes an additional source word that has no links.
        word_ranges = [
            (self._source_offsets[word.start], self._source_offsets[word.end - 1] + 1) for word in source_words
        ]
        source_ranges = np.array([*word_ranges, *((span.start, span.end) for span in non_tags)], int).reshape(-1, 2)
        order = source_ranges[:, 0].argsort(kind="stable")
        link_probabilities = np.pad(link_probabilities, ((0, 0), (0, len(non_tags))))[:, order]
        hypothesis = AlignedHypothesis(translation, locations, target_words, link_probabilities, source_ranges[order])
        for span in self._expected_texts:
            if span not in locations:
                hypothesis.replace_span(span, is_copy=span.text == self.source[span.start : span.end])
        for span in non_tags:
            hypothesis.insert_span(span)
        hypothesis.add_tags(tags, self.source)
        return str(hypothesis)

    def _locate_spans(self, translation: str) -> dict[ProtectedSpan, Span]:
        """Map spans to their (start, end) in `translation`, including miscopied numbers. The result is cached."""
        if (locations := self._locations_by_translation.get(translation)) is not None:
            return locations
        locations = self._locations_by_translation[translation] = {}
        unmatched_text = translation
        for span, expected in sorted(self._expected_texts.items(), key=lambda item: -len(item[1])):
            capitalized = capitalize_first_letter(expected)
            location = _find_whole_word(capitalized, unmatched_text) if unmatched_text.startswith(capitalized) else None
            if location := location or _find_whole_word(expected, unmatched_text):
                start, end = locations[span] = location
                unmatched_text = f"{unmatched_text[:start]}{' ' * (end - start)}{unmatched_text[end:]}"
        missing_numbers = [
            span for span, expected in self._expected_texts.items() if span not in locations and expected.isdigit()
        ]
        if missing_numbers:
            matches = _WORD_INITIAL_NUMBER_PATTERN.finditer(unmatched_text)
            extra_numbers = [match.span() for match in matches if match[0] not in self._expected_texts.values()]
            if len(extra_numbers) == len(missing_numbers):
                locations.update(zip(missing_numbers, extra_numbers, strict=True))
        return locations


def _replace_placeholders(translation: str, locations: dict[ProtectedSpan, Span]) -> str:
    """Return `translation` with the text of each span in `locations` at its (start, end)."""
    for span, (start, end) in sorted(locations.items(), key=lambda item: item[1], reverse=True):
        translation = translation[:start] + match_capitalization(span, translation[start]) + translation[end:]
    return translation.rstrip()


def _find_whole_word(substring: str, text: str) -> Span | None:
    """Return the (start, end) of the first `substring` in `text` that is not inside a longer word or number."""
    match_word_character = _WORD_CHARACTER_PATTERN.match
    start = text.find(substring)
    while start >= 0:
        end = start + len(substring)
        starts_word = not (start and match_word_character(text, start - 1) and match_word_character(substring))
        if substring.isdigit():  # a number may have a suffix, as in "1990er"
            ends_word = (start, end) in map(re.Match.span, _NUMBER_PATTERN.finditer(text))
        else:
            ends_word = not (match_word_character(text, end) and match_word_character(substring[-1]))
        if starts_word and ends_word:
            return start, end
        start = text.find(substring, start + 1)
    return None


def _include_brackets(span: ProtectedSpan, source: str, min_start: int) -> ProtectedSpan:
    """Extend `span` over the brackets or quotes that enclose it in `source`, if they start at or after `min_start`."""
    opening, closing = source[span.start - 1 : span.start], source[span.end : span.end + 1]
    if span.start > min_start and opening + closing in _BRACKET_PAIRS:
        text = f"({span.text})" if opening == "（" else opening + span.text + closing
        return ProtectedSpan(span.start - 1, span.end + 1, span.type, text)
    return span
