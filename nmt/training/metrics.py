"""Accumulates step metrics on the device, and reads them in bulk to avoid a host synchronization per step."""

import time

import torch

from nmt.errors import UserError
from nmt.training.state import TrainingState
from nmt.training.trainer import TrainStepOutput

MAX_CONSECUTIVE_SKIPS = 10
DIVERGENCE_MESSAGE = "Training has diverged: {}. Lower training.learning_rate, and restart with --overwrite."


class MetricsAccumulator:
    def __init__(self, state: TrainingState) -> None:
        self.state = state
        self._pending_outputs: list[TrainStepOutput] = []
        self._token_count = self._elapsed_seconds = 0.0

    def add_step(self, output: TrainStepOutput, seconds: float) -> None:
        self._pending_outputs.append(output)
        self._token_count += output.token_count
        self._elapsed_seconds += seconds

    def synchronize_metrics(self) -> None:
        """Copy the pending step outputs to the host, and update the loss sums and skip counts of `state`."""
        if not self._pending_outputs:
            return
        state, outputs, self._pending_outputs, start_time = self.state, self._pending_outputs, [], time.perf_counter()
        scalars = [scalar for output in outputs for scalar in (output.is_applied.float(), *output.losses.values())]
        values = iter(torch.stack(scalars).tolist())
        self._elapsed_seconds += time.perf_counter() - start_time
        for output in outputs:
            is_applied, losses = next(values), {name: next(values) for name in output.losses}
            if is_applied:
                state.unlogged_losses = {
                    name: loss + state.unlogged_losses.get(name, 0) for name, loss in losses.items()
                }
                state.unlogged_token_count += output.token_count
            state.skipped += not is_applied
            state.skipped_in_a_row = 0 if is_applied else state.skipped_in_a_row + 1
            if state.skipped_in_a_row >= MAX_CONSECUTIVE_SKIPS:
                raise UserError(
                    DIVERGENCE_MESSAGE.format(f"{MAX_CONSECUTIVE_SKIPS} consecutive gradients were not finite")
                )

    def flush_metrics(self) -> tuple[dict[str, float], float]:
        """Return `(loss_per_token, tokens_per_second)` since the last call. The losses exclude skipped steps."""
        self.synchronize_metrics()
        state = self.state
        losses = {name: total / state.unlogged_token_count for name, total in state.unlogged_losses.items()}
        tokens_per_second = self._token_count / self._elapsed_seconds
        state.unlogged_losses, state.unlogged_token_count = {}, 0
        self._token_count = self._elapsed_seconds = 0.0
        return losses, tokens_per_second
