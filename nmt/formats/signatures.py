"""Signatures and heuristics that distinguish text-based formats from a plain-text corpus with inline tags.

The constants are regexes for the start of a sample with LF line endings, for use with `re.MULTILINE`.
"""

import csv
import re

MAX_LINE_LENGTH = 500  # callers truncate lines to this, which bounds regex backtracking

_XML_PROLOG = r"(?:<\?[^>]*+>\s*|<!--(?s:.*?)-->\s*|<!DOCTYPE[^>\[]*+(?:\[[^\]]*+\])?\s*>\s*)*+"
_C_COMMENTS = r"(?:/\*(?s:.*?)\*/\s*|//.*\s*)*+"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_ROOT_TAG_END = r"(?:\s[^<>]*+)?/?>[ \t]*(?:<|$)"  # a root element has child elements, and no direct text

XLIFF = rf"{_XML_PROLOG}<(?:\w+:)?xliff{_ROOT_TAG_END}"
TMX = rf"{_XML_PROLOG}<tmx{_ROOT_TAG_END}"
HTML = rf"(?i:<!doctype html|{_XML_PROLOG}<(?:html|head|body){_ROOT_TAG_END})"
XML = (
    rf"<\?xml\s|<!DOCTYPE\s|{_XML_PROLOG}"
    rf"<(?:resources|root|plist|TS|rss|feed|tt|martif|tbx|srcset|refset|tstset|dataset){_ROOT_TAG_END}"
)
LATEX = r"(?:%.*\s*)*+\\(?:documentclass|usepackage|begin\{document\}|(?:chapter|section)\*?\{.*\}$)"
PO = rf"(?:#.*\s*)*+(?:msgctxt|msgid)[ \t]+{_STRING}[ \t]*$"
APPLE_STRINGS = rf"{_C_COMMENTS}(?:{_STRING}|\w+)\s*=\s*{_STRING}\s*;"
WEBVTT = r"WEBVTT(?:[ \t]*$|[ \t].*\n(?s:.*)-->)"
SRT = r"(?:\d+[ \t]*\n)?(?:\d+:)?\d\d:\d\d(?:[,.]\d+)? *--> *\d"
OTHER_SUBTITLES = r"\[Script Info\]$|\d:\d\d:\d\d\.\d+,\d:\d\d:\d\d\.\d+$|\{\d+\}\{\d+\}.*\n\{\d+\}\{\d+\}"
JSON = (
    rf"{_C_COMMENTS}(?:[\[\s]*+\{{\s*{_STRING}\s*:|[\[\s]*+[\[{{][ \t]*$|\[[ \t]*$"
    rf'|[\[\s]++{_STRING}\s*(?:,\s*"|\]+[ \t]*$))'
)
_FIRST_STATEMENT = (
    r"from [\w.]+ import [\w(*]|import [\w.]+\n+(?:import|from|def|class) |import .*['\"];?$|['\"]use strict['\"]"
    r"|#include\s*[<\"]|#pragma |#ifndef \w+$|(?:package|using) [\w.]+;$|@(?:import|charset|media|font-face)\b.*[;{]$"
    r"|(?:[.#:*][\w-]++ ?\{\s*|[\w ,.#:>-]{1,300}\{[ \t]*\n\s*|\w+\{)[\w-]+ ?:[^;{}\n]+[;}]"  # a CSS rule
)
SOURCE_CODE = (
    r"#! ?/\w|<\?php\b|diff --git |@echo off$|/\*[^\n]*+(?<!\*/)\n(?s:.*?)\*/"
    rf'|(?:#(?![a-z]).*\s*|"""(?s:.*?)"""\s*)*+{_C_COMMENTS}(?:{_FIRST_STATEMENT})'
)

_FRONT_MATTER = r"(?:---\n[\w-]+:(?s:.*?)\n---|\+\+\+\n(?s:.*?)\n\+\+\+)\n\s*+(?![\w-]+:)\S"
_CODE_DECLARATION = (
    r"\s*(?:import [\w.*]+(?: as \w+)?;?$|import .*['\"];?$|from [\w.]+ import |def \w+\(|class \w+.*(?:\w:|\):|\{)$"
    r"|#include\s*[<\"]|package [\w.:]+;?$|(?:use|using) [\w.:]+;$"
    r"|(?:export )?(?:const|let|var|my) [$@%]?\w+\S* ?\S* ?= "
    r"|(?:export |pub |async )*(?:fn|func|fun|function|sub|public|static|int|void) .*\{$|export default |local \w+ = )"
)
_CODE_STATEMENT = (
    r"\s*(?:[})\]]+[;,]?$|.*\{$|[\w.$:>-]+\((?!s\)).*\);?$|[\w.$\[\]]+ ?[+-]?= ?\S|return\b|(?:print|echo) [\"'$]"
    r"|(?:fi|done|esac|end)$|(?:if|for|while|else|elif|try)\b.*:$|\"\"\")"
)
_COLUMN_NAMES = {"id", "key", "source", "src", "target", "text", "en", "english", "name", "term", "translation"}


def is_markdown(sample: str) -> bool:
    """Return whether `sample` has front matter or a fenced code block."""
    fence_count = len(re.findall(r"^ {0,3}(?:```+[\w+ -]*|~~~[a-z]+)$", sample, re.MULTILINE))
    return fence_count >= 2 or bool(re.match(_FRONT_MATTER, sample))


def is_html_fragment(sample: str) -> bool:
    """Return whether `sample` has a script or style element that spans lines."""
    return bool(re.search(r"^[ \t]*<(script|style)\b[^<>]*+>[ \t]*\n(?s:.*)</\1>", sample, re.MULTILINE))


def is_xml_fragment(sample: str) -> bool:
    """Return whether `sample` starts with a line that contains only the start tag of an element with child elements."""
    return bool(
        re.match(rf"{_XML_PROLOG}<(?!br\b|hr\b|img\b)[A-Za-z][\w:.-]*+(?:\s[^<>]*+)?(?<!/)>[ \t]*\n\s*<", sample)
    )


def is_yaml(lines: list[str]) -> bool:
    """Return whether `lines` are a nested mapping, or a flat one with distinct identifier keys (unlike a dialogue)."""
    lines = [line for line in lines if not re.match(r"\s*#|---\s*$", line)]
    if re.match(r"[a-z_][\w.-]*:[ \t]*\n(?: +(?:- )?|- )[a-z_][\w.-]*:(?: |\n)", "\n".join([*lines[:2], ""])):
        return True
    matches = (
        re.match(r"([a-z_][\w.-]*):(?: |$)", line, re.ASCII) for line in lines if not line.startswith((" ", "- "))
    )
    keys = [match and match[1] for match in matches]
    has_compound_key = any(re.search("[_.A-Z]", key or "") for key in keys)
    return None not in keys and len(set(keys)) == len(keys) >= (2 if has_compound_key else 3)


def is_source_code(lines: list[str], has_code_extension: bool) -> bool:
    """Return whether a quarter of `lines` are code. Without `has_code_extension`, one must be a declaration."""
    lines = [line for line in lines if not re.match(r"\s*(?:#(?!include)|//|/?\*)", line)]
    declaration_count = sum(bool(re.match(_CODE_DECLARATION, line)) for line in lines)
    code_count = sum(bool(re.match(f"{_CODE_DECLARATION}|{_CODE_STATEMENT}", line)) for line in lines)
    has_evidence = code_count >= 1 if has_code_extension else declaration_count >= 1 and code_count >= 2
    return has_evidence and 4 * code_count >= len(lines)


def is_properties(lines: list[str]) -> bool:
    """Return whether at least two, and 80%, of `lines` are `key=value`, ignoring comments and sections."""
    lines = [line for line in lines if not re.match(r"\s|[#!;]|\[[\w. -]+\]\s*$", line)]
    assignment_count = sum(bool(re.match(r"[A-Za-z_][\w.-]+ *=(?![=>])", line, re.ASCII)) for line in lines)
    return assignment_count >= 2 and 5 * assignment_count >= 4 * len(lines)


def is_table(lines: list[str], delimiter: str) -> bool:
    """Return whether `lines` are a header of identifiers, one of them a common column name, and rows of equal width."""
    header, *rows = list(csv.reader(lines, delimiter=delimiter)) or [[]]
    return (
        len(header) > 1
        and all(re.fullmatch(r"[\w.-]+", name) for name in header)
        and not _COLUMN_NAMES.isdisjoint(map(str.lower, header))
        and 0 < 4 * len(rows) <= 5 * sum(len(row) == len(header) for row in rows)
    )
