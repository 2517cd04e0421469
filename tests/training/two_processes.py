"""The per-rank script of test_distributed.py. Processes take seconds to start, so one pair runs every case."""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

import nmt
from nmt.training.trainer import Trainer
from tests.training.test_gradients import limit_batch_size

RANK = int(os.environ["RANK"])


def run_case(preset, settings, signal_at=None, rank_1_overrides=None, max_sentences_on_rank_1=None):
    """Return the run's outcome, and this rank's learning rate, RNG state sum and weight sum at each step."""
    step_counter, step_records, train_step = count(1), [], Trainer.train_step

    def record_step(self, learning_rate):
        if [RANK, next(step_counter)] == signal_at:
            signal.raise_signal(signal.SIGTERM)
        result = train_step(self, learning_rate)
        step_records.append(
            [learning_rate, int(torch.get_rng_state().sum()), float(self.optimizer.weights.double().sum())]
        )
        return result

    patch = pytest.MonkeyPatch()
    patch.setattr(Trainer, "train_step", record_step)
    if RANK and max_sentences_on_rank_1:
        limit_batch_size(patch, max_sentences_on_rank_1)
    try:
        return nmt.train(preset, settings | (rank_1_overrides if RANK and rank_1_overrides else {})).steps, step_records
    except (nmt.UserError, KeyboardInterrupt) as error:
        return str(error) or "interrupted", step_records
    finally:
        patch.undo()


def count_collectives(settings):
    """Return the all-reduced gradient values per parameter, and the pickled collectives, in each of three steps."""
    reduced_sizes, pickled_calls, counts = [], [], []
    train_step, initialize, gather = Trainer.train_step, DistributedDataParallel.__init__, dist.all_gather_object

    def reduce_bucket(group, bucket):
        reduced_sizes.append(bucket.buffer().numel())
        return allreduce_hook(group, bucket)

    def initialize_with_hook(self, module, process_group):
        initialize(self, module, process_group=process_group)
        self.register_comm_hook(process_group, reduce_bucket)

    def count_step(self, learning_rate):
        result = train_step(self, learning_rate)
        counts.append([sum(reduced_sizes) / len(self.optimizer.weights), len(pickled_calls)])
        reduced_sizes.clear(), pickled_calls.clear()
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "train_step", count_step)
        patch.setattr(DistributedDataParallel, "__init__", initialize_with_hook)
        patch.setattr(dist, "all_gather_object", lambda *arguments: pickled_calls.append(gather(*arguments)))
        nmt.train("transformer", settings)
    return counts[1:4]


if __name__ == "__main__":
    work_directory = Path(sys.argv[1])
    cases = json.loads((work_directory / "cases.json").read_bytes())
    counts = count_collectives(json.loads((work_directory / "counted.json").read_bytes())["settings"])
    (work_directory / f"collectives-{RANK}.json").write_text(json.dumps(counts))
    (work_directory / f"{RANK}.json").write_text(json.dumps({name: run_case(**case) for name, case in cases.items()}))
