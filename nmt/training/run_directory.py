"""A run's output directory: locking, initialization, resume checks and the metrics log."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
from torch import Tensor

from nmt.alignment.parameters import ALIGNER_FILE
from nmt.config.generated import (
    CHECKPOINT_FILE,
    CONFIG_FILE,
    TOKENIZER_FILE,
    format_config,
    has_generated_header,
    make_shareable,
)
from nmt.config.paths import PATH_TABLE_FILE, PRIVATE_DIRECTORY, format_path_table
from nmt.data import Splits
from nmt.errors import UserError
from nmt.io.files import open_atomic, write_text
from nmt.storage.migrations import find_legacy_private_files
from nmt.storage.model_card import write_model_card
from nmt.storage.model_directory import INFERENCE_PROFILE_FILE, WEIGHTS_FILE
from nmt.storage.tensor_file import read_stored_header
from nmt.text.lines import join_wrapped_lines
from nmt.tokenization import Tokenizer
from nmt.training.checkpoint import (
    Checkpoint,
    compute_data_fingerprints,
    read_checkpoint_config,
    redact_legacy_headers,
)
from nmt.training.config import RunConfig
from nmt.training.fine_tuning_defaults import FINE_TUNING_KEYS
from nmt.training.run_files import (
    CORPUS_FILES,
    DROPPED_PAIRS_FILE,
    HELD_OUT_FILES,
    METRICS_FILE,
    PRIVATE_FILES,
    RESULT_FILE,
    RUN_FILES,
    find_temporary_files,
)
from nmt.training.state import TrainingState
from nmt.training.tensorboard_logger import TensorBoardLogger, check_tensorboard_installed, delete_event_files

LOCK_FILE = ".lock"
OVERWRITE_HINT = "Choose another `output`, or pass --overwrite to restart."
DATA_KEYS_RESTORED_ON_RESUME = frozenset({"cleaning", "held_out"})


class RunDirectory:
    def __init__(self, config: RunConfig, splits: Splits) -> None:
        self.path = Path(config.output).expanduser()
        self.config = config
        self.splits = splits
        self.fingerprints = compute_data_fingerprints(config, splits, make_shareable(config.model_dump(mode="json")))
        self._tensorboard_logger: TensorBoardLogger | None = None
        if config.training.tensorboard:
            check_tensorboard_installed()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the directory's exclusive lock, after deleting the temporary files of a killed process."""
        with _lock_directory(self.path):
            for temporary_file in find_temporary_files(self.path):
                temporary_file.unlink()
            try:
                yield
            finally:
                if self._tensorboard_logger:
                    self._tensorboard_logger.close()

    def find_checkpoint(self, overwrite: bool) -> Checkpoint | None:
        """Return the checkpoint to resume from, or None for a new run. Raise `UserError` if neither is possible.

        On resuming, the `auto` settings of `self.config` are replaced by the checkpoint's values.
        """
        is_new_run = overwrite or not (self.path / CHECKPOINT_FILE).exists()
        self._check_overwrite_safety(is_new_run, overwrite)
        if is_new_run:
            return None
        checkpoint = Checkpoint.load(self.path)
        self.config = checkpoint.restore_auto_settings(self.config)
        hashes = compute_data_fingerprints(
            self.config, self.splits, read_stored_header(self.path / CHECKPOINT_FILE)["config"]
        )
        if differences := checkpoint.find_differences(self.config, hashes):
            resume_hint = f"To resume that run, pass {self.path / CONFIG_FILE} as the config."
            raise UserError(
                "\n".join([f"{self.path} contains a different run:", *differences, OVERWRITE_HINT, resume_hint])
            )
        limit, unit = self.config.training.training_limit
        stored_limit, stored_unit = checkpoint.config.training.training_limit
        if unit != stored_unit or limit < stored_limit:
            raise UserError(
                f"Nothing was trained: the run in {self.path} is at step {checkpoint.state.step:,} with a limit of "
                f"{stored_limit:g} {stored_unit}, which can be increased but not set to {limit:g} {unit}. "
                + OVERWRITE_HINT
            )
        return checkpoint

    def extends_training_limit(self, checkpoint: Checkpoint) -> bool:
        return self.config.training.training_limit[0] > checkpoint.config.training.training_limit[0]

    def is_finished(self, checkpoint: Checkpoint | None) -> bool:
        has_results = all((self.path / name).exists() for name in (INFERENCE_PROFILE_FILE, RESULT_FILE))
        return bool(checkpoint and not self.extends_training_limit(checkpoint) and has_results)

    def initialize_files(self, tokenizer: Tokenizer, checkpoint: Checkpoint | None, dropped_pairs_text: str) -> None:
        """Initialize the directory for a new run, or roll it back to `checkpoint`. Save `dropped_pairs_text`."""
        self._prepare_private_directory()
        for name in RUN_FILES if checkpoint is None else [RESULT_FILE, ALIGNER_FILE]:
            (self.path / name).unlink(missing_ok=True)
        write_model_card(self.path, None)
        settings = self.config.model_dump(mode="json")
        path_table = format_path_table(settings, self.path)
        write_text(self.path / CONFIG_FILE, format_config(settings))
        self.write_private_file(PATH_TABLE_FILE, path_table)
        if checkpoint:
            redact_legacy_headers(self.path, self.config, self.fingerprints)
        with open_atomic(self.path / TOKENIZER_FILE) as stream:
            stream.write(tokenizer.model)
        if dropped_pairs_text:
            self.write_private_file(DROPPED_PAIRS_FILE, dropped_pairs_text)
        for key, corpus in self.splits.held_out.items():
            for name, side in zip(HELD_OUT_FILES[key], (corpus.sources, corpus.targets), strict=True):
                self.write_private_file(name, "".join(f"{join_wrapped_lines(text)}\n" for text in side))
        with (self.path / METRICS_FILE).open("ab") as metrics:
            metrics.truncate(min(metrics.tell(), checkpoint.metrics_bytes if checkpoint else 0))
        if self.config.training.tensorboard or checkpoint is None:
            delete_event_files(self.path)
        if self.config.training.tensorboard:
            self._tensorboard_logger = TensorBoardLogger(self.path, read_metrics(self.path))

    def write_private_file(self, name: str, text: str) -> None:
        """Write `text` with owner-only permissions to `name`, which is one of `PRIVATE_FILES`."""
        with open_atomic(self.path / name, private=True) as stream:
            stream.write(text.encode())

    def save_checkpoint(
        self, tensors: dict[str, Tensor], state: TrainingState, tokenizer: Tokenizer, batches_per_update: int
    ) -> None:
        metrics_size = (self.path / METRICS_FILE).stat().st_size
        checkpoint = Checkpoint(
            tensors, state, tokenizer, self.config, self.fingerprints, batches_per_update, metrics_bytes=metrics_size
        )
        checkpoint.save(self.path)

    def append_metrics(self, event: str, **values: Any) -> None:
        """Append a record of `event` with `values` to metrics.jsonl, and to TensorBoard if it is enabled."""
        record = {"event": event, **values}
        try:
            with (self.path / METRICS_FILE).open("ab") as metrics:
                metrics.write(json.dumps(record).encode() + b"\n")
        except OSError as error:
            raise UserError(f"Cannot write {self.path / METRICS_FILE}: {error.strerror}.") from None
        if self._tensorboard_logger:
            self._tensorboard_logger.log_record(record)

    def _prepare_private_directory(self) -> None:
        """Create the private subdirectory, and reset permissions that copying or unpacking may have relaxed."""
        directory = self.path / PRIVATE_DIRECTORY
        directory.mkdir(mode=0o700, exist_ok=True)
        directory.chmod(0o700)
        for path in find_legacy_private_files(self.path, CORPUS_FILES):
            path.replace(directory / path.name)
        for name in PRIVATE_FILES:
            if (path := self.path / name).is_file() and not path.is_symlink():
                path.chmod(0o600)

    def _check_overwrite_safety(self, is_new_run: bool, overwrite: bool) -> None:
        directory = self.path / PRIVATE_DIRECTORY
        if directory.is_symlink() or (directory.exists() and not directory.is_dir()):
            raise UserError(
                f"{directory} must be a directory, not a file or link. Move it, or choose another `output`."
            )
        existing_files = [name for name in (RUN_FILES if is_new_run else [CONFIG_FILE]) if (self.path / name).exists()]
        if existing_files and not has_generated_header(self.path / CONFIG_FILE):
            raise UserError(
                f"A run would replace {self.path / existing_files[0]}. Move it, or choose another `output`."
            )
        if WEIGHTS_FILE in existing_files and not overwrite:
            raise UserError(f"{self.path} contains a model, but no checkpoint to resume from. {OVERWRITE_HINT}")


def read_restored_settings(config: RunConfig, overwrite: bool) -> dict[str, dict[str, Any]]:
    """Return, by section, the checkpoint's values of the keys that `config` leaves unset and a resumed run keeps.

    This runs before the data is loaded, so it also rejects a locked run directory early.
    """
    run_directory = Path(config.output).expanduser()
    if not (run_directory / LOCK_FILE).exists() and not (run_directory / CHECKPOINT_FILE).exists():
        return {}
    with _lock_directory(run_directory):
        if overwrite or not (run_directory / CHECKPOINT_FILE).exists():
            return {}
        stored_config = read_checkpoint_config(run_directory)
    is_fine_tuning = config.training.init_from and stored_config.training.init_from
    keys_by_section = {"data": DATA_KEYS_RESTORED_ON_RESUME, "training": FINE_TUNING_KEYS if is_fine_tuning else ()}
    return {
        section: {
            key: getattr(getattr(stored_config, section), key)
            for key in keys
            if key not in getattr(config, section).model_fields_set
        }
        for section, keys in keys_by_section.items()
    }


@contextmanager
def _lock_directory(run_directory: Path) -> Iterator[None]:
    try:
        run_directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(run_directory / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another run is writing to {run_directory}. Choose another `output`.") from None
    except OSError as error:
        raise UserError(f"Cannot write to {run_directory}: {error.strerror}. Choose another `output`.") from None
    with lock:
        yield


def read_metrics(run_directory: Path) -> list[dict[str, Any]]:
    """Return the records of metrics.jsonl in `run_directory`."""
    return [json.loads(line) for line in (run_directory / METRICS_FILE).read_bytes().splitlines()]
