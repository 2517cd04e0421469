"""Logs metrics to TensorBoard. The event file mirrors metrics.jsonl, and is regenerated from it on resuming."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nmt.errors import UserError

TENSORBOARD_DIRECTORY = "tensorboard"
_EVENT_FILE_SUFFIX = ".nmt"


def check_tensorboard_installed() -> None:
    if not find_spec("tensorboard"):
        raise UserError("training.tensorboard requires TensorBoard. Install the extra: pip install '.[tensorboard]'")


def find_event_files(run_directory: Path) -> list[Path]:
    return list((run_directory / TENSORBOARD_DIRECTORY).glob(f"events.out.tfevents.*{_EVENT_FILE_SUFFIX}"))


def delete_event_files(run_directory: Path) -> None:
    for event_file in find_event_files(run_directory):
        event_file.unlink()


class TensorBoardLogger:
    def __init__(self, run_directory: Path, previous_records: Iterable[Mapping[str, Any]]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        log_directory = str(run_directory / TENSORBOARD_DIRECTORY)
        self._writer = SummaryWriter(log_directory, flush_secs=10, filename_suffix=_EVENT_FILE_SUFFIX)
        self._step = 0
        for record in previous_records:
            self.log_record(record)

    def log_record(self, record: Mapping[str, Any]) -> None:
        """Log each numeric value of `record` under a tag such as `train/loss` or `valid/averaged/bleu`."""
        self._step = record.get("step", self._step)
        tag_prefix = "/".join(record[key] for key in ("event", "weights") if key in record)
        for name, value in record.get("scores", record).items():
            if isinstance(value, int | float) and name not in ("step", "beam"):
                self._writer.add_scalar(f"{tag_prefix}/{name}", value, self._step)

    def close(self) -> None:
        self._writer.close()
