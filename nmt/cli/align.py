"""Align the words of sentence pairs, visualize the alignments, and score them against gold alignments."""

from __future__ import annotations

__lazy_modules__ = [
    "tqdm",
    "nmt.alignment",
    "nmt.alignment.links",
    "nmt.alignment.pairs",
    "nmt.formats.identification",
    "nmt.io.compression",
    "nmt.io.npz",
    "nmt.text",
    "nmt.visualization.alignment_html",
]

import argparse
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from nmt.alignment import AlignmentLink, GoldAlignment, format_links, read_links, score_links
from nmt.alignment.links import check_link_range
from nmt.alignment.pairs import SentencePair, read_pairs
from nmt.cli.common import Arguments, suspend_garbage_collection, wrap_entry_point
from nmt.cli.options import MODEL_HELP, CommandParser, add_heatmap_arguments, add_inference_arguments, set_thread_count
from nmt.cli.outputs import (
    check_output_format,
    check_outputs_are_not_inputs,
    list_heatmap_files,
    list_model_files,
    open_output,
)
from nmt.errors import UserError
from nmt.formats.identification import HTML, JSON, identify_extension
from nmt.io.compression import DECOMPRESSORS
from nmt.io.npz import open_npz_writer
from nmt.text import check_and_trim_line_counts
from nmt.visualization.alignment_html import AlignmentReportEntry, open_html_report

if TYPE_CHECKING:
    from nmt.translation import Aligner, Alignment

logger = logging.getLogger(__name__)
# The limit on a chunk's sum of squared pair lengths, in characters. Attention memory is quadratic in length.
MAX_CHUNK_COST = 5_000_000
MODEL_ONLY_OPTIONS = (
    *("reverse", "learn", "source_lang", "target_lang"),
    *("output", "jsonl", "all_attention", "npz", "html", "heatmaps"),
)


def build_parser() -> argparse.ArgumentParser:
    parser = CommandParser(
        prog="nmt-align",
        description=__doc__,
        epilog="Links are printed in Pharaoh format, `0-0 1-2`: zero-based source and target word indices.",
    )
    add_argument = parser.add_argument
    add_argument("model", nargs="?", metavar="MODEL", help=MODEL_HELP)
    add_argument(
        "--source",
        metavar="FILE",
        type=Path,
        help="source sentences, one per line; without --target, `source ||| target` pairs",
    )
    add_argument("--target", metavar="FILE", type=Path, help="target sentences, one per line")
    add_argument("--reverse", metavar="MODEL", help="model of the reverse direction, for symmetrization")
    add_argument(
        "--words",
        choices=["auto", "spaces", "split", "pieces"],
        default="auto",
        help="word segmentation: spaces (at whitespace), split (also at punctuation and Han characters), "
        "or pieces (subword tokens)",
    )
    add_argument(
        "--learn", action="store_true", help="fit the aligner's parameters on the input, and save them in MODEL"
    )
    add_inference_arguments(parser)

    add_argument = parser.add_argument_group("output").add_argument
    add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="output file for the links; the extension .gz, .bz2, .xz, .zst or .zip selects compression "
        "(default: standard output)",
    )
    add_argument(
        "--jsonl", action="store_true", help="write one JSON record per pair, with words, offsets and matrices"
    )
    add_argument("--npz", metavar="FILE", type=Path, help="write the fields of --jsonl as NumPy arrays")
    add_argument(
        "--all-attention",
        action="store_true",
        help="add the attention of every layer, hop and head to --jsonl and --npz",
    )
    add_argument("--html", metavar="FILE", type=Path, help="write an interactive HTML report")
    add_heatmap_arguments(parser)

    add_argument = parser.add_argument_group("scoring").add_argument
    add_argument(
        "--gold",
        metavar="FILE",
        type=Path,
        help="gold alignments; print AER, precision and recall instead of the links",
    )
    add_argument(
        "--gold-base", type=int, choices=[0, 1], help="index of the first word in the --gold file (default: 0)"
    )
    add_argument(
        "--links", metavar="FILE", type=Path, help="score the zero-based links in this file instead of running a model"
    )
    return parser


@wrap_entry_point
def main(arguments: Arguments) -> None:
    options = build_parser().parse_args(arguments)
    _validate_options(options)

    pairs = options.source and read_pairs(options.source, options.target, options.encoding)
    gold = options.gold and read_links(options.gold, options.gold_base, options.encoding)
    input_alignments = options.links and read_links(options.links, 0, options.encoding)
    files = {options.source: pairs, options.gold: gold, options.links: input_alignments}
    check_and_trim_line_counts({path: lines for path, lines in files.items() if path})
    links = [line.possible for line in input_alignments] if options.links else _align_pairs(pairs, gold, options)
    if options.gold:
        scores = score_links(links, gold)
        formatted_scores = f"AER {scores.aer:.1f}  precision {scores.precision:.1f}  recall {scores.recall:.1f}"
        print(json.dumps(scores._asdict()) if options.jsonl else formatted_scores)


def _validate_options(options: argparse.Namespace) -> None:
    if options.links:
        if options.model or not options.gold:
            raise UserError("--links requires --gold FILE, and cannot be combined with MODEL.")
        if conflicting_option := next((name for name in MODEL_ONLY_OPTIONS if getattr(options, name)), None):
            raise UserError(
                f"--{conflicting_option.replace('_', '-')} requires MODEL, and cannot be combined with --links."
            )
    elif not options.model or not options.source:
        raise UserError("Missing arguments: use MODEL --source FILE to align, or --links FILE --gold FILE to score.")
    options.jsonl |= options.all_attention and not options.npz
    options.output = None if options.output == Path("-") else options.output
    options.show = "links" if options.show == "auto" else options.show
    outputs = {"-o": options.output, "--npz": options.npz, "--html": options.html}
    outputs = {option: path for option, path in outputs.items() if path}
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        specified_paths = ", ".join(f"{option} {path}" for option, path in outputs.items())
        raise UserError(f"The output paths must be distinct, but are: {specified_paths}.")
    inputs = [options.source, options.target, options.gold, options.links, *options.plugin]
    heatmaps = list_heatmap_files(options.heatmaps, options.heatmap_format)
    check_outputs_are_not_inputs(
        [*inputs, *list_model_files([options.model, options.reverse])],
        {option: [path] for option, path in outputs.items()} | {"--heatmaps": heatmaps},
    )
    _check_output_formats(options)


def _check_output_formats(options: argparse.Namespace) -> None:
    if options.jsonl:
        check_output_format(options.output, "-o", "JSON Lines", {JSON})
    else:
        check_output_format(options.output, "-o", "plain text")
    check_output_format(options.html, "--html", "HTML", {HTML})
    check_output_format(options.npz, "--npz", "NumPy arrays", {identify_extension(".npz")})
    if options.npz and options.npz.suffix.lower() in DECOMPRESSORS.keys() - {".zip"}:
        raise UserError(f"--npz does not compress its output as {options.npz.suffix}. Use the extension .npz.")


def _align_pairs(
    pairs: list[SentencePair], gold: list[GoldAlignment] | None, options: argparse.Namespace
) -> list[Sequence[AlignmentLink]]:
    """Align `pairs`, and write the outputs that `options` requests. Return the links if `gold` is set, else []."""
    with suspend_garbage_collection():
        from nmt.pretrained import resolve_model
        from nmt.translation import Aligner

    set_thread_count(options.threads)
    languages = {"source_lang": options.source_lang, "target_lang": options.target_lang}
    if options.learn:
        uncalibrated_aligner = Aligner.load(
            options.model, None, options.device, options.plugin, calibrated=False, **languages
        )
        uncalibrated_aligner.fit_parameters(pairs).save(model_directory := resolve_model(options.model))
        logger.info(f"Saved the aligner's parameters in {model_directory}.")
        if not any([options.output, options.jsonl, options.npz, options.html, options.heatmaps, options.gold]):
            return []
    aligner = Aligner.load(options.model, options.reverse, options.device, options.plugin, **languages)
    predicted_links: list[Sequence[AlignmentLink]] = []
    with ExitStack() as exit_stack:
        output = open_output(options.output, has_other_outputs=any([options.html, options.npz, options.heatmaps]))
        write_output = exit_stack.enter_context(output) if options.output or not options.gold else None
        add_report_entry = options.html and exit_stack.enter_context(open_html_report(options.html))
        add_arrays = options.npz and exit_stack.enter_context(open_npz_writer(options.npz))
        for line_number, alignment in enumerate(_iterate_alignments(aligner, pairs, options), 1):
            if gold_alignment := gold[line_number - 1] if gold else None:
                word_counts = len(alignment.source_words), len(alignment.target_words)
                check_link_range(gold_alignment.possible, *word_counts, f"{options.gold}, line {line_number}")
                predicted_links.append(alignment.links)
            if write_output:
                line = _format_json(alignment, line_number, options) if options.jsonl else format_links(alignment.links)
                write_output(f"{line}\n".encode())
            if add_report_entry:
                add_report_entry(AlignmentReportEntry(line_number, alignment, gold_alignment))
            if add_arrays:
                add_arrays(str(line_number), alignment.to_arrays(options.all_attention))
            if options.heatmaps and alignment.probabilities.size:
                alignment.save(
                    options.heatmaps / f"{line_number:04}.{options.heatmap_format}", "", options.show, gold_alignment
                )
    return predicted_links


def _iterate_alignments(
    aligner: Aligner, pairs: list[SentencePair], options: argparse.Namespace
) -> Iterator[Alignment]:
    # Resolved once for the whole input, so that all chunks use the same word segmentation.
    word_segmentation = aligner.resolve_word_segmentation(pairs, options.words)
    with tqdm(total=len(pairs), unit=" pairs", delay=3, leave=False, disable=None) as progress:
        for start, end in _iterate_chunks(pairs):
            yield from aligner.align(pairs[start:end], word_segmentation, first_line=start + 1)
            progress.update(end - start)


def _iterate_chunks(pairs: list[SentencePair]) -> Iterator[tuple[int, int]]:
    start = chunk_cost = 0
    for end, pair in enumerate(pairs, 1):
        chunk_cost += max(50, *map(len, pair)) ** 2
        if chunk_cost >= MAX_CHUNK_COST or end == len(pairs):
            yield start, end
            start, chunk_cost = end, 0


def _format_json(alignment: Alignment, line_number: int, options: argparse.Namespace) -> str:
    record = {"line": line_number, "source": alignment.source, "target": alignment.target}
    return json.dumps(record | alignment.to_json(options.all_attention), ensure_ascii=False)
