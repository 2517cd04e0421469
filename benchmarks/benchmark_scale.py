"""Measure preprocessing time, training throughput and peak memory at two corpus sizes.

    python benchmarks/benchmark_scale.py CORPUS [--pairs 400000 4000000] [KEY=VALUE ...]

CORPUS is the path prefix of two training files. Its pairs are repeated with a unique numeric prefix, so that none is a
duplicate. Each size starts with an empty cache, and is trained twice with different seeds. Peak memory is that of the
first run, including preprocessing. Requires Linux or macOS.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from nmt.data import DataConfig
from nmt.data.readers.corpus_reader import CorpusReader
from nmt.training.run_directory import read_metrics

# vocab_size is fixed, because its default, and therefore the model size, grows with the corpus.
OVERRIDES = ["tokenizer.vocab_size=8000", "training.validations=1", "search.beam=1", "search.max_length_ratio=0"]
STEP_COUNT, WARMUP_STEPS = 60, 20


def write_corpus(pairs: list[tuple[str, str]], pair_count: int, work_directory: Path, languages: list[str]) -> None:
    for side, language in enumerate(languages):
        with (work_directory / f"train.{language}").open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{index:08} {pair[side]}\n" for index, pair in enumerate(islice(cycle(pairs), pair_count)))


def run_training(work_directory: Path, output: str, overrides: list[str]) -> tuple[list[dict], float]:
    """Run nmt-train in `work_directory`, and return its `train` metrics records and peak resident memory in MB."""
    command = [sys.executable, "-m", "nmt.cli.train", "transformer", f"output={output}", *overrides]
    environment = os.environ | {"NMT_CACHE": str(work_directory / "cache")}
    with (work_directory / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=work_directory, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"nmt-train failed with wait status {status}:\n{(work_directory / 'log').read_text()[-2000:]}")
    records = [record for record in read_metrics(work_directory / output) if record["event"] == "train"]
    return records, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure_training(work_directory: Path, overrides: list[str]) -> str:
    records, peak_mb = run_training(work_directory, "first", [f"training.steps={STEP_COUNT}", *overrides])
    cached_records, _ = run_training(work_directory, "second", [*overrides, "training.steps=1", "seed=2"])
    timed_records = [record for record in records if record["step"] >= WARMUP_STEPS]
    first_record, last_record = timed_records[0], timed_records[-1]
    step_seconds = (last_record["seconds"] - first_record["seconds"]) / (last_record["step"] - first_record["step"])
    throughput = statistics.harmonic_mean([record["tokens_per_second"] for record in timed_records[1:]])
    cache_mb = sum(path.stat().st_size for path in (work_directory / "cache").iterdir()) / 1e6
    return (
        f"first step after {records[0]['seconds']:.1f} s, {step_seconds:.3f} s per step ({throughput:,.0f} tokens/s), "
        f"peak memory {peak_mb:,.0f} MB, cached startup {cached_records[0]['seconds']:.1f} s, cache {cache_mb:,.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", metavar="CORPUS")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[])
    parser.add_argument("--languages", nargs=2, default=["en", "de"], metavar=("SOURCE", "TARGET"))
    parser.add_argument("--pairs", nargs=2, type=int, default=[400_000, 4_000_000], metavar=("SMALL", "LARGE"))
    options = parser.parse_intermixed_args()

    source, target = options.languages
    config = DataConfig(source_lang=source, target_lang=target, train=options.corpus)
    pairs = [example.pair for example in CorpusReader(config, "train")]
    data_overrides = [f"data.source_lang={source}", f"data.target_lang={target}", "data.train=train"]
    for pair_count in options.pairs:
        with tempfile.TemporaryDirectory() as work_directory:
            write_corpus(pairs, pair_count, Path(work_directory), options.languages)
            summary = measure_training(Path(work_directory), [*data_overrides, *OVERRIDES, *options.overrides])
            print(f"{pair_count:,} pairs: {summary}", flush=True)


if __name__ == "__main__":
    main()
