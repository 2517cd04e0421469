"""Measurement of the time and memory of training steps, inside a worker process on Linux."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def measure_resources(totals: dict[str, float]) -> Iterator[None]:
    """Add the CPU time and wall time of the block to `totals`, and set its `peak_bytes` to the peak RSS so far."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    yield
    totals["cpu_seconds"] = totals.get("cpu_seconds", 0) + time.process_time() - cpu_start
    totals["wall_seconds"] = totals.get("wall_seconds", 0) + time.perf_counter() - wall_start
    totals["peak_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
