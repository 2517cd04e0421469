"""The inputs and results of one timed training run, and the description of a toolkit."""

import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from baselines.process import ProcessResult
from baselines.shapes import Shape

LOG_INTERVAL = 5


@dataclass(frozen=True, kw_only=True)
class Trial:
    command: str
    corpus_directory: Path
    """Contains the files written by `baselines.corpus`."""
    work_directory: Path
    """An empty directory for the toolkit's files."""
    shape: Shape
    precision: str
    warmup_steps: int
    timed_steps: int
    environment: Mapping[str, str]
    compile: bool = False

    @property
    def total_steps(self) -> int:
        return self.warmup_steps + self.timed_steps


class IntervalReport(NamedTuple):
    """The steps after the previous report, up to `step`. `tokens` counts target tokens with EOS, without padding."""

    step: float
    tokens: float
    tokens_per_second: float


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    tokens_per_step: float
    parameter_count: int
    peak_bytes: int

    @classmethod
    def from_reports(
        cls, trial: Trial, reports: Sequence[IntervalReport], parameter_count: float, process_result: ProcessResult
    ) -> Self:
        last_warmup_report, *timed_reports = [report for report in reports if report.step >= trial.warmup_steps]
        tokens = sum(report.tokens for report in timed_reports)
        seconds = sum(report.tokens / report.tokens_per_second for report in timed_reports)
        step_count = timed_reports[-1].step - last_warmup_report.step
        return cls(tokens / seconds, tokens / step_count, int(parameter_count), process_result.peak_bytes)


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    name: str
    command: str
    """The default executable name."""
    module: str | None = None
    """The module that must be importable, if `command` is a Python interpreter."""
    shapes: tuple[type, ...]
    steps: Mapping[str, tuple[int, int]]
    """The default (warmup steps, timed steps) for each supported precision."""
    time_training: Callable[[Trial], Measurement]

    def find_command(self, command: str | None = None) -> str | None:
        """Return the absolute path of `command` (default: `self.command`), or None if it cannot run this toolkit."""
        path = shutil.which(command or self.command)
        probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({self.module!r}))"
        if not path or (self.module and subprocess.run([path, "-c", probe], capture_output=True).returncode):
            return None
        return str(Path(path).absolute())

    def can_train(self, shape: Shape, precision: str) -> bool:
        return isinstance(shape, self.shapes) and precision in self.steps
