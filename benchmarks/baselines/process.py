"""Execution of a benchmarked command in a child process, with timestamped output and peak memory."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

CORE_COUNT = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
# The settings that nmt applies to itself: glibc retains freed memory, and oneDNN caches more compiled kernels.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8192",
    "LRU_CACHE_CAPACITY": "8192",
}


class BenchmarkError(Exception):
    """A failure that is printed without a traceback."""


@dataclass(frozen=True)
class ProcessResult:
    lines: list[tuple[float, str]]
    """Each output line, with the seconds elapsed since the process started."""
    seconds: float
    peak_bytes: int

    def parse_matches(self, pattern: str) -> list[tuple[float, ...]]:
        """Return (elapsed seconds, *numeric groups) for each output line that matches `pattern`."""
        matches = [(seconds, match) for seconds, line in self.lines if (match := re.search(pattern, line))]
        if not matches:
            raise BenchmarkError(
                f"No output line matches the pattern {pattern!r}. The output ends with:\n{self.get_output_tail()}"
            )
        return [(seconds, *(float(group.replace(",", "")) for group in match.groups())) for seconds, match in matches]

    def parse_number(self, pattern: str) -> float:
        return self.parse_matches(pattern)[0][1]

    def get_output_tail(self) -> str:
        return "".join(line for _, line in self.lines[-20:])


def run_process(
    command: Sequence[str | Path], work_directory: Path, environment: Mapping[str, str] | None = None
) -> ProcessResult:
    """Run `command` in `work_directory`, and raise `BenchmarkError` if it fails.

    A child's peak memory includes its parent's at the fork, so the calling process must not import torch.
    """
    start_time = time.perf_counter()
    lines = []
    with (
        (work_directory / "output.log").open("a", buffering=1, encoding="utf-8") as log,
        subprocess.Popen(
            command,
            cwd=work_directory,
            env={**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as child,
    ):
        assert child.stdout
        for line in child.stdout:
            lines.append((time.perf_counter() - start_time, line))
            log.write(line)
        _, status, usage = os.wait4(child.pid, 0)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    process_result = ProcessResult(lines, time.perf_counter() - start_time, peak_bytes)
    if status:
        raise BenchmarkError(
            f"{command[0]} exited with status {os.waitstatus_to_exitcode(status)}:\n{process_result.get_output_tail()}"
        )
    return process_result
