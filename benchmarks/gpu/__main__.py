"""Benchmark nmt on a GPU, side by side with Eole (training) and CTranslate2 (decoding).

Run from the repository root, on Linux. Each system runs in its own process and is measured alone.
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu import training, translation


def build_parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--data", type=Path, required=True, help="directory of {train,dev,test}.LANG[.gz] files")
    common.add_argument("--source-lang", default="ja")
    common.add_argument("--target-lang", default="en")
    common.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for checking the benchmark")
    common.add_argument("--output", type=Path, help="JSON file, rewritten after each result")
    common.add_argument(
        "--work-directory",
        type=Path,
        help="keeps logs, and prepared data for the next run on the same --data (default: a temporary directory)",
    )
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name, module in {"train": training, "translate": translation}.items():
        command = commands.add_parser(name, parents=[common], help=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run_benchmark=module.run_benchmark)
    return parser


def main() -> None:
    arguments = build_parser().parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinding kills the child processes
    with tempfile.TemporaryDirectory() as temporary_directory:
        arguments.work_directory = arguments.work_directory or Path(temporary_directory)
        arguments.work_directory.mkdir(parents=True, exist_ok=True)
        results = arguments.run_benchmark(arguments)
    sys.exit(any("error" in result for result in results if result["system"].startswith("nmt")))


if __name__ == "__main__":
    main()
