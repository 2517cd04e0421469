"""Score tables in Markdown, with columns padded for display in a terminal."""

import unicodedata
from collections.abc import Sequence

from nmt.evaluation import BootstrapEstimate, SystemEvaluation
from nmt.evaluation.scorer import METRIC_NAMES
from nmt.visualization.escaping import escape_markdown

TableRows = list[list[str]]  # row 0 is the header

SIGNIFICANCE_NOTE = "p: paired bootstrap against the first system; * marks p < 0.05."


def format_markdown_table(rows: TableRows) -> str:
    """Return `rows` as a Markdown table. Column 0 is escaped and left-aligned; the others are right-aligned."""
    rows = [[escape_markdown(label), *numeric_cells] for label, *numeric_cells in rows]
    widths = [max(3, *map(_get_display_width, column)) for column in zip(*rows, strict=True)]
    separator = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]

    def format_row(row: list[str]) -> str:
        paddings = [" " * (width - _get_display_width(cell)) for cell, width in zip(row, widths, strict=True)]
        numeric_cells = [padding + cell for padding, cell in zip(paddings[1:], row[1:], strict=True)]
        return f"| {' | '.join([row[0] + paddings[0], *numeric_cells])} |"

    return "\n".join(map(format_row, [rows[0], separator, *rows[1:]]))


def build_score_rows(
    names: Sequence[str], evaluations: Sequence[SystemEvaluation], bootstrap: bool = True
) -> TableRows:
    test_headings = ["95% CI", "p"] if bootstrap else []
    metrics = {key: METRIC_NAMES[key] for key in evaluations[0].estimates}
    return [["System", *(cell for name in metrics.values() for cell in (name, *test_headings))]] + [
        [name, *(cell for key in metrics for cell in _format_estimate(getattr(evaluation, key), bootstrap))]
        for name, evaluation in zip(names, evaluations, strict=True)
    ]


def build_length_rows(names: Sequence[str], evaluations: Sequence[SystemEvaluation], unit: str) -> TableRows:
    buckets = evaluations[0].by_length
    return [
        [f"BLEU by source {unit}", *(bucket.label for bucket in buckets)],
        ["(sentences)", *(str(bucket.count) for bucket in buckets)],
        *(
            [name, *(f"{bucket.bleu:.2f}" for bucket in evaluation.by_length)]
            for name, evaluation in zip(names, evaluations, strict=True)
        ),
    ]


def _format_estimate(estimate: BootstrapEstimate, bootstrap: bool) -> list[str]:
    score = f"{estimate.score:.2f}" + (
        "" if estimate.standard_deviation is None else f" ± {estimate.standard_deviation:.2f}"
    )
    p_value = "" if estimate.p_value is None else f"{'*' * estimate.is_significant}{estimate.p_value:.3f}"
    return [score, f"{estimate.low:.2f}–{estimate.high:.2f}", p_value] if bootstrap else [score]


def _get_display_width(text: str) -> int:
    """Return the width of `text` in terminal columns: 2 per wide character, 0 per combining mark, else 1."""
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else not unicodedata.combining(character)
        for character in text
    )
