"""Runs Eole on DIRECTORY/config.json, and writes its statistics to DIRECTORY/metrics.jsonl in nmt's format."""

import json
import sys
import time
from pathlib import Path

import torch
from eole import train_single
from eole.config.run import TrainConfig
from eole.utils import Statistics

from benchmarks.gpu.files import append_record


def main() -> None:
    directory = Path(sys.argv[1])
    config = TrainConfig(**json.loads((directory / "config.json").read_text()))
    uses_cuda = bool(config.training.gpu_ranks)

    def record_statistics(statistics: Statistics, step: int, *_: object) -> None:
        record = {
            "step": step,
            "seconds": time.monotonic(),
            "loss": statistics.xent(),
            "tokens_per_second": statistics.n_tokens / statistics.elapsed_time(),
            "peak_memory_bytes": torch.cuda.max_memory_reserved() if uses_cuda else None,
        }
        append_record(directory / "metrics.jsonl", record)

    Statistics.output = record_statistics
    train_single.main(config, device_id=0 if uses_cuda else -1)


if __name__ == "__main__":
    main()
