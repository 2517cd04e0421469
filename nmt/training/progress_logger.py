"""Logs training progress to the progress bar and to metrics.jsonl."""

import sys

import torch
from tqdm import tqdm

from nmt.training.metrics import MetricsAccumulator
from nmt.training.run_directory import RunDirectory
from nmt.training.state import TrainingState

LOG_INTERVAL = 20  # steps


class ProgressLogger:
    def __init__(
        self, run_directory: RunDirectory, updates_per_epoch: float, progress_fraction: float, device: torch.device
    ) -> None:
        self.run_directory, self.device = run_directory, device
        self.updates_per_epoch = updates_per_epoch
        self.progress_bar = tqdm(
            total=1.0,
            initial=min(progress_fraction, 1.0),
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            mininterval=0.2 if sys.stderr.isatty() else 30,  # limit the line count of a log file
            miniters=0,
            smoothing=0,
            dynamic_ncols=True,
        )

    def log_step(
        self, metrics: MetricsAccumulator, learning_rate: float, state: TrainingState, progress_fraction: float
    ) -> None:
        """Set the bar to `progress_fraction`. Flush `metrics` every `LOG_INTERVAL` steps, and at the first and last."""
        if state.step % LOG_INTERVAL == 0 or state.step == 1 or progress_fraction >= 1:
            losses, tokens_per_second = metrics.flush_metrics()
            if losses:
                self._write_record(losses, tokens_per_second, learning_rate, state)
        self.progress_bar.update(min(progress_fraction, 1.0) - self.progress_bar.n)

    def _write_record(
        self, losses: dict[str, float], tokens_per_second: float, learning_rate: float, state: TrainingState
    ) -> None:
        status = f"step {state.step:,}, loss {losses['loss']:.3f}, {tokens_per_second:,.0f} tokens/s"
        self.progress_bar.set_postfix_str(status, refresh=False)
        self.run_directory.append_metrics(
            "train",
            step=state.step,
            epoch=round(state.step / self.updates_per_epoch, 3),
            seconds=round(state.seconds, 2),
            **losses,
            learning_rate=learning_rate,
            tokens_per_second=round(tokens_per_second, 1),
            skipped=state.skipped,
            **(
                {"peak_memory_bytes": torch.cuda.max_memory_reserved(self.device)} if self.device.type == "cuda" else {}
            ),
        )
