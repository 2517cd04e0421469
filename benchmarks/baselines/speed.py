"""Measure the training throughput of each toolkit in interleaved rounds, and print the medians as a table."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

from baselines import corpus, nmt_toolkit
from baselines.process import ALLOCATOR_ENVIRONMENT, CORE_COUNT, BenchmarkError, run_process
from baselines.shapes import SHAPES, count_flops_per_target_token
from baselines.trial import Measurement, Toolkit, Trial

COLUMNS = ["Shape", "Precision", "Toolkit", "Target tokens/s (range)", "Tokens/step", "Parameters", "Peak MiB"]
COLUMNS += ["nmt speedup", "FLOP utilization"]


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    shapes: Sequence[str]
    precisions: Sequence[str]
    baselines: Sequence[tuple[Toolkit, str]]
    """Each baseline toolkit, with the path of its executable."""
    round_count: int
    warmup_steps: int | None
    timed_steps: int | None
    compile: bool
    tune_allocator: bool

    def iterate_trials(self) -> Iterator[tuple[str, str, Toolkit, str]]:
        toolkits = [(nmt_toolkit.TOOLKIT, nmt_toolkit.COMMAND), *self.baselines]
        for _, shape, precision in product(range(self.round_count), self.shapes, self.precisions):
            for toolkit, command in toolkits:
                if toolkit.can_train(SHAPES[shape], precision):
                    yield shape, precision, toolkit, command

    def run_trial(
        self, shape: str, precision: str, toolkit: Toolkit, command: str, work_directory: Path
    ) -> Measurement:
        warmup_steps, timed_steps = toolkit.steps[precision]
        trial = Trial(
            command=command,
            corpus_directory=work_directory,
            work_directory=Path(tempfile.mkdtemp(dir=work_directory)),
            shape=SHAPES[shape],
            precision=precision,
            warmup_steps=self.warmup_steps or warmup_steps,
            timed_steps=self.timed_steps or timed_steps,
            environment=ALLOCATOR_ENVIRONMENT if self.tune_allocator else {},
            compile=self.compile,
        )
        return toolkit.time_training(trial)


def measure_peak_flops(precision: str, work_directory: Path) -> float:
    command = [sys.executable, "-P", Path(__file__).with_name("peak_flops.py"), precision]
    return run_process(command, work_directory, ALLOCATOR_ENVIRONMENT).parse_number(r"peak (\d+)")


def compute_median_throughput(runs: Sequence[Measurement]) -> float:
    return median(measurement.tokens_per_second for measurement in runs)


def format_cells(
    runs: Sequence[Measurement], nmt_runs: Sequence[Measurement], peak_tokens_per_second: float
) -> list[str]:
    throughputs = [measurement.tokens_per_second for measurement in runs]
    return [
        f"{median(throughputs):,.0f}"
        + (f" ({min(throughputs):,.0f} to {max(throughputs):,.0f})" if len(runs) > 1 else ""),
        f"{median(measurement.tokens_per_step for measurement in runs):,.0f}",
        f"{runs[0].parameter_count:,}",
        f"{max(measurement.peak_bytes for measurement in runs) / 2**20:,.0f}",
        f"{compute_median_throughput(nmt_runs) / median(throughputs):.2f}" if nmt_runs and runs is not nmt_runs else "",
        f"{median(throughputs) / peak_tokens_per_second:.0%}",
    ]


def print_row(row: Sequence[str]) -> None:
    print(f"| {' | '.join(row)} |")


def report_throughput(plan: TrainingPlan, prefix: Path, work_directory: Path) -> None:
    corpus.write_text_corpus(prefix, work_directory)
    source_ratio = corpus.write_id_corpus(nmt_toolkit.train_tokenizer(work_directory), work_directory)
    flops = {shape: count_flops_per_target_token(SHAPES[shape], source_ratio) for shape in plan.shapes}
    peak_flops = {precision: measure_peak_flops(precision, work_directory) for precision in plan.precisions}

    results: dict[tuple[str, str, str], list[Measurement]] = defaultdict(list)
    failure_count = 0
    for shape, precision, toolkit, command in plan.iterate_trials():
        try:
            measurement = plan.run_trial(shape, precision, toolkit, command, work_directory)
        except BenchmarkError as error:  # the results of the other runs are still reported
            failure_count += 1
            print(f"{shape} {precision} {toolkit.name} failed: {error}", file=sys.stderr)
        else:
            results[shape, precision, toolkit.name].append(measurement)
            print(f"{shape} {precision} {toolkit.name}: {measurement.tokens_per_second:,.0f} tokens/s", file=sys.stderr)

    print_row(COLUMNS)
    print_row(["---"] * 3 + ["--:"] * (len(COLUMNS) - 3))
    for (shape, precision, name), runs in results.items():
        nmt_runs = results.get((shape, precision, nmt_toolkit.TOOLKIT.name), [])
        print_row([shape, precision, name, *format_cells(runs, nmt_runs, peak_flops[precision] / flops[shape])])
    print(f"\nCores: {CORE_COUNT}. Rounds: {plan.round_count}.")
    print("Peak matmul GFLOP/s:", ", ".join(f"{name} {peak / 1e9:,.0f}" for name, peak in peak_flops.items()))
    print(
        "MFLOP per target token:", ", ".join(f"{shape} {flop_count / 1e6:.1f}" for shape, flop_count in flops.items())
    )
    if failure_count:
        raise BenchmarkError(f"{failure_count} runs failed, and are omitted from the table. See the errors above.")
