"""Benchmark nmt against other toolkits on a CPU. Use an idle machine.

    python benchmarks/benchmark.py train CORPORA/multi30k/train --eole PATH
    python benchmarks/benchmark.py quality multi30k CORPORA --eole PATH
    python benchmarks/benchmark.py large CORPORA MODELS
    python benchmarks/benchmark.py translate CORPORA MODELS --cases multi30k multi30k-greedy multi30k-latency

benchmarks/README.md describes the method of each command.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from baselines import eole, joeynmt, marian, quality, recipes, sockeye, speed
from baselines.process import BenchmarkError
from baselines.shapes import SHAPES
from baselines.translation import large, report, runner
from baselines.translation.cases import CASES
from baselines.trial import LOG_INTERVAL, Toolkit

BASELINES = {module.TOOLKIT.name.lower(): module.TOOLKIT for module in (eole, marian, sockeye, joeynmt)}
PRECISIONS = ["bf16", "fp32"]


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, but is {text}")
    return int(text)


def parse_absolute_path(text: str) -> Path:
    return Path(text).absolute()


def parse_step_count(text: str) -> int:
    if parse_positive_int(text) % LOG_INTERVAL:
        raise argparse.ArgumentTypeError(f"must be a multiple of {LOG_INTERVAL}, the logging interval, but is {text}")
    return int(text)


def add_baseline_argument(parser: argparse.ArgumentParser, name: str) -> None:
    toolkit = BASELINES[name]
    description = f"a Python interpreter with {toolkit.module}" if toolkit.module else f"the {toolkit.command} command"
    parser.add_argument(f"--{name}", metavar="PATH", help=f"{description} (default: search PATH)")


def resolve_command(toolkit: Toolkit, requested_command: str | None) -> str | None:
    command = toolkit.find_command(requested_command)
    if requested_command and not command:
        raise BenchmarkError(
            f"{requested_command} cannot run {toolkit.name}. Check the path and its installed packages."
        )
    return command


def run_train(options: argparse.Namespace, temporary_directory: Path) -> None:
    baselines = []
    for name in options.baselines:
        if command := resolve_command(BASELINES[name], getattr(options, name)):
            baselines.append((BASELINES[name], command))
        else:
            print(f"{BASELINES[name].name} is skipped: it is not on PATH, and --{name} is not set.\n")
    plan = speed.TrainingPlan(
        shapes=options.shapes,
        precisions=options.precisions,
        baselines=baselines,
        round_count=options.rounds,
        warmup_steps=options.warmup,
        timed_steps=options.steps,
        compile=options.compile,
        tune_allocator=not options.default_allocator,
    )
    speed.report_throughput(plan, options.corpus, temporary_directory)


def run_quality(options: argparse.Namespace, temporary_directory: Path) -> None:
    recipe, command = recipes.RECIPES[options.recipe], require_command("eole", options)
    steps = options.steps or recipe.steps
    if steps < 2 * recipes.LOG_INTERVAL:
        raise BenchmarkError(f"--steps must be at least {2 * recipes.LOG_INTERVAL}, but is {steps}.")
    work_directory = (options.work_directory or temporary_directory).absolute() / f"eole-{options.recipe}"
    work_directory.mkdir(parents=True, exist_ok=True)
    corpus_directory = options.corpora / recipe.corpus_name
    quality.report_training(recipe, corpus_directory, work_directory, command, steps)
    if not options.time_only:
        quality.report_scores(recipe, corpus_directory, work_directory, command)


def require_command(name: str, options: argparse.Namespace) -> str:
    if command := resolve_command(BASELINES[name], getattr(options, name)):
        return command
    raise BenchmarkError(f"{BASELINES[name].name} is not on PATH. Pass its path with --{name}.")


def run_large(options: argparse.Namespace, temporary_directory: Path) -> None:
    large.train_large_model(options.corpora / "multi30k", options.models)


def run_translate(options: argparse.Namespace, temporary_directory: Path) -> None:
    interpreters = {"ctranslate2": sys.executable}
    if any("eole" in CASES[name].baselines for name in options.cases if name in CASES):
        interpreters["eole"] = str(Path(require_command("eole", options)).with_name("python"))
        interpreters["joeynmt"] = require_command("joeynmt", options)
    plan = runner.TranslationPlan(
        corpora_directory=options.corpora,
        model_paths=options.models,
        work_directory=options.work_directory or temporary_directory,
        interpreters=interpreters,
        round_count=options.rounds,
        max_lines=options.lines,
    )
    report.report_cases(plan, options.cases, options.stream_lines)


def add_train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run_command=run_train)
    parser.add_argument("corpus", metavar="CORPUS", type=Path, help="the path prefix of Multi30k's training files")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--baselines", nargs="*", choices=BASELINES, default=list(BASELINES))
    parser.add_argument("--rounds", type=parse_positive_int, default=3, help="number of timed runs per system")
    parser.add_argument("--steps", type=parse_step_count, help="timed steps (default: depends on the toolkit)")
    parser.add_argument(
        "--warmup", type=parse_step_count, help="untimed initial steps (default: depends on the toolkit)"
    )
    parser.add_argument("--compile", action="store_true", help="enable Eole's torch_compile")
    parser.add_argument(
        "--default-allocator", action="store_true", help="do not tune the baselines' allocator and kernel cache"
    )
    for name in BASELINES:
        add_baseline_argument(parser, name)


def add_quality_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run_command=run_quality)
    parser.add_argument("recipe", choices=recipes.RECIPES)
    add_corpora_argument(parser)
    parser.add_argument("--steps", type=parse_step_count, help="training steps (default: depends on the recipe)")
    parser.add_argument("--time-only", action="store_true", help="do not translate or score")
    parser.add_argument(
        "--work-directory",
        type=Path,
        help="keep the files here; a later run reuses the tokenizer and overwrites the model",
    )
    add_baseline_argument(parser, "eole")


def add_corpora_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpora", metavar="CORPORA", type=parse_absolute_path, help="contains multi30k/ and kyoto-ja-en/"
    )


def add_large_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run_command=run_large)
    add_corpora_argument(parser)
    parser.add_argument(
        "models", metavar="MODELS", type=parse_absolute_path, help="the output directory is MODELS/large"
    )


def add_translate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run_command=run_translate)
    add_corpora_argument(parser)
    add_argument = parser.add_argument
    add_argument(
        "models",
        metavar="MODELS",
        type=parse_absolute_path,
        nargs="+",
        help="a model directory for all cases, or directories of reference models, searched in order",
    )
    add_argument(
        "--work-directory",
        type=parse_absolute_path,
        help="cache the tuned settings and finished rounds here, to resume",
    )
    add_argument(
        "--cases",
        metavar="CASE",
        nargs="+",
        choices=report.CASE_NAMES,
        default=report.CASE_NAMES,
        help=", ".join(report.CASE_NAMES),
    )
    add_argument("--rounds", type=parse_positive_int, default=3, help="number of timed runs per system")
    add_argument("--lines", type=parse_positive_int, help="maximum number of lines per case")
    add_argument(
        "--stream-lines", type=parse_positive_int, default=1_000_000, help="number of lines in the stream case"
    )
    add_baseline_argument(parser, "eole")
    add_baseline_argument(parser, "joeynmt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True, dest="command")
    add_train_arguments(commands.add_parser("train", help="measure training throughput and peak memory"))
    add_quality_arguments(
        commands.add_parser("quality", help="measure Eole's BLEU and training time with tuned hyperparameters")
    )
    add_large_arguments(commands.add_parser("large", help="train the model for the translation case `large`"))
    add_translate_arguments(commands.add_parser("translate", help="measure translation throughput, latency and BLEU"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            options.run_command(options, Path(temporary_directory))
        except BenchmarkError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
