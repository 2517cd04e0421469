"""Alignment links in Pharaoh format, and their alignment error rate (AER) against gold links."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from nmt.errors import UserError
from nmt.text import read_lines

AlignmentLink = tuple[int, int]  # the 0-based indices of a source word and a target word

_LINK_PATTERN = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})", re.IGNORECASE)


class GoldAlignment(NamedTuple):
    sure: frozenset[AlignmentLink]
    possible: frozenset[AlignmentLink]
    """A superset of `sure`."""


class AlignmentMetrics(NamedTuple):
    """Alignment error rate, precision and recall, in percent."""

    aer: float
    precision: float
    recall: float


def format_links(links: Iterable[AlignmentLink]) -> str:
    """Return `links` in Pharaoh format, such as `0-0 1-2`."""
    return " ".join(f"{source}-{target}" for source, target in links)


def parse_links(line: str, location: str, base: int = 0) -> GoldAlignment:
    """Parse the sure links `i-j` and possible links `ipj` or `i?j` of `line`, whose indices start at `base`.

    `location` is the prefix of error messages.
    """
    sure, possible = set(), set()
    for text in line.split():
        if not (match := _LINK_PATTERN.fullmatch(text)):
            raise UserError(
                f"{location}: '{text[:40]}' is not a link. Expected i-j (sure) or ipj (possible), as in 2-5."
            )
        link = int(match[1]) - base, int(match[3]) - base
        if min(link) < 0:
            raise UserError(f"{location}: link '{text}' has index 0, but the index base is {base}. Use base 0.")
        possible.add(link)
        if match[2] == "-":
            sure.add(link)
    return GoldAlignment(frozenset(sure), frozenset(possible))


def read_links(path: str | Path, base: int | None = 0, encoding: str = "utf-8") -> list[GoldAlignment]:
    """Return the alignment on each line of `path`, whose indices start at `base`. None requires an index 0 to occur."""
    lines = enumerate(read_lines(Path(path), encoding), 1)
    alignments = [parse_links(line, f"{path}, line {line_number}", base or 0) for line_number, line in lines]
    if base is None and min((min(link) for alignment in alignments for link in alignment.possible), default=0) > 0:
        raise UserError(f"{path} has no link with index 0, so its index base is ambiguous. Pass --gold-base 1 or 0.")
    return alignments


def check_link_range(
    links: Iterable[AlignmentLink], source_word_count: int, target_word_count: int, location: str
) -> None:
    """Raise `UserError`, prefixed with `location`, if an index in `links` exceeds the word count of its side."""
    for source, target in sorted(links):
        if source >= source_word_count or target >= target_word_count:
            raise UserError(
                f"{location}: the link from source word {source + 1} of {source_word_count} to target word "
                f"{target + 1} of {target_word_count} is out of range. Check the word segmentation, the source-target "
                "order, and whether the indices are 0-based or 1-based."
            )


def score_links(links: Sequence[Iterable[AlignmentLink]], gold: Sequence[GoldAlignment]) -> AlignmentMetrics:
    """Return the corpus-level metrics of `links` against `gold` (Och and Ney, 2003).

    AER = 1 - (|links & sure| + |links & possible|) / (|links| + |sure|)
    """
    pairs = list(zip(map(set, links), gold, strict=True))
    predicted_count = sum(len(predicted) for predicted, _ in pairs)
    sure_count = sum(len(reference.sure) for reference in gold)
    if not sure_count:
        raise UserError("The gold alignment has no sure link, such as 2-5. AER and recall require at least one.")
    sure_matches = sum(len(predicted & reference.sure) for predicted, reference in pairs)
    possible_matches = sum(len(predicted & reference.possible) for predicted, reference in pairs)
    return AlignmentMetrics(
        aer=100 - 100 * (sure_matches + possible_matches) / (predicted_count + sure_count),
        precision=100 * possible_matches / max(predicted_count, 1),
        recall=100 * sure_matches / sure_count,
    )
