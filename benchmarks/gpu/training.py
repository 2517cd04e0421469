"""Training throughput in non-padding target tokens a second, against Eole."""

import shutil
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu import eole_training, nmt_training
from benchmarks.gpu.corpus import prepare_corpus
from benchmarks.gpu.files import Record, read_records
from benchmarks.gpu.hardware import describe_device, measure_peak_tflops
from benchmarks.gpu.process import POLL_SECONDS, PythonProcess, suspend_processes
from benchmarks.gpu.report import Report
from benchmarks.gpu.shapes import SHAPES, count_flops_per_target_token

COLUMNS = {
    "tokens_per_second": ",.0f",
    "speedup": ".2f",
    "tokens_per_step": ",.0f",
    "step_ms": ".1f",
    "mfu": ".1%",
    "peak_memory_gib": ".1f",
    "startup_seconds": ".0f",
}
STALL_RATIO = 4  # an interval this many times longer than the shortest contains a recompilation


class Interval(NamedTuple):
    """The steps between two consecutive `train` records."""

    steps: int
    seconds: float
    tokens: float


@dataclass
class Run:
    row: str
    system: str
    directory: Path
    process: PythonProcess
    warmup_steps: int

    def read_metrics(self) -> list[Record]:
        return [record for record in read_records(self.directory / "metrics.jsonl") if "tokens_per_second" in record]

    def is_warm(self) -> bool:
        return any(record["step"] >= self.warmup_steps for record in self.read_metrics())


def add_arguments(parser: ArgumentParser) -> None:
    systems = [*nmt_training.VARIANTS, *eole_training.VARIANTS]
    default_systems = ["nmt", "eole-bf16", "eole-amp", "eole-bf16-compile"]
    parser.add_argument("--rows", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--systems", nargs="+", choices=systems, default=default_systems)
    parser.add_argument("--exclude", nargs="+", default=[], metavar="ROW/SYSTEM", help="combinations to skip")
    parser.add_argument("--overrides", nargs="+", default=[], metavar="KEY=VALUE", help="extra settings for nmt")
    parser.add_argument("--seconds", type=float, default=5, help="minimum duration of a measurement")
    parser.add_argument("--measurement-timeout", type=float, default=40, help="seconds, including recompilations")
    parser.add_argument("--warmup-steps", type=int, default=20, help="of a baseline")
    parser.add_argument("--nmt-warmup-steps", type=int, default=300, help="in which nmt captures its CUDA graphs")
    parser.add_argument("--warmup-timeout", type=float, default=180, help="seconds, excluding time spent suspended")
    parser.add_argument("--peak-tflops", type=float, help="denominator of the MFU (default: a measured bf16 matmul)")
    parser.add_argument("--batch-tokens", type=int, help="replaces each row's target tokens a step")
    parser.add_argument("--dim", type=int, help="replaces each row's model width")


def run_benchmark(arguments: Namespace) -> list[Record]:
    """All runs start and compile concurrently. As each finishes warm-up, it is measured with the others suspended."""
    sizes = {key: value for key in ("batch_tokens", "dim") if (value := getattr(arguments, key))}
    shapes = {row: replace(SHAPES[row], **sizes) for row in arguments.rows}
    report, runs = Report(arguments.output, COLUMNS), []
    with ExitStack() as cleanup:
        cleanup.callback(report.print_table)
        corpus = prepare_corpus(arguments)
        for row, system in product(shapes, arguments.systems):
            if f"{row}/{system}" in arguments.exclude:
                continue
            directory = arguments.work_directory / f"{row}-{system}"
            shutil.rmtree(directory, ignore_errors=True)
            if system in nmt_training.VARIANTS:
                overrides = nmt_training.VARIANTS[system] + arguments.overrides
                process = nmt_training.start_training(arguments, shapes[row], overrides, directory)
            else:
                process = eole_training.start_training(corpus, shapes[row], system, arguments.device, directory)
            cleanup.callback(process.kill)
            warmup_steps = arguments.nmt_warmup_steps if system in nmt_training.VARIANTS else arguments.warmup_steps
            runs.append(Run(row, system, directory, process, warmup_steps))
        report.metadata = describe_device(arguments.device) | {"vocabulary_size": corpus.vocabulary_size}
        with suspend_processes([run.process for run in runs]):
            peak_tflops = report.metadata["peak_tflops"] = arguments.peak_tflops or measure_peak_tflops(
                arguments.device
            )
        while runs:
            run = wait_for_next_run(runs, arguments)
            runs.remove(run)
            with suspend_processes([other.process for other in runs]):
                result = measure_run(run, arguments)
                run.process.kill()
            if "error" not in result:
                flops = count_flops_per_target_token(shapes[run.row], corpus.lengths, corpus.vocabulary_size)
                result["mfu"] = flops * result["tokens_per_second"] / (peak_tflops * 1e12)
            report.add_result({"row": run.row, "system": run.system, **result})
    return report.results


def wait_for_next_run(runs: list[Run], arguments: Namespace) -> Run:
    """The first run to finish warm-up, exit, or exceed `warmup_timeout`."""
    while True:
        for run in runs:
            has_failed = run.process.has_exited or run.process.running_seconds > arguments.warmup_timeout
            if has_failed or run.is_warm():
                return run
        time.sleep(POLL_SECONDS)


def measure_run(run: Run, arguments: Namespace) -> Record:
    if not run.is_warm():
        return {"error": run.process.describe_failure(arguments.warmup_timeout)}
    startup_seconds = run.process.running_seconds
    first_index = len(run.read_metrics())  # the interval in progress began while other processes were running
    while True:
        records = run.read_metrics()[first_index:]
        intervals = select_steady_intervals(records)
        steps, seconds, tokens = map(sum, zip(Interval(0, 0, 0), *intervals, strict=True))
        if len(intervals) >= 2 and seconds >= arguments.seconds:
            peak_memory_bytes = records[-1].get("peak_memory_bytes")
            return {
                "tokens_per_second": tokens / seconds,
                "tokens_per_step": tokens / steps,
                "step_ms": 1000 * seconds / steps,
                "peak_memory_gib": peak_memory_bytes and peak_memory_bytes / 2**30,
                "startup_seconds": startup_seconds,
                "measured_steps": steps,
                "excluded_steps": records[-1]["step"] - records[0]["step"] - steps,
                "final_loss": records[-1]["loss"],
            }
        if run.process.has_exited or run.process.running_seconds - startup_seconds > arguments.measurement_timeout:
            return {"error": run.process.describe_failure(arguments.measurement_timeout), "records": records}
        time.sleep(5 * POLL_SECONDS)


def select_steady_intervals(records: list[Record]) -> list[Interval]:
    """The intervals between `records`, except those that `STALL_RATIO` marks as containing a recompilation."""
    intervals = []
    for previous, current in pairwise(records):
        seconds = current["seconds"] - previous["seconds"]
        intervals.append(Interval(current["step"] - previous["step"], seconds, seconds * current["tokens_per_second"]))
    shortest_seconds = min((interval.seconds for interval in intervals), default=0)
    return [interval for interval in intervals if interval.seconds <= max(STALL_RATIO * shortest_seconds, 0.5)]
