"""Plain-text processing: reading lines, language tags, and sentence and word segmentation."""

from nmt.text.languages import get_base_language, uses_spaces
from nmt.text.lines import (
    check_and_trim_line_counts,
    check_encoding,
    is_blank,
    normalize_whitespace,
    read_chunks,
    read_lines,
)
from nmt.text.sentences import split_sentences

__all__ = [
    "check_and_trim_line_counts",
    "check_encoding",
    "get_base_language",
    "is_blank",
    "normalize_whitespace",
    "read_chunks",
    "read_lines",
    "split_sentences",
    "uses_spaces",
]
