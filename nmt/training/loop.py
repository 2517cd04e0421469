"""The training loop: step, validate and checkpoint until the training limit or early stopping."""

import logging
import threading
import time
from time import perf_counter
from typing import Any

from tqdm import tqdm

from nmt.errors import UserError
from nmt.evaluation.scorer import METRIC_NAMES
from nmt.storage.model_directory import CORRUPT_MODEL_HINT, WEIGHTS_FILE, save_weights
from nmt.storage.tensor_file import load_tensors
from nmt.training.interrupts import TrainingInterrupted, defer_interrupts
from nmt.training.metrics import DIVERGENCE_MESSAGE, MetricsAccumulator
from nmt.training.progress_logger import ProgressLogger
from nmt.training.run_directory import RunDirectory
from nmt.training.schedule import TrainingSchedule
from nmt.training.state import TrainingState
from nmt.training.trainer import Trainer
from nmt.training.validation import Validator

logger = logging.getLogger(__name__)
MIN_RELIABLE_BLEU = 3.0  # below it, chance n-gram matches dominate BLEU, so the loss selects the weights
MAX_CHECKPOINT_TIME_FRACTION = 0.02


class TrainingLoop:
    def __init__(
        self,
        trainer: Trainer,
        validator: Validator,
        run_directory: RunDirectory,
        state: TrainingState,
        start_time: float,
    ) -> None:
        """Set up the loop at `state`. `start_time` is the `time.monotonic` value at the start of the command."""
        self.trainer, self.validator, self.run_directory, self.state = trainer, validator, run_directory, state
        self.config = trainer.config
        self.schedule = TrainingSchedule(self.config, trainer.updates_per_epoch)
        self._metrics = MetricsAccumulator(state)
        self._run_start_time = start_time - state.seconds
        self._last_checkpoint_time = time.monotonic()
        self._checkpoint_seconds = 0.0
        state.batch_tokens = trainer.batch_tokens
        self._best_validation: dict[str, Any] | None = None
        if state.step == 0:
            state.preparation_seconds = state.seconds = self._get_elapsed_seconds()
            if self.schedule.get_progress_fraction(state) >= 1:
                raise UserError(
                    f"Nothing was trained: preprocessing took {state.seconds:.1f} s, which is all of "
                    f"training.minutes ({self.config.minutes}). Increase it."
                )

    def run(self) -> None:
        """Train to the end. On SIGINT or SIGTERM, save a checkpoint and raise `TrainingInterrupted`."""
        # The saved model may be newer than the checkpoint, so its header has the best validation.
        if (weights_path := self.run_directory.path / WEIGHTS_FILE).exists():
            self._best_validation = load_tensors(weights_path, CORRUPT_MODEL_HINT)[1]["validation"]
        with defer_interrupts() as interrupted:
            try:
                self._run_steps(interrupted)
            except BrokenPipeError:  # Ctrl-C terminated the reader of the log pipe; logging happens between steps
                self._save_checkpoint()
                raise
            if not interrupted.is_set():
                self._finish_training()
            if interrupted.is_set():
                self._save_checkpoint()
                logger.warning(f"Stopped and saved at step {self.state.step:,}. Repeat the command to resume.")
                raise TrainingInterrupted

    def _run_steps(self, interrupted: threading.Event) -> None:
        schedule, state = self.schedule, self.state
        progress_logger = ProgressLogger(
            self.run_directory,
            self.trainer.updates_per_epoch,
            schedule.get_progress_fraction(state),
            self.trainer.device,
        )
        with progress_logger.progress_bar:
            while (
                schedule.get_progress_fraction(state) < 1 and not self._should_stop_early() and not interrupted.is_set()
            ):
                is_base_model_unscored = self.config.init_from and state.best_bleu < 0  # the base model is the baseline
                if is_base_model_unscored or schedule.is_validation_due(state):
                    self._run_validation()
                else:
                    self._run_step(progress_logger, interrupted)

    def _finish_training(self) -> None:
        self._metrics.synchronize_metrics()
        if self._should_stop_early():
            logger.info(
                f"Stopped early: no improvement in {self.state.stale_validations} validations (training.patience)."
            )
        if self.state.skipped:
            logger.warning(f"{self.state.skipped:,} updates were skipped because their gradient was not finite.")
        self._run_validation(is_final=True)

    def _run_step(self, progress_logger: ProgressLogger, interrupted: threading.Event) -> None:
        state, start_time = self.state, perf_counter()
        learning_rate = self.trainer.hyperparameters.peak_learning_rate * self.schedule.get_learning_rate_factor(state)
        # Send the learning rate to `run_worker_loop`, and receive the interrupt flags of the other ranks.
        if any(self.trainer.distributed.all_gather_object(learning_rate)[1:]):
            interrupted.set()
        self._metrics.add_step(self.trainer.train_step(learning_rate), perf_counter() - start_time)
        state.step += 1
        state.seconds = self._get_elapsed_seconds()
        if state.step == 1:  # exclude kernel compilation in this step from the warmup
            state.preparation_seconds = state.seconds
        progress_logger.log_step(self._metrics, learning_rate, state, self.schedule.get_progress_fraction(state))
        if time.monotonic() - self._last_checkpoint_time > self.config.checkpoint_minutes * 60:
            self._save_checkpoint()

    def _run_validation(self, is_final: bool = False) -> None:
        """Validate the EMA weights, and if `is_final` the latest too. Save the best, and write a checkpoint."""
        self._metrics.synchronize_metrics()
        if self._best_validation is None:  # a run directory with a model but no checkpoint could not be resumed
            self._save_checkpoint()
        state, start_time = self.state, self._get_elapsed_seconds()
        weight_types = ["latest"] if not self.config.average else ["averaged", "latest"][: 1 + is_final]
        records = [self._validate_weights(weight_type) for weight_type in weight_types]
        score = max(record[self.config.metric] for record in records)
        loss = min(record["loss"] for record in records)
        has_improved = score > state.best_bleu or loss < state.best_loss
        state.stale_validations = 0 if has_improved else state.stale_validations + 1
        state.best_bleu, state.best_loss = max(score, state.best_bleu), min(loss, state.best_loss)
        state.validated_share = self.schedule.get_progress_fraction(state)
        state.validation_seconds = (self._get_elapsed_seconds() - start_time) / len(weight_types)
        state.ended = is_final
        # A GPU takes many steps in the time that it takes to write a checkpoint.
        seconds_since_checkpoint = time.monotonic() - self._last_checkpoint_time
        is_overhead_low = self._checkpoint_seconds <= MAX_CHECKPOINT_TIME_FRACTION * seconds_since_checkpoint
        if is_final or is_overhead_low or self.trainer.device.type == "cpu":
            self._save_checkpoint()

    def _validate_weights(self, weight_type: str) -> dict[str, float]:
        """Validate the weights of `weight_type` (`averaged` or `latest`), and save them if they are the best."""
        scores = self.validator.evaluate_weights(
            self.trainer.optimizer.get_model_state(use_ema=weight_type == "averaged")
        )
        if scores is None:
            raise UserError(DIVERGENCE_MESSAGE.format("the validation perplexity is not finite"))
        record = {"step": self.state.step, "weights": weight_type, **scores}
        self.run_directory.append_metrics("valid", seconds=round(self._get_elapsed_seconds(), 2), **record)
        previous_best = self._best_validation
        is_best = previous_best is None or self._get_ranking_key(record) > self._get_ranking_key(previous_best)
        if is_best:
            self._best_validation, translator = record, self.validator.translator
            save_weights(self.run_directory.path, translator.model, translator.tokenizer, translator.metadata, record)
        drift_note = (
            f", drift {scores['drift']:.1f}% with {scores['update_fraction']:.0%} of the update"
            if "drift" in scores
            else ""
        )
        with tqdm.external_write_mode():
            logger.info(
                f"Step {self.state.step:,}, {weight_type} weights: "
                f"validation {METRIC_NAMES[self.config.metric]} {scores[self.config.metric]:.2f} (exact), "
                f"perplexity {scores['perplexity']:.2f}{drift_note}{' (best, saved)' if is_best else ''}"
            )
        return scores

    def _get_ranking_key(self, validation: dict[str, Any]) -> tuple[float, float]:
        min_score = MIN_RELIABLE_BLEU if self.config.metric == "bleu" else 0
        return max(validation[self.config.metric], min_score), -validation["loss"]

    def _save_checkpoint(self) -> None:
        self._metrics.synchronize_metrics()
        if not self.trainer.optimizer.weights.isfinite().all():
            raise UserError(DIVERGENCE_MESSAGE.format("the weights are not finite"))
        self.state.seconds = self._get_elapsed_seconds()
        trainer, tokenizer = self.trainer, self.validator.translator.tokenizer
        self.run_directory.save_checkpoint(trainer.state_dict(), self.state, tokenizer, trainer.batches_per_update)
        self._last_checkpoint_time = time.monotonic()
        self._checkpoint_seconds = self._get_elapsed_seconds() - self.state.seconds

    def _should_stop_early(self) -> bool:
        return self.config.patience is not None and self.state.stale_validations >= self.config.patience

    def _get_elapsed_seconds(self) -> float:
        return time.monotonic() - self._run_start_time


def run_worker_loop(trainer: Trainer) -> Any:
    """Step `trainer` at each learning rate that rank 0 sends, and return the first value of another type."""
    with defer_interrupts() as interrupted:
        while isinstance(message := trainer.distributed.all_gather_object(interrupted.is_set())[0], float):
            trainer.train_step(message)
    return message
