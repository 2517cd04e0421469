"""Detect the spans that a translation must preserve: tags, URLs, format specifiers, emoji and numbers."""

import html
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal, NamedTuple

import regex

from nmt.placeholders.patterns import (
    DIGIT_PATTERN,
    LOCALIZED_NUMBER_PATTERN,
    MARKUP_PREFILTER_PATTERN,
    NUMBER_SPAN_PATTERN,
    PROTECTED_SPAN_PATTERN,
)
from nmt.text import get_base_language

ProtectionLevel = Literal["all", "markup", "none"]  # `markup` does not protect numbers
SpanType = Literal["tag", "emoji", "entity", "literal", "number", "term"]

_TAG_NAME_PATTERN = regex.compile(r"<(/?[A-Za-z0-9][\w:.-]*+)(?!.*/>$)")
_VOID_ELEMENTS = {"br", "hr", "img", "input", "wbr"}  # HTML elements that have no closing tag
_AMBIGUOUS_DELIMITERS = {"*", "_", "__", "["}  # Markdown delimiters that are literal text when unpaired
_LITERAL_SEPARATOR_PATTERN = regex.compile(r"[/:._=|-]?")  # merges two literals into one span, as in %s/%s
LETTER_PATTERN = regex.compile(r"\p{L}")
_TEXT_CHARACTER_PATTERN = regex.compile(r"[\p{L}\p{P}\p{Zs}]")  # entities for these are unescaped for the model
_FULLWIDTH_TO_ASCII_DIGITS = str.maketrans("０１２３４５６７８９", "0123456789")

MIN_NUMBER_COUNT = 10  # with fewer numbers in a corpus, `infer_protection_level` returns "all"


class ProtectedSpan(NamedTuple):
    """The character range `start:end` of a source text, and the `text` that its translation must contain."""

    start: int
    end: int
    type: SpanType
    text: str
    tag_name: str = ""  # set for tags that can be paired; starts with "/" for a closing tag
    transliteration: str = ""  # if set, the model reads this ASCII spelling of `text` instead of a placeholder number


def find_protected_spans(text: str, level: ProtectionLevel, lang: str = "") -> list[ProtectedSpan]:
    """Return the spans of `text` that `level` protects, sorted and non-overlapping. `lang` is the text's language."""
    if level == "none":
        return []
    if not MARKUP_PREFILTER_PATTERN.search(text):  # true for most lines, and far cheaper than the full pattern
        if level != "all" or not DIGIT_PATTERN.search(text):
            return []
        return [span for match in NUMBER_SPAN_PATTERN.finditer(text) if (span := _build_number_span(match))]
    spans: list[ProtectedSpan] = []
    for span in filter(None, (_build_span(match, level) for match in PROTECTED_SPAN_PATTERN.finditer(text))):
        if (
            spans
            and spans[-1].type == span.type == "literal"
            and _LITERAL_SEPARATOR_PATTERN.fullmatch(text, spans[-1].end, span.start)
        ):
            spans[-1] = spans[-1]._replace(end=span.end, text="")  # the text is sliced once, below
        else:
            spans.append(span)
    if get_base_language(lang) == "vi":  # Vietnamese word segmenters join syllables with underscores: học_sinh
        spans = [span for span in spans if not span.text.replace("_", "").isalpha()]
    paired_tags = set(chain(*match_tag_pairs(spans).items()))
    spans = [span for span in spans if span in paired_tags or span.text not in _AMBIGUOUS_DELIMITERS]
    return [span if span.text else span._replace(text=text[span.start : span.end]) for span in spans]


def _build_span(match: regex.Match[str], level: ProtectionLevel) -> ProtectedSpan | None:
    """Convert a `match` of `PROTECTED_SPAN_PATTERN` to a span. Return None if `level` does not protect it."""
    (start, end), text = match.span(), match[0]
    if match["literal"]:
        return ProtectedSpan(start, end, "literal", text)
    if match["tag"]:
        tag_name = name_match[1].lower() if (name_match := _TAG_NAME_PATTERN.match(text)) else ""
        return ProtectedSpan(start, end, "tag", text, "" if tag_name in _VOID_ELEMENTS else tag_name)
    if match["opening"] or match["closing"]:  # a Markdown delimiter
        tag_name = "/" * bool(match["closing"]) + ("[" if text[-1] in "[)" else text)
        return ProtectedSpan(start, end, "tag", text, tag_name)
    if match["number"]:
        return _build_number_span(match) if level == "all" else None
    is_text_entity = match["entity"] and _TEXT_CHARACTER_PATTERN.fullmatch(html.unescape(text))
    return ProtectedSpan(start, end, "entity" if is_text_entity else "emoji", text)


def _build_number_span(match: regex.Match[str]) -> ProtectedSpan | None:
    """Convert the `match` of a number to a span. Return None if a translation should localize the number."""
    (start, end), text = match.span(), match[0]
    localized_match = LOCALIZED_NUMBER_PATTERN.match(match.string, start)
    if localized_match and localized_match.end() == end:
        return None
    return ProtectedSpan(start, end, "number", text if text.isascii() else text.translate(_FULLWIDTH_TO_ASCII_DIGITS))


def iterate_unprotected_text(text: str, spans: Sequence[ProtectedSpan]) -> Iterator[str]:
    """Yield the substring of `text` before each of `spans`, and the substring after the last span."""
    offset = 0
    for span in spans:
        yield text[offset : span.start]
        offset = span.end
    yield text[offset:]


def replace_spans(
    text: str, spans: Sequence[ProtectedSpan], replacements: Iterable[str], transform: Callable[[str], str] = str
) -> str:
    """Return `text` with `replacements` substituted for `spans`, and `transform` applied to the text between them."""
    unprotected_texts = map(transform, iterate_unprotected_text(text, spans))
    return "".join(chain(*zip(unprotected_texts, [*replacements, ""], strict=True)))


def has_words(text: str, spans: Sequence[ProtectedSpan]) -> bool:
    """Return whether `text` contains a letter outside `spans`."""
    if text[:1].isalpha() and (not spans or spans[0].start):  # true for most sentences
        return True
    return any(map(LETTER_PATTERN.search, iterate_unprotected_text(text, spans)))


def match_tag_pairs(spans: Iterable[ProtectedSpan]) -> dict[ProtectedSpan, ProtectedSpan]:
    """Map each opening tag in `spans` to its closing tag. The pairs are well nested; other tags are omitted."""
    pairs: dict[ProtectedSpan, ProtectedSpan] = {}
    stack: list[ProtectedSpan] = []
    stack_indices_by_name: dict[str, list[int]] = {}
    for tag in (span for span in spans if span.tag_name):
        stack_indices = stack_indices_by_name.setdefault(tag.tag_name.removeprefix("/"), [])
        if not tag.tag_name.startswith("/"):
            stack_indices.append(len(stack))
            stack.append(tag)
        elif stack_indices:
            opening_index = stack_indices[-1]
            pairs[stack[opening_index]] = tag
            while len(stack) > opening_index:
                stack_indices_by_name[stack.pop().tag_name].pop()
    return pairs


def infer_protection_level(pairs: Iterable[tuple[str, str]]) -> ProtectionLevel:
    """Return the level that protects the span types that the targets of `pairs` usually copy from their sources.

    Translations copy them, whereas class labels and summaries do not.
    """
    number_copy_flags, markup_copy_flags = list[bool](), list[bool]()
    for source, target in pairs:
        if spans := find_protected_spans(source, "all"):
            target_span_texts = {span.text for span in find_protected_spans(target, "all")}
            can_be_translation = has_words(source, spans) or source.split() == target.split()
            for span in spans:
                if len(span.text) > 1 or not can_be_translation:  # a single digit is often translated as a word
                    copy_flags = number_copy_flags if span.type == "number" else markup_copy_flags
                    copy_flags.append(can_be_translation and span.text in target_span_texts)
    if len(number_copy_flags) < MIN_NUMBER_COUNT or 2 * sum(number_copy_flags) >= len(number_copy_flags):
        return "all"
    return "markup" if markup_copy_flags and 2 * sum(markup_copy_flags) >= len(markup_copy_flags) else "none"
