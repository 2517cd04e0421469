"""Reading of the sentence pairs to align. No pair is dropped, so output line N corresponds to input line N."""

import re
from pathlib import Path

from nmt.errors import UserError
from nmt.text import check_and_trim_line_counts, is_blank, read_lines

SentencePair = tuple[str, str]

_SEPARATOR_PATTERN = re.compile(r" ?\|\|\| ?")


def read_pairs(source: Path, target: Path | None = None, encoding: str = "utf-8") -> list[SentencePair]:
    """Return the line pairs of the files `source` and `target`. Without `target`, split each line at `|||` or a tab."""
    source_lines = list(read_lines(source, encoding))
    if target is None:
        return [_split_pair(line, f"{source}, line {line_number}") for line_number, line in enumerate(source_lines, 1)]
    target_lines = list(read_lines(target, encoding))
    check_and_trim_line_counts({source: source_lines, target: target_lines})
    return list(zip(source_lines, target_lines, strict=True))


def _split_pair(line: str, location: str) -> SentencePair:
    if is_blank(line):
        return "", ""
    fields = _SEPARATOR_PATTERN.split(line) if "|||" in line else line.split("\t")
    if len(fields) != 2:
        raise UserError(
            f"{location} is not `source ||| target`: expected 2 fields, got {len(fields)}. "
            "For two parallel files, pass --source FILE --target FILE."
        )
    return fields[0], fields[1]
