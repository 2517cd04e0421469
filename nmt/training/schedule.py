"""The learning rate and validation schedules, as functions of the progress toward the training limit."""

import math

from nmt.training.config import TrainingConfig
from nmt.training.state import TrainingState

FINAL_VALIDATION_TIME_FACTOR = 2.5  # the final validation scores two sets of weights; the rest is a safety margin
MIN_TRAINING_TO_VALIDATION_RATIO = 5  # of wall time, under a time limit


class TrainingSchedule:
    """Maps a limit in steps, epochs or minutes to a progress fraction, from which both schedules are computed."""

    def __init__(self, config: TrainingConfig, updates_per_epoch: float) -> None:
        self.config = config
        self.total_steps = math.ceil(config.epochs * updates_per_epoch) if config.epochs else config.steps

    def get_progress_fraction(self, state: TrainingState) -> float:
        """Return the fraction of the training limit that `state` has reached. Training ends at 1."""
        if self.total_steps:
            return state.step / self.total_steps
        assert self.config.minutes
        final_validation_seconds = FINAL_VALIDATION_TIME_FACTOR * state.validation_seconds
        available_seconds = self.config.minutes * 60 - state.preparation_seconds - final_validation_seconds
        return (state.seconds - state.preparation_seconds) / available_seconds if available_seconds > 0 else 1.0

    def get_learning_rate_factor(self, state: TrainingState) -> float:
        """Return the multiplier of the peak learning rate at `state`: linear warmup, constant, linear decay to 0."""
        step_midpoint = self.get_progress_fraction(state) + (0.5 / self.total_steps if self.total_steps else 0)
        warmup_factor = step_midpoint / self.config.warmup if self.config.warmup else 1
        decay_factor = (1 - step_midpoint) / self.config.decay if self.config.decay else 1
        return max(0, min(1, warmup_factor, decay_factor))

    def is_validation_due(self, state: TrainingState) -> bool:
        """Return whether `state` has entered a new one of `training.validations` equal intervals before the end."""
        # A time limit needs one earlier validation to estimate the duration of the final one.
        interval_count = max(self.config.validations, 2 if self.config.minutes else 1)
        progress_fraction = self.get_progress_fraction(state)
        if not int(state.validated_share * interval_count) < int(progress_fraction * interval_count) < interval_count:
            return False
        if not self.config.minutes:
            return True
        training_seconds = (progress_fraction - state.validated_share) * self.config.minutes * 60
        return training_seconds > MIN_TRAINING_TO_VALIDATION_RATIO * state.validation_seconds
