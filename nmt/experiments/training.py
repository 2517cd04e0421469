"""Sequential and parallel training of the runs of a comparison."""

import io
import logging
import multiprocessing
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import torch

from nmt.config import parse_config
from nmt.config.plugins import execute_plugins
from nmt.errors import UserError
from nmt.experiments.sweep import SweepRun
from nmt.training import RunConfig
from nmt.training.run_files import RESULT_FILE
from nmt.workflows import run_training

logger = logging.getLogger(__name__)


def train_unfinished_runs(runs: Sequence[SweepRun], jobs: int) -> None:
    unfinished_runs = [run for run in runs if not (Path(run.config.output) / RESULT_FILE).exists()]
    logger.info(f"{len(runs)} runs, {len(runs) - len(unfinished_runs)} already finished.")
    if jobs > 1 and len(unfinished_runs) > 1:
        try:
            _train_in_parallel(unfinished_runs, jobs)
        except BrokenExecutor:
            raise UserError(
                f"A training process was killed, possibly out of memory. Reduce --jobs from {jobs}."
            ) from None
        return
    for run_number, run in enumerate(unfinished_runs, 1):
        logger.info(f"\nTraining {run_number} of {len(unfinished_runs)}: {run.title}")
        _train_run(*_serialize_run(run))


def _train_in_parallel(runs: Sequence[SweepRun], jobs: int) -> None:
    """Train `runs` in `jobs` processes.

    A run is submitted only when a worker is idle, so that no run remains queued after Ctrl-C or an exception.
    """
    thread_count, spawn_context = max(1, torch.get_num_threads() // jobs), multiprocessing.get_context("spawn")
    pending_futures: set[Future[None]] = set()
    with ProcessPoolExecutor(jobs, spawn_context, _initialize_worker, (thread_count,)) as pool:
        for run_number, run in enumerate(runs, 1):
            logger.info(f"Training {run_number} of {len(runs)}: {run.title}")
            pending_futures.add(pool.submit(_train_run, *_serialize_run(run)))
            while len(pending_futures) >= (jobs if run_number < len(runs) else 1):
                completed_futures, pending_futures = wait(pending_futures, return_when=FIRST_COMPLETED)
                for future in completed_futures:
                    future.result()


def _initialize_worker(thread_count: int) -> None:
    torch.set_num_threads(thread_count)
    sys.stderr = io.StringIO()  # the progress bars of the workers would overwrite each other


def _serialize_run(run: SweepRun) -> tuple[str, dict[str, Any], dict[Path, bytes]]:
    return run.title, run.config.model_dump(mode="json"), run.plugin_sources


def _train_run(title: str, settings: Mapping[str, Any], plugin_sources: Mapping[Path, bytes]) -> None:
    """Execute `plugin_sources`, then train the config `settings`. Errors are prefixed with `title`.

    The config is passed as JSON values because a worker cannot unpickle plugin classes before it loads the plugins.
    """
    execute_plugins(plugin_sources)
    try:
        run_training(parse_config(RunConfig, settings), start_time=time.monotonic())
    except UserError as error:
        raise UserError(f"{title}: {error}") from None
