"""Score translations against references with BLEU and chrF (sacreBLEU)."""

from __future__ import annotations

__lazy_modules__ = ["nmt.evaluation", "nmt.visualization.tables"]

import argparse
import json
from dataclasses import asdict

from nmt.cli.common import Arguments, wrap_entry_point
from nmt.cli.options import CommandParser
from nmt.cli.outputs import check_outputs_are_not_inputs
from nmt.evaluation import Scorer, SystemEvaluation, evaluate_systems, get_length_unit, read_test_set
from nmt.visualization.tables import SIGNIFICANCE_NOTE, build_length_rows, build_score_rows, format_markdown_table


def build_parser() -> argparse.ArgumentParser:
    parser = CommandParser(
        prog="nmt-evaluate",
        description=__doc__,
        epilog="Files contain one detokenized sentence per line and may be compressed; - is standard input.",
    )
    add_argument = parser.add_argument
    add_argument(
        "hypotheses",
        nargs="+",
        metavar="HYPOTHESES",
        help="translation files; the first is the baseline of the significance tests",
    )
    add_argument(
        "--reference",
        action="append",
        required=True,
        metavar="FILE",
        help="reference translations; repeat the option for multiple references",
    )
    add_argument("--lang", required=True, help="target language code, such as de or zh; selects the BLEU tokenizer")
    add_argument("--source", metavar="FILE", help="source sentences; adds BLEU by source length")
    add_argument("--exact-match", action="store_true", help="add the percentage of lines that equal a reference")
    add_argument("--encoding", default="utf-8", help="encoding of all input files (default: %(default)s)")
    add_argument("--format", choices=["text"], help="disable format detection, and score any file line by line")
    add_argument("--json", action="store_true", help="print JSON at full precision")
    return parser


@wrap_entry_point
def main(arguments: Arguments) -> None:
    options = build_parser().parse_intermixed_args(arguments)
    inputs = [*options.hypotheses, *options.reference, options.source]
    check_outputs_are_not_inputs(inputs, {}, reads_standard_input="-" in inputs)

    files = read_test_set(
        options.hypotheses, options.reference, options.source, options.encoding, force_text=bool(options.format)
    )
    scorer = Scorer([files[name] for name in options.reference], options.lang)
    sources = files.get(options.source)
    evaluations = evaluate_systems(
        scorer, [[files[name]] for name in options.hypotheses], sources, exact_match=options.exact_match
    )
    format_results = _format_json if options.json else _format_tables
    print(format_results(options.hypotheses, evaluations, get_length_unit(sources) if sources else None))


def _format_json(names: list[str], evaluations: list[SystemEvaluation], length_unit: str | None) -> str:
    systems = [
        {
            "name": name,
            **evaluation.bleu.to_columns("bleu"),
            **evaluation.chrf.to_columns("chrf"),
            **(evaluation.exact_match.to_columns("exact_match") if evaluation.exact_match else {}),
            "by_length": [asdict(bucket) for bucket in evaluation.by_length],
        }
        for name, evaluation in zip(names, evaluations, strict=True)
    ]
    result = {
        "systems": systems,
        "length_unit": length_unit,
        "bleu_signature": evaluations[0].bleu_signature,
        "chrf_signature": evaluations[0].chrf_signature,
    }
    return json.dumps(result, ensure_ascii=False, indent=2)


def _format_tables(names: list[str], evaluations: list[SystemEvaluation], length_unit: str | None) -> str:
    has_multiple_systems = len(names) > 1
    sections = [format_markdown_table(build_score_rows(names, evaluations, bootstrap=has_multiple_systems))]
    if has_multiple_systems:
        sections.append(SIGNIFICANCE_NOTE)
    if length_unit:
        sections.append(format_markdown_table(build_length_rows(names, evaluations, length_unit)))
    sections.append(f"BLEU: {evaluations[0].bleu_signature}\nchrF: {evaluations[0].chrf_signature}")
    return "\n\n".join(sections)
