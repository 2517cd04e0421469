"""Split a line into sentences, each with its protected spans."""

import html
import math
import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from nmt.errors import UserError
from nmt.placeholders import Glossary, ProtectionLevel
from nmt.placeholders.spans import ProtectedSpan, find_protected_spans, match_tag_pairs, replace_spans
from nmt.placeholders.unknown_words import add_unknown_word_spans
from nmt.storage.metadata import DecodingConfig, ModelMetadata
from nmt.text import is_blank, split_sentences, uses_spaces
from nmt.text.sentences import Span, strip_span
from nmt.tokenization import CONTROL_CHARACTERS, Tokenizer

MAX_UNSPLIT_TOKENS = 2000
MAX_PROTECTED_SPANS = 500  # per sentence
_LIST_MARKER = r"^\s*(?:(?:[-*+•‣◦▪–—]|#{1,6}|>+|(?:[0-9]{1,3}|[a-z])\))\s+(?=\S)|-(?=[A-Z]))"
_LIST_MARKER_PATTERN = re.compile(_LIST_MARKER)
_SEPARATOR_PATTERN = re.compile(rf"{_LIST_MARKER}|[\t|]|(?<=[.!?] )[-–] ")  # the dash marks a new speaker in subtitles
_WHITESPACE_PATTERN = re.compile(r"\s")
_BLOCK_ELEMENTS = {
    *("p", "div", "li", "dt", "dd", "td", "th", "title", "option", "button", "label", "blockquote", "caption"),
    *("figcaption", "section", "article", "header", "footer", "summary", *(f"h{level}" for level in range(1, 7))),
}


class Sentence(NamedTuple):
    """A source sentence and all other inputs that affect its translation. Equal instances are translated once."""

    text: str
    spans: tuple[ProtectedSpan, ...]  # with offsets into `text`
    language_tag: str
    seed: tuple[int, ...] = ()  # for sampling
    context: tuple[str, ...] = ()  # the preceding sentences, masked, for a model with document context


class SegmentedLine(NamedTuple):
    """The sentences of a line, and the untranslated text around them."""

    sentences: list[Sentence]
    separators: list[str]  # the output text before each sentence, and after the last sentence

    def join_translations(self, texts: Sequence[str]) -> str:
        """Return the line with `texts` in the positions of its sentences."""
        return "".join(chain(*zip(self.separators, texts, strict=False), self.separators[-1:]))


class LineSegmenter:
    """Splits lines according to `config.split_sentences` and `config.protect`, and finds the terms of `glossary`."""

    def __init__(
        self, tokenizer: Tokenizer, metadata: ModelMetadata, config: DecodingConfig, glossary: Glossary | None
    ) -> None:
        self._tokenizer, self._metadata, self._config, self._glossary = tokenizer, metadata, config, glossary
        self._input_type = metadata.model.input_type
        self._protection_level: ProtectionLevel = "all" if config.protect == "auto" else config.protect

    def segment_line(self, line: str) -> SegmentedLine:
        """Split `line` into sentences of at most `metadata.max_length` tokens. Raise `UserError` if it is invalid."""
        if is_blank(line):
            return SegmentedLine([], [""])
        language_tag, line = self._tokenizer.split_language_tag(line)
        if not line.isprintable():
            line = "\t".join(CONTROL_CHARACTERS.sub(" ", field) for field in line.split("\t"))
        self._input_type.validate_text(line)
        spans = self._find_spans(line)
        ranges = self._find_sentence_ranges(_hide_spans(line, spans) if spans else line, spans)
        if not ranges:
            return SegmentedLine([], [line.rstrip()])
        if ranges == [(0, len(line))] and len(spans) <= MAX_PROTECTED_SPANS:  # the common case
            return SegmentedLine([Sentence(line, tuple(spans), language_tag)], ["", ""])
        ranges = _extend_to_cover_spans(ranges, spans)
        sentences = [
            Sentence(line[start:end], self._slice_spans(line, spans, start, end), language_tag) for start, end in ranges
        ]
        space = " " if uses_spaces(language_tag.strip("<>") or self._metadata.target_lang) else ""
        separators = [self._convert_separator(line[end:start], space) for (_, end), (start, _) in pairwise(ranges)]
        prefix, suffix = line[: ranges[0][0]], line[ranges[-1][1] :]
        return SegmentedLine(sentences, [prefix, *separators, "" if is_blank(suffix) else suffix.rstrip()])

    def _find_spans(self, text: str) -> list[ProtectedSpan]:
        spans = find_protected_spans(text, self._protection_level, self._metadata.source_lang)
        spans = self._glossary.add_term_spans(text, spans) if self._glossary else spans
        return spans if self._protection_level == "none" else add_unknown_word_spans(text, spans, self._tokenizer)

    def _slice_spans(self, line: str, spans: list[ProtectedSpan], start: int, end: int) -> tuple[ProtectedSpan, ...]:
        """Return the `spans` of `line` within the sentence `line[start:end]`, with offsets relative to `start`."""
        if line[start - 1 : start].strip() or line[end : end + 1].strip():
            # Some patterns require adjacent whitespace, so "<li>@name" has a span that only the sentence shows.
            return tuple(self._find_spans(line[start:end]))
        return tuple(
            span._replace(start=span.start - start, end=span.end - start)
            for span in _get_spans_in_range(spans, start, end)
            if span.end <= end
        )

    def _find_sentence_ranges(self, text: str, spans: list[ProtectedSpan]) -> list[Span]:
        """Return the (start, end) of each sentence in `text`, a line whose `spans` were hidden by `_hide_spans`."""
        if not self._config.split_sentences:
            if (token_count := len(self._tokenizer.encode([text])[0])) > MAX_UNSPLIT_TOKENS:
                hint = "Enable split_sentences (remove --no-split)" if self._input_type.is_sentence else "Shorten it"
                raise UserError(
                    f"the input has {token_count:,} tokens; the maximum without sentence splitting is "
                    f"{MAX_UNSPLIT_TOKENS:,}. {hint}."
                )
            return list(strip_span(text, 0, len(text)))
        breaks = [(span.start, span.end) for span in spans if span.tag_name.removeprefix("/") in _BLOCK_ELEMENTS]
        if self._protection_level != "none" and _may_contain_separator(text):
            breaks += (match.span() for match in _SEPARATOR_PATTERN.finditer(text))
        ranges: list[Span] = []
        offset = 0
        for break_start, break_end in [*sorted(breaks), (len(text), len(text))]:
            for start, end in split_sentences(text[offset:break_start], self._metadata.source_lang):
                ranges += self._split_to_max_length(text, offset + start, offset + end)
            offset = max(offset, break_end)
        return ranges

    def _split_to_max_length(self, text: str, start: int, end: int) -> list[Span]:
        """Bisect `text[start:end]`, preferably at whitespace, until each range has at most `max_length` tokens."""
        sentence, max_length = text[start:end], self._metadata.max_length
        # A token covers at least one byte, so the first condition avoids tokenizing short sentences.
        if (
            len(sentence.encode()) < max_length
            or len(sentence) == 1
            or len(self._tokenizer.encode([sentence])[0]) <= max_length
        ):
            return [(start, end)]
        middle = (start + end) // 2
        whitespace = _WHITESPACE_PATTERN.search(text, middle, (middle + end) // 2)
        boundary = whitespace.start() if whitespace else middle
        halves = chain(strip_span(text, start, boundary), strip_span(text, boundary, end))
        return [subrange for half in halves for subrange in self._split_to_max_length(text, *half)]

    def _convert_separator(self, separator: str, space: str) -> str:
        """Add or remove spaces in the source `separator`. `space` is empty if the target language uses no spaces."""
        if not space:
            return separator if separator.strip(" \u3000") else ""
        if uses_spaces(self._metadata.source_lang) or " " in separator or "\t" in separator:
            return separator
        return separator.strip("\u3000") + space


def _may_contain_separator(text: str) -> bool:
    """Return False only if `_SEPARATOR_PATTERN` cannot match `text`. This is several times faster than a search."""
    return "\t" in text or "|" in text or "- " in text or "– " in text or bool(_LIST_MARKER_PATTERN.match(text))


def _hide_spans(line: str, spans: list[ProtectedSpan]) -> str:
    """Return `line` without the false sentence boundaries inside `spans`. Offsets are preserved.

    Tags and emoji become spaces, and other spans that could end a sentence become a short word padded with spaces.
    """
    if all(span.type == "number" for span in spans):
        return line

    def get_replacement(span: ProtectedSpan) -> str:
        text = line[span.start : span.end]
        if span.type == "number" or (span.type == "term" and text[-1].isalnum() and not {*".!?"} & {*text}):
            return text
        if span.type == "entity":
            return html.unescape(text).ljust(len(text))
        return ("" if span.type in ("tag", "emoji") else "Xy"[: len(text)]).ljust(len(text))

    return replace_spans(line, spans, map(get_replacement, spans))


def _get_spans_in_range(spans: list[ProtectedSpan], start: int, end: int) -> list[ProtectedSpan]:
    """Return the sorted `spans` that start in `start:end`."""
    return spans[bisect_left(spans, (start,)) : bisect_left(spans, (end,))]


def _extend_to_cover_spans(ranges: list[Span], spans: list[ProtectedSpan]) -> list[Span]:
    """Extend the sentence `ranges` to include their `spans` entirely, and adjacent tags that pair with those spans."""
    paired_tags = match_tag_pairs(spans)
    paired_tags |= {closing: opening for opening, closing in paired_tags.items()}
    extended_ranges, previous_end = [], 0
    for (start, end), next_start in zip(ranges, [*(start for start, _ in ranges[1:]), math.inf], strict=True):
        start = max(start, previous_end)
        sentence_spans = _get_spans_in_range(spans, start, end)
        if len(sentence_spans) > MAX_PROTECTED_SPANS:
            raise UserError(
                f"a sentence has {len(sentence_spans):,} protected spans (tags, numbers, URLs and terms); "
                f"the maximum is {MAX_PROTECTED_SPANS}. Split the sentence."
            )
        counterparts = (paired_tags[span] for span in sentence_spans if span in paired_tags)
        adjacent_tags = [tag for tag in counterparts if previous_end <= tag.start < next_start]
        if start < end:
            previous_end = max([end, *(span.end for span in sentence_spans + adjacent_tags)])
            extended_ranges.append((min([start, *(tag.start for tag in adjacent_tags)]), previous_end))
    return extended_ranges
