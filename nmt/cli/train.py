"""The `nmt-train` command: train a model and print its scores."""

import argparse
import shlex
import sys
import time
from typing import TYPE_CHECKING

from nmt.cli.common import Arguments, suspend_garbage_collection, wrap_entry_point
from nmt.cli.options import CommandParser
from nmt.errors import UserError
from nmt.io.files import get_bundled_path

if TYPE_CHECKING:
    from nmt.training import RunConfig
    from nmt.workflows import TrainingResult


def build_parser() -> argparse.ArgumentParser:
    presets = ", ".join(sorted(path.stem for path in get_bundled_path("configs").glob("*.yaml")))
    parser = CommandParser(
        prog="nmt-train",
        description="Train and evaluate a translation model. "
        "Ctrl-C saves a checkpoint, and the same command resumes from it.",
        epilog="Example: nmt-train transformer data.source_lang=en data.target_lang=de "
        "data.train=corpus/train training.minutes=10",
    )
    parser.add_argument("config", metavar="CONFIG", help=f"YAML config file, or a preset: {presets}")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help="config overrides, by dotted key")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing run in the output directory")
    return parser


@wrap_entry_point
def main(arguments: Arguments) -> None:
    start_time = time.monotonic()
    options, unknown_arguments = build_parser().parse_known_intermixed_args(arguments)
    if unknown_arguments:
        build_parser().error(
            f"unknown option {unknown_arguments[0]}. Config overrides have the form KEY=VALUE, as in training.steps=100"
        )
    with suspend_garbage_collection():
        from nmt.config.loading import parse_override_arguments
        from nmt.training import load_config
        from nmt.training.distributed import init_distributed
        from nmt.workflows import run_training

    distributed = init_distributed()
    try:
        with distributed.propagate_errors():
            config = load_config(options.config, parse_override_arguments(options.overrides))
            result = run_training(config, start_time, options.overwrite)
    except (UserError, OSError):
        if distributed.is_main_process:
            raise
        sys.exit(1)  # rank 0 raises the same error, and prints it
    if distributed.is_main_process:
        _print_result(result, config)


def _print_result(result: "TrainingResult", config: "RunConfig") -> None:
    for source, translation, reference in result.examples:
        print(f"Source       {source}\nTranslation  {translation}\nReference    {reference}\n")
    split_name, scores = "Test" if result.split == "test" else "Validation", result.scores
    print(f"{split_name} BLEU {scores.bleu:.2f}  (beam {config.search.beam}, {result.mode}; {scores.bleu_signature})")
    print(f"{split_name} chrF {scores.chrf:.2f}  ({scores.chrf_signature})")
    if config.training.metric == "exact_match":
        print(f"{split_name} exact match {scores.exact_match:.2f}%")
    if overlap := result.describe_overlap():
        print(f"{split_name} overlap: {overlap}, which inflates these scores.")
    if base_scores := result.before:
        print(f"Before fine-tuning: BLEU {base_scores.bleu:.2f}, chrF {base_scores.chrf:.2f}  ({result.before_mode})")
    for sentence in result.describe_drift():
        print(sentence)
    print()
    if result.kept_step < result.steps:
        print(result.selection_message)
    print(f"{result.steps:,} steps in {result.seconds:,.0f} s. Model and learning curve: {result.output}")
    plugins = [argument for plugin in config.plugins for argument in ("--plugin", plugin)]
    print(f"To translate interactively:\n  {shlex.join(['nmt-translate', result.output.as_posix(), *plugins])}")


if __name__ == "__main__":
    sys.exit(main())
