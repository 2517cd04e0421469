"""A coordinate-descent search for the settings with which a baseline is fastest on this machine."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from baselines.process import CORE_COUNT

Settings = dict[str, Any]
SearchSpace = Mapping[str, Sequence[Any]]
REMEASURED_CANDIDATE_COUNT = 3
TIMEOUT_FACTOR = 3  # relative to the best time, plus one second: MKL can be 25 times slower on AMD CPUs

# (concurrent workers, threads per worker)
WORKER_LAYOUTS = [
    (worker_count, CORE_COUNT // worker_count)
    for worker_count in range(CORE_COUNT, 0, -1)
    if CORE_COUNT % worker_count == 0
]
BATCH_SIZES = [(512, "tokens"), (128, "tokens"), (256, "tokens"), (1024, "tokens"), (2048, "tokens"), (32, "lines")]


def get_search_space(engine: str, measures_latency: bool) -> SearchSpace:
    """Return the candidate values of each setting of `engine`, with the most likely optimum first."""
    if engine != "ctranslate2":
        return {
            "precision": ["int8", "bf16", "fp32"],
            "workers": WORKER_LAYOUTS,
            "batch": [(512, "tokens"), (256, "tokens"), (1024, "tokens"), (2048, "tokens")],
            "allocator": ["tuned allocator"],
        }
    return {
        "library": ["oneDNN", "MKL", "unpacked MKL"],
        "workers": sorted((1, thread_count) for _, thread_count in WORKER_LAYOUTS)
        if measures_latency
        else WORKER_LAYOUTS,
        "batch": [(1, "lines")] if measures_latency else BATCH_SIZES,
        "isa": ["AVX-512", "default ISA"] if _has_avx512() else ["default ISA"],
        "allocator": ["tuned allocator", "default allocator"],
        "use_vmap": [False],
    }


def _has_avx512() -> bool:
    cpuinfo_path = Path("/proc/cpuinfo")
    return cpuinfo_path.exists() and "avx512f" in cpuinfo_path.read_text()


def find_fastest_settings(
    search_space: SearchSpace, measure_seconds: Callable[[Settings, float | None], float]
) -> Settings:
    """Optimize one setting of `search_space` at a time, then measure the best candidates again, as timings are noisy.

    `measure_seconds(settings, timeout)` returns the duration, or infinity if it exceeds `timeout`.
    """
    best_settings = {name: values[0] for name, values in search_space.items()}
    if all(len(values) == 1 for values in search_space.values()):
        return best_settings
    timings: dict[str, float] = {}

    def measure_cached(settings: Settings) -> float:
        key = json.dumps(settings)
        if key not in timings:
            timings[key] = measure_seconds(settings, TIMEOUT_FACTOR * min(timings.values()) + 1 if timings else None)
        return timings[key]

    for name, values in search_space.items():
        best_settings = min((best_settings | {name: value} for value in values), key=measure_cached)
    best_keys = [
        key for key in sorted(timings, key=timings.__getitem__)[:REMEASURED_CANDIDATE_COUNT] if timings[key] < math.inf
    ]
    return json.loads(min(best_keys, key=lambda key: timings[key] + measure_seconds(json.loads(key), None)))
