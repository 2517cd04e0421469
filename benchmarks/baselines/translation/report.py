"""Execution of the selected translation cases, and their Markdown tables."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

from baselines.corpus import SOURCE_LANG, read_lines
from baselines.process import CORE_COUNT
from baselines.speed import print_row
from baselines.translation import command, runner
from baselines.translation.cases import CASES, MULTI30K
from baselines.translation.job import Job
from baselines.translation.result_cache import compute_fingerprint
from baselines.translation.runner import TranslationPlan
from baselines.translation.speedup import BLEU_TOLERANCE, SystemResult, compute_speedup, format_range

CASE_NAMES = [*CASES, "startup", "stream"]


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (columns, ["---"] * len(columns), *rows):
        print_row(row)
    print(flush=True)


def format_speed(result: SystemResult, job: Job) -> str:
    """Return the latency percentiles of `result` if `job` measures latency, and otherwise its throughput."""
    if not job.measures_latency:
        throughputs = [len(job.lines) / seconds for seconds in result.compute_percentiles(50)]
        return f"{format_range(throughputs, ',.0f')} lines/s"
    latencies = {rank: [1000 * seconds for seconds in result.compute_percentiles(rank)] for rank in (50, 99)}
    return ", ".join(f"p{rank} {format_range(values, '.1f')} ms" for rank, values in latencies.items())


def build_speedup_rows(case_name: str, jobs: Mapping[str, Job], results: Sequence[SystemResult]) -> Iterator[list[str]]:
    """Compare nmt's default mode with the fastest baseline, and its int8 mode with the baseline without a vmap."""
    baselines = [result for result in results if jobs[result.name].engine != "nmt"]
    for result in results:
        if result in baselines:
            continue
        candidates = [baseline for baseline in baselines if result.name != runner.INT8_SYSTEM or not baseline.uses_vmap]
        has_latency = jobs[result.name].measures_latency
        for percentile in (50, 99) if has_latency else (50,):
            speedup = compute_speedup(result, candidates, percentile)
            yield [
                f"{case_name}, p{percentile}" if has_latency else case_name,
                result.name,
                speedup.baseline.name,
                format_range(speedup.round_ratios, ".2f", speedup.ratio),
                f"{result.bleu:.2f} / {speedup.baseline.bleu:.2f}",
                "yes" if speedup.is_bleu_within_tolerance else "no",
            ]


def report_speedups(plan: TranslationPlan, case_names: Sequence[str]) -> None:
    system_rows, speedup_rows = [], []
    for name, workload in runner.prepare_workloads(plan, case_names).items():
        print(f"Case {name}", file=sys.stderr)
        jobs = runner.create_jobs(plan, name, workload)
        results = runner.run_case(plan, name, jobs, workload["references"])
        for result, job in zip(results, jobs.values(), strict=True):
            metrics = format_speed(result, job), f"{result.bleu:.2f}", f"{result.tokens_per_line:.1f}"
            system_rows.append(
                [name, f"{len(job.lines):,}", result.name, runner.format_settings(job.settings), *metrics]
            )
        speedup_rows += build_speedup_rows(name, jobs, results)
    print_table(["Case", "Lines", "System", "Tuned settings", "Speed", "BLEU", "Tokens/line"], system_rows)
    bleu_columns = "BLEU, nmt / baseline", f"BLEU loss ≤ {BLEU_TOLERANCE}"
    print_table(["Case", "System", "Baseline", "Speedup", *bleu_columns], speedup_rows)
    print(f"Cores: {CORE_COUNT}. Rounds: {plan.round_count}. Values are medians over the rounds, with their range.\n")


def report_startup(plan: TranslationPlan) -> None:
    line = read_lines(plan.corpora_directory / MULTI30K.corpus_name / "val", SOURCE_LANG)[0]
    timings = command.measure_startup(plan.find_model(MULTI30K.model_name), line, plan.round_count, plan.work_directory)
    print_table(["Command", "Seconds"], ([name, format_range(seconds, ".2f")] for name, seconds in timings.items()))


def report_stream(plan: TranslationPlan, line_count: int) -> None:
    model_directory = plan.find_model(MULTI30K.model_name)
    sentences = read_lines(plan.corpora_directory / MULTI30K.corpus_name / "train", SOURCE_LANG)
    lines, key = (
        command.generate_distinct_lines(sentences),
        (compute_fingerprint(model_directory), CORE_COUNT, line_count),
    )
    intervals = plan.open_cache("rounds").get_or_compute(
        "stream", key, lambda: command.measure_stream([command.COMMAND, model_directory], lines, line_count)
    )
    rows = (
        [f"{output_count:,}", f"{throughput:,.0f}", f"{resident_bytes / 2**20:,.0f}"]
        for output_count, throughput, resident_bytes in intervals
    )
    print_table([f"Piped {2 * command.AFFIX_WORD_COUNT}-word lines", "Lines/s", "Resident MiB"], rows)


def report_cases(plan: TranslationPlan, case_names: Sequence[str], stream_line_count: int) -> None:
    plan.work_directory.mkdir(parents=True, exist_ok=True)
    if comparison_names := [name for name in case_names if name in CASES]:
        report_speedups(plan, comparison_names)
    if "startup" in case_names:
        report_startup(plan)
    if "stream" in case_names:
        report_stream(plan, stream_line_count)
