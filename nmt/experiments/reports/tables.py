"""The Markdown and CSV tables of a comparison."""

import csv
import io
from pathlib import Path

from nmt.evaluation import SystemEvaluation
from nmt.evaluation.scorer import METRIC_NAMES
from nmt.experiments.summary import ComparisonSummary, System
from nmt.io.files import write_text
from nmt.visualization.escaping import escape_spreadsheet_cell
from nmt.visualization.tables import SIGNIFICANCE_NOTE, TableRows, build_score_rows, format_markdown_table

# The column heading and format specification of each `RunMeasurements` field.
MEASUREMENT_COLUMNS = {
    "perplexity": ("Perplexity", ".2f"),
    "parameters": ("Parameters", ",.0f"),
    "updates": ("Updates", ",.0f"),
    "training_speed": ("Train tok/s", ",.0f"),
    "decoding_speed": ("Decode sent/s", ",.1f"),
    "cache_bytes": ("Cache bytes", ",.0f"),
}


def format_table(summary: ComparisonSummary) -> str:
    """Return Markdown tables of the mean and per-seed scores in `summary`, followed by explanatory notes."""
    tables = map(format_markdown_table, [build_table_rows(summary), *build_seed_tables(summary)])
    return "\n\n".join([*tables, "\n".join(build_table_notes(summary))])


def build_table_rows(summary: ComparisonSummary) -> TableRows:
    header, *rows = build_score_rows(summary.names, summary.evaluations)
    header += ["Seeds", *(heading for heading, _ in MEASUREMENT_COLUMNS.values())]
    for row, system in zip(rows, summary.comparison.systems, strict=True):
        row.append(str(len(system.runs)))
        row += [
            format(system.compute_mean(field_name), format_spec)
            for field_name, (_, format_spec) in MEASUREMENT_COLUMNS.items()
        ]
    return [header, *rows]


def build_seed_tables(summary: ComparisonSummary) -> list[TableRows]:
    """Return one table per metric of `summary`, with a column per seed, or no table if every system has one run."""
    tables = []
    for metric in summary.evaluations[0].estimates if summary.has_multiple_seeds else ():
        rows = [[f"{METRIC_NAMES[metric]} by seed", *(f"seed {seed}" for seed in summary.seeds)]]
        for system, evaluation in summary.results:
            scores = system.get_seed_scores(evaluation.estimates[metric])
            rows.append([system.name, *(f"{scores[seed]:.2f}" if seed in scores else "" for seed in summary.seeds)])
        tables.append(rows)
    return tables


def describe_uncertainty(summary: ComparisonSummary) -> list[str]:
    """Return notes that state which sources of variance the intervals and p-values of `summary` include."""
    if not summary.has_multiple_seeds:
        return [
            SIGNIFICANCE_NOTE,
            "With one seed, CI and p cover only test-set sampling, not the variance between seeds. "
            "For both, add 'seed=[1,2,3]'.",
        ]
    notes = [
        "Values are means over seeds; ± is the standard deviation.",
        "CI and p cover the variance between seeds (Student's t) and test-set sampling (paired bootstrap).",
        "p: against the first system; * marks p < 0.05.",
    ]
    seed_counts = {len(system.runs) for system in summary.comparison.systems}
    if 2 in seed_counts:
        notes.append("Two seeds estimate their variance poorly, so the CI is wide. A third narrows it substantially.")
    if 1 in seed_counts:
        notes.append(
            "With one seed, a CI covers only test-set sampling, and so does p if both systems have one. "
            "Otherwise p assumes that both have the same variance between seeds."
        )
    return notes


def build_table_notes(summary: ComparisonSummary) -> list[str]:
    return [
        *describe_uncertainty(summary),
        "Cache bytes: decoder cache size of greedy search for 20 source tokens, after 20 steps.",
        f"BLEU, in exact mode: {summary.evaluations[0].bleu_signature}",
        f"chrF: {summary.evaluations[0].chrf_signature}",
    ]


def write_csv(path: Path, summary: ComparisonSummary) -> None:
    """Write one row per system of `summary` to `path`, with mean scores, BLEU by source length and per-seed scores."""
    rows = [_build_csv_row(system, evaluation, summary) for system, evaluation in summary.results]
    text = io.StringIO()
    csv.writer(text).writerow(rows[0])
    for row, name in zip(rows, summary.names, strict=True):
        # In many locales a spreadsheet splits at an unquoted semicolon, after which a formula could start.
        csv.writer(text, quoting=csv.QUOTE_ALL if ";" in name else csv.QUOTE_MINIMAL).writerow(row.values())
    write_text(path, "\ufeff" + text.getvalue())  # without the byte order mark, Excel misreads UTF-8


def _build_csv_row(system: System, evaluation: SystemEvaluation, summary: ComparisonSummary) -> dict[str, object]:
    values = {
        "seeds": len(system.runs),
        **evaluation.bleu.to_columns("bleu"),
        "bleu_spread": evaluation.bleu.standard_deviation,
        **evaluation.chrf.to_columns("chrf"),
        "chrf_spread": evaluation.chrf.standard_deviation,
        **(evaluation.exact_match.to_columns("exact_match") if evaluation.exact_match else {}),
        **{field_name: system.compute_mean(field_name) for field_name in MEASUREMENT_COLUMNS},
        **{
            f"bleu_{bucket.label.replace('–', '_to_')}_{summary.length_unit}": bucket.bleu
            for bucket in evaluation.by_length
        },
    }
    for metric, estimate in evaluation.estimates.items():
        scores = system.get_seed_scores(estimate)
        values |= {f"{metric}_seed_{seed}": scores.get(seed) for seed in summary.seeds}
    cells = {key: "" if value is None else f"{round(value, 4):.15g}" for key, value in values.items()}
    return {"system": escape_spreadsheet_cell(system.name), **cells}
