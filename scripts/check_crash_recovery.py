"""Kill a training run at random times, and verify that it resumes without data loss.

    python scripts/check_crash_recovery.py [--kills 50] [--seed 1]

A tiny model saves a checkpoint at every step, so that many signals arrive during a write. After each SIGKILL, the best
model must load, and its validation score must not have decreased. The resumed run must end with the weights of an
uninterrupted run. Runs are forked to avoid the import time, which requires Linux or macOS.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", NUMBA_THREADING_LAYER="workqueue")  # OpenMP's threads do not survive a fork

import nmt
from nmt.config.generated import CHECKPOINT_FILE
from nmt.io.files import get_bundled_path
from nmt.storage.model_directory import WEIGHTS_FILE, load_model
from nmt.storage.tensor_file import load_tensors
from nmt.training.run_files import RESULT_FILE

OVERRIDES = {
    "data": {"source_lang": "en", "target_lang": "de", "train": str(get_bundled_path("data") / "valid")},
    "model": {"dim": 16, "dropout": 0.1, "encoder": {"layers": 1}, "decoder": {"layers": 1}},
    "search.max_length_ratio": 0,
    "training": {"steps": 40, "batch_tokens": 200, "validations": 8, "checkpoint_minutes": 1e-9, "device": "cpu"},
}


def train_model(output_directory: Path) -> None:
    nmt.train("transformer", OVERRIDES | {"output": output_directory})


def train_with_timeout(timeout: float | None, output_directory: Path) -> bool:
    """Train in a child process, kill it after `timeout` seconds, and return whether it was killed."""
    process = multiprocessing.get_context("fork").Process(target=train_model, args=[output_directory])
    process.start()
    process.join(timeout)
    process.kill()
    process.join()
    if process.exitcode and process.exitcode > 0:
        sys.exit(f"The run in {output_directory} failed with exit status {process.exitcode}.")
    return process.exitcode != 0


def read_validation_score(output_directory: Path) -> tuple[float, ...]:
    """Return (BLEU, -loss) of the model in `output_directory`, or () if no model has been saved."""
    validation = load_model(output_directory).validation if (output_directory / WEIGHTS_FILE).exists() else None
    return (validation["bleu"], -validation["loss"]) if validation else ()


def load_weights(output_directory: Path) -> list[dict[str, list]]:
    state_dicts = (load_tensors(output_directory / name, "")[0] for name in (CHECKPOINT_FILE, WEIGHTS_FILE))
    return [{name: tensor.tolist() for name, tensor in tensors.items()} for tensors in state_dicts]


def check_recovery(root_directory: Path, min_kill_count: int, seed: int) -> str:
    """Kill runs under `root_directory` `min_kill_count` times, and return a summary. Exit on any data loss."""
    train_model(root_directory / "uninterrupted")  # in this process, so that forks inherit the imports
    start_time = time.monotonic()
    train_with_timeout(None, root_directory / "timed")
    run_seconds, rng = time.monotonic() - start_time, random.Random(seed)
    kill_count = interrupted_write_count = run_count = 0
    while kill_count < min_kill_count:
        run_count += 1
        output_directory = root_directory / str(run_count)
        best_score = read_validation_score(output_directory)
        while not (output_directory / RESULT_FILE).exists():
            timeout = rng.uniform(0, run_seconds / 2) if kill_count < min_kill_count else None
            if train_with_timeout(timeout, output_directory):
                kill_count += 1
                interrupted_write_count += any(output_directory.glob(".*.partial"))
            if best_score > (best_score := read_validation_score(output_directory)):
                sys.exit(f"The validation score of the saved model decreased to {best_score} after kill {kill_count}.")
        if load_weights(output_directory) != load_weights(root_directory / "uninterrupted"):
            sys.exit(f"The final weights of run {run_count} differ from those of the uninterrupted run.")
    return f"{kill_count} kills, {interrupted_write_count} during a write. All {run_count} runs have the same weights."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50, help="number of SIGKILL signals to send")
    parser.add_argument("--seed", type=int, default=1, help="seed of the kill times")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["NMT_CACHE"] = temporary_directory
        print(check_recovery(Path(temporary_directory), options.kills, options.seed))


if __name__ == "__main__":
    main()
