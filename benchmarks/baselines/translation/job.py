"""The input and output of a worker process. The baselines' Python environments import this module too."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from baselines.process import ALLOCATOR_ENVIRONMENT, run_process

BENCHMARKS_DIRECTORY = Path(__file__).parents[2]
RNN_WEIGHTS = "weights.pt"
# The environment variables of each (setting, value). Other values set none.
SETTING_ENVIRONMENTS = {
    ("allocator", "tuned allocator"): ALLOCATOR_ENVIRONMENT,
    ("isa", "AVX-512"): {"CT2_FORCE_CPU_ISA": "AVX512"},  # by default, CTranslate2's kernels use at most AVX2
    ("library", "oneDNN"): {"CT2_USE_MKL": "0"},
    ("library", "MKL"): {"CT2_USE_MKL": "1"},
    ("library", "unpacked MKL"): {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "0"},
}


@dataclass(frozen=True, kw_only=True)
class JobResult:
    call_seconds: list[float]
    """The duration of each call: one per line when measuring latency, and otherwise one in total."""
    translations: list[str]


@dataclass(frozen=True, kw_only=True)
class Job:
    engine: str
    python: str
    model_directory: str
    lines: list[str]
    warmup_lines: list[str]
    measures_latency: bool
    beam: int
    length_penalty: float
    max_length_ratio: float
    max_length_margin: int
    settings: dict[str, Any] = field(default_factory=dict)
    """Engine-specific options."""
    timeout: float | None = None
    """Seconds after loading at which the worker aborts and reports an infinite duration."""

    def get_max_length(self, source_length: int) -> int:
        return int(source_length * self.max_length_ratio) + self.max_length_margin

    def run_worker(self, work_directory: Path) -> JobResult:
        """Run this job in a new process, exchanging JSON files in `work_directory`."""
        (work_directory / "job.json").write_text(json.dumps(asdict(self)))
        environment = get_import_environment()
        for (name, value), variables in SETTING_ENVIRONMENTS.items():
            if self.settings.get(name) == value:
                environment |= variables
        run_process([self.python, "-m", "baselines.translation.worker"], work_directory, environment)
        return JobResult(**json.loads((work_directory / "result.json").read_text()))


def get_import_environment() -> dict[str, str]:
    """Return the PYTHONPATH with which a child process in another directory can import `baselines`."""
    inherited_paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = (str(Path(path).absolute()) for path in (BENCHMARKS_DIRECTORY, *inherited_paths))
    return {"PYTHONPATH": os.pathsep.join(paths)}
