"""Child processes that can be suspended, so that one system at a time uses the GPU and the CPU."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

POLL_SECONDS = 0.05
LOG_TAIL_LINES = 12


class PythonProcess:
    """`python -m MODULE ARGUMENTS...` in its own process group, which includes its data and compile workers."""

    def __init__(self, module: str, arguments: Iterable[object], log_path: Path) -> None:
        self.log_path = log_path
        self._start_time = time.monotonic()
        command = [sys.executable, "-m", module, *map(str, arguments)]
        with log_path.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0)

    @property
    def running_seconds(self) -> float:
        """Wall time since the start, excluding the time spent suspended."""
        return time.monotonic() - self._start_time

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def exclude_seconds(self, seconds: float) -> None:
        self._start_time += seconds

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self._process.wait()

    def describe_failure(self, timeout: float) -> str:
        """The exit status, or the timeout if the process is still running, followed by the end of its log."""
        status = f"exit status {self._process.returncode}" if self.has_exited else f"timeout after {timeout:g} s"
        log_tail = self.log_path.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
        return "\n".join([status, *(line[:300] for line in log_tail)])


@contextmanager
def suspend_processes(processes: list[PythonProcess]) -> Iterator[None]:
    start_time = time.monotonic()
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.exclude_seconds(time.monotonic() - start_time)
            process.send_signal(signal.SIGCONT)
