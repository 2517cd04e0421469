"""Time one engine on the `job.json` in the current directory, from text to text, excluding loading and warmup."""

import importlib
import json
import math
import multiprocessing
import os
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from threading import Timer

from baselines.translation.job import Job, JobResult


def time_translation(job: Job, translate: Callable[[list[str]], list[str]]) -> JobResult:
    def split_into_calls(lines: list[str]) -> list[list[str]]:
        return [[line] for line in lines] if job.measures_latency else [lines]

    for lines in split_into_calls(job.warmup_lines):
        translate(lines)
    call_seconds, translations = [], []
    for lines in split_into_calls(job.lines):
        start_time = time.perf_counter()
        translations += translate(lines)
        call_seconds.append(time.perf_counter() - start_time)
    return JobResult(call_seconds=call_seconds, translations=translations)


def write_result(result: JobResult) -> None:
    Path("result.json").write_text(json.dumps(asdict(result)))


def abort_job() -> None:
    write_result(JobResult(call_seconds=[math.inf], translations=[]))
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)  # the main thread may be blocked in native code


def main() -> None:
    job = Job(**json.loads(Path("job.json").read_text()))
    translate = importlib.import_module(f"baselines.translation.engines.{job.engine}").load_engine(job)
    watchdog = Timer(job.timeout, abort_job)
    watchdog.daemon = True
    if job.timeout:
        watchdog.start()
    result = time_translation(job, translate)
    watchdog.cancel()
    write_result(result)


if __name__ == "__main__":
    main()
