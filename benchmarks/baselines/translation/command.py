"""End-to-end measurements of nmt-translate: startup time, and throughput and memory on a long input stream."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from threading import Thread
from typing import IO, NamedTuple

from baselines.corpus import write_lines
from baselines.process import BenchmarkError, run_process
from baselines.translation.job import get_import_environment

COMMAND = str(Path(sys.executable).with_name("nmt-translate"))
AFFIX_WORD_COUNT = 3  # the words taken from each end of a sentence
INTERVAL_COUNT = 10


class StreamInterval(NamedTuple):
    line_count: int
    """The cumulative number of lines translated at the end of the interval."""
    lines_per_second: float
    resident_bytes: int


def measure_startup(model_directory: Path, line: str, round_count: int, work_directory: Path) -> dict[str, list[float]]:
    """Return the wall times of `round_count` runs of each command, after one untimed run that fills the caches."""
    write_lines(work_directory / "one-line.txt", [line])
    commands = {"One line": [COMMAND, model_directory, "-i", "one-line.txt"], "--help": [COMMAND, "--help"]}
    environment, timings = get_import_environment(), {}
    for name, command in commands.items():
        run_process(command, work_directory, environment)
        timings[name] = [run_process(command, work_directory, environment).seconds for _ in range(round_count)]
    return timings


def generate_distinct_lines(sentences: Sequence[str]) -> Iterator[str]:
    """Yield each prefix of `sentences` joined to each suffix, ordered so that the workload is uniform over time."""
    word_lists = [words for words in map(str.split, sentences) if len(words) >= AFFIX_WORD_COUNT]
    prefixes = list(dict.fromkeys(" ".join(words[:AFFIX_WORD_COUNT]) for words in word_lists))
    suffixes = list(dict.fromkeys(" ".join(words[-AFFIX_WORD_COUNT:]) for words in word_lists))
    for shift in range(len(suffixes)):
        for index, prefix in enumerate(prefixes):
            yield f"{prefix} {suffixes[(index * len(suffixes) // len(prefixes) + shift) % len(suffixes)]}"


def measure_stream(command: Sequence[str | Path], lines: Iterator[str], line_count: int) -> list[StreamInterval]:
    """Pipe `line_count` of `lines` through `command`. The first of the returned intervals includes startup."""
    interval_ends = {line_count * index // INTERVAL_COUNT for index in range(1, INTERVAL_COUNT + 1)}
    intervals, output_count = [], 0
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        writer = Thread(target=_write_input, args=(child.stdin, islice(lines, line_count)), daemon=True)
        writer.start()
        previous_count, start_time = 0, time.perf_counter()
        for output_count, _ in enumerate(child.stdout, 1):
            if output_count in interval_ends:
                now = time.perf_counter()
                throughput = (output_count - previous_count) / (now - start_time)
                intervals.append(StreamInterval(output_count, throughput, _read_resident_bytes(child.pid)))
                previous_count, start_time = output_count, now
            if output_count == line_count:  # stdin stays open until the process's memory has been measured
                writer.join()
                child.stdin.close()
    if child.returncode or output_count != line_count:
        raise BenchmarkError(
            f"{command[0]} exited with status {child.returncode} after {output_count:,} of {line_count:,} lines."
        )
    return intervals


def _write_input(pipe: IO[bytes], lines: Iterator[str]) -> None:
    with suppress(BrokenPipeError):  # `measure_stream` reports the exit status
        pipe.writelines(f"{line}\n".encode() for line in lines)
        pipe.flush()


def _read_resident_bytes(pid: int) -> int:
    return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)]))
