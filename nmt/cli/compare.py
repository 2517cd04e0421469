"""The `nmt-compare` command: train several configs under equal conditions and report their scores."""

import argparse
import logging
from pathlib import Path

from nmt.cli.common import Arguments, suspend_garbage_collection, wrap_entry_point
from nmt.cli.options import CommandParser

logger = logging.getLogger(__name__)


def build_parser() -> argparse.ArgumentParser:
    parser = CommandParser(
        prog="nmt-compare",
        usage="%(prog)s CONFIG... [KEY=VALUE ...] [--jobs N] [--example TEXT] [--figures DIR]",
        description="Train configs with the same data, tokenizer and training limit, and write the results as "
        "Markdown, CSV, JSON and HTML. Finished runs are reused, and interrupted runs resume.",
        epilog="Example: nmt-compare luong-global 'model.decoder.attention.score=[dot,general]' 'seed=[1,2]'",
    )
    add_argument = parser.add_argument
    add_argument(
        "positionals",
        metavar="CONFIG, KEY=VALUE",
        nargs="+",
        help="YAML files or presets, and config overrides; KEY=[a,b] sweeps over the values a and b",
    )
    add_argument("--jobs", metavar="N", type=int, default=1, help="number of runs to train in parallel (default: 1)")
    add_argument(
        "--example",
        metavar="TEXT",
        help="source sentence of the attention heatmaps (default: the test sentence of median length)",
    )
    add_argument(
        "--figures", metavar="DIR", type=Path, help="also write each chart and heatmap as a PDF file to this directory"
    )
    return parser


@wrap_entry_point
def main(arguments: Arguments) -> None:
    options = build_parser().parse_intermixed_args(arguments)
    overrides = [argument for argument in options.positionals if "=" in argument and not Path(argument[:255]).is_file()]
    configs = [argument for argument in options.positionals if argument not in overrides]
    if not configs or options.jobs < 1:
        build_parser().error(
            f"--jobs must be at least 1, but is {options.jobs}" if configs else "at least one CONFIG is required"
        )
    with suspend_garbage_collection():
        from nmt.config.loading import parse_override_arguments
        from nmt.experiments import compare

    report = compare(
        configs,
        parse_override_arguments(overrides),
        jobs=options.jobs,
        example=options.example,
        figures=options.figures,
    )
    print(report.table)
    logger.info(f"\nWrote {report.csv}, {report.json} and {report.html}")
