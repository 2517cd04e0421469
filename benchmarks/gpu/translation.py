"""Text-to-text decoding throughput and single-sentence latency, against CTranslate2."""

import json
import shutil
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from benchmarks.gpu.files import Record, read_lines, read_records
from benchmarks.gpu.hardware import describe_device
from benchmarks.gpu.process import POLL_SECONDS, PythonProcess
from benchmarks.gpu.report import Report
from benchmarks.gpu.translation_worker import ENGINES, READY_FILE, RESULTS_FILE, ROWS, START_FILE

COLUMNS = {
    "lines_per_second": ",.0f",
    "median_ms": ".1f",
    "p99_ms": ".1f",
    "speedup": ".2f",
    "bleu": ".2f",
    "settings": "",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="run directory of a trained Transformer")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--systems", nargs="+", choices=ENGINES, default=["nmt", "nmt-plain", "ctranslate2"])
    parser.add_argument("--line-count", type=int, default=5000, help="distinct lines from test, dev and train")
    parser.add_argument("--latency-line-count", type=int, default=200)
    parser.add_argument("--repetitions", type=int, default=3, help="timed passes, of which the median counts")
    parser.add_argument("--options", type=json.loads, default={}, help="extra keywords of nmt's translate, as JSON")
    parser.add_argument("--warmup-timeout", type=float, default=180, help="seconds")
    parser.add_argument("--measurement-timeout", type=float, default=120, help="seconds for all rows of one system")


def build_job(arguments: Namespace) -> Record:
    test_sources, dev_sources, train_sources = (
        read_lines(arguments.data, split, arguments.source_lang) for split in ("test", "dev", "train")
    )
    lines = list(dict.fromkeys(filter(str.strip, test_sources + dev_sources + train_sources)))[: arguments.line_count]
    line_indices = {line: index for index, line in enumerate(lines)}
    test_pairs = zip(test_sources, read_lines(arguments.data, "test", arguments.target_lang), strict=True)
    return {
        "model": str(arguments.model),
        "device": arguments.device,
        "options": arguments.options,
        "rows": arguments.rows,
        "repetitions": arguments.repetitions,
        "target_lang": arguments.target_lang,
        "lines": lines,
        "references": [(line_indices[source], target) for source, target in test_pairs if source in line_indices],
        "latency_lines": sample_evenly(test_sources, arguments.latency_line_count),
        "latency_warmup_lines": sample_evenly(dev_sources, arguments.latency_line_count // 2),
    }


def sample_evenly(lines: list[str], count: int) -> list[str]:
    return [lines[index * len(lines) // count] for index in range(count)]


def run_benchmark(arguments: Namespace) -> list[Record]:
    """All systems load and warm up concurrently. Then each is measured while the others are idle."""
    job, report, workers = build_job(arguments), Report(arguments.output, COLUMNS), {}
    with ExitStack() as cleanup:
        cleanup.callback(report.print_table)
        for system in arguments.systems:
            directory = arguments.work_directory / f"translate-{system}"
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            (directory / "job.json").write_text(json.dumps(job))
            process = PythonProcess(
                "benchmarks.gpu.translation_worker", [system, directory], directory.with_suffix(".log")
            )
            cleanup.callback(process.kill)
            workers[system] = process, directory
        report.metadata = describe_device(arguments.device) | {"line_count": len(job["lines"])}
        for system, (process, directory) in list(workers.items()):
            while not (directory / READY_FILE).exists():
                if process.has_exited or process.running_seconds > arguments.warmup_timeout:
                    error = process.describe_failure(arguments.warmup_timeout)
                    report.add_result({"row": "warm-up", "system": system, "error": error})
                    process.kill()
                    del workers[system]
                    break
                time.sleep(POLL_SECONDS)
        for system, (process, directory) in workers.items():
            collect_results(system, process, directory, arguments, report)
            process.kill()
    return report.results


def collect_results(system: str, process: PythonProcess, directory: Path, arguments: Namespace, report: Report) -> None:
    deadline = time.monotonic() + arguments.measurement_timeout
    (directory / START_FILE).touch()
    for index, row in enumerate(arguments.rows):
        while True:
            has_failed = process.has_exited or time.monotonic() > deadline
            results = read_records(directory / RESULTS_FILE)[index:]
            if results or has_failed:
                break
            time.sleep(POLL_SECONDS)
        result = results[0] if results else {"error": process.describe_failure(arguments.measurement_timeout)}
        report.add_result({"row": row, "system": system, **result})
