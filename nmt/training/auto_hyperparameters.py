"""Resolves the `auto` hyperparameters at each training step.

A model cannot memorize its corpus in the first epoch. Regularization therefore starts at zero, and increases with the
epoch and with the parameter count per target token, so it does not depend on the length of the run.
"""

import math
from typing import NamedTuple

import torch

from nmt.training.config import RunConfig, TrainingConfig
from nmt.training.optimizer import DEFAULT_LEARNING_RATE

AUTO_SETTINGS = (
    "model.dropout",
    "training.adam_factor",
    "training.batch_tokens",
    "training.learning_rate",
    "training.r_drop",
    "training.softmax_sample",
)
# Target tokens per epoch. With fewer, the default learning rate causes catastrophic forgetting in fine-tuning.
MIN_TOKENS_FOR_DEFAULT_RATE = 100_000
DROPOUT_STEP, MAX_DROPOUT = 0.05, 0.4  # quantized, since each dropout rate has a separate mask pool
R_DROP_WEIGHT, R_DROP_THRESHOLD = 2.0, 125  # the threshold is in epochs times parameters per token
NEGATIVE_SAMPLE_COUNT, SAMPLED_SOFTMAX_VOCAB_THRESHOLD = 2048, 8192
FULL_SOFTMAX_RATE_FRACTION = 0.2  # of the peak learning rate: the last steps use the full softmax, like inference
MIN_BATCH_TOKENS, MAX_BATCH_TOKENS = 2048, 16384
MIN_STEPS_PER_EPOCH = 500  # a larger batch would leave a small corpus too few steps
MIN_FINE_TUNING_BATCH_TOKENS, MIN_FINE_TUNING_STEPS_PER_EPOCH = 512, 64  # fine-tuning runs only a few epochs


class RegularizationSettings(NamedTuple):
    dropout: float
    r_drop_weight: float
    negative_sample_count: int


class AutoHyperparameters(NamedTuple):
    config: RunConfig
    vocab_size: int
    parameters_per_token: float  # the parameter count divided by the corpus's target token count
    epoch_tokens: float
    on_cpu: bool

    @property
    def peak_learning_rate(self) -> float:
        return _resolve_auto(
            self.config.training.learning_rate,
            DEFAULT_LEARNING_RATE * min(self.epoch_tokens / MIN_TOKENS_FOR_DEFAULT_RATE, 1) ** 0.5,
        )

    def get_regularization(self, epoch: float, learning_rate: float) -> RegularizationSettings:
        """Return the settings for a step at the fractional `epoch` with `learning_rate`."""
        training = self.config.training
        unquantized_dropout = 0.115 * self.parameters_per_token**0.2 * math.log10(1 + epoch)
        dropout = _resolve_auto(
            self.config.model.dropout, min(round(unquantized_dropout / DROPOUT_STEP) * DROPOUT_STEP, MAX_DROPOUT)
        )
        r_drop_weight = _resolve_auto(
            training.r_drop, R_DROP_WEIGHT if dropout and epoch * self.parameters_per_token >= R_DROP_THRESHOLD else 0
        )
        negative_sample_count = _resolve_auto(
            training.softmax_sample,
            NEGATIVE_SAMPLE_COUNT if self.on_cpu and self.vocab_size > SAMPLED_SOFTMAX_VOCAB_THRESHOLD else 0,
        )
        return RegularizationSettings(
            dropout,
            r_drop_weight,
            int(negative_sample_count) if learning_rate > FULL_SOFTMAX_RATE_FRACTION * self.peak_learning_rate else 0,
        )


def choose_batch_tokens(config: TrainingConfig, epoch_tokens: float, device: torch.device) -> int:
    """Return `config.batch_tokens`. `auto` is a power of two that increases with `epoch_tokens`."""
    if config.batch_tokens != "auto":
        return config.batch_tokens
    if config.init_from and epoch_tokens < MIN_FINE_TUNING_STEPS_PER_EPOCH * MIN_BATCH_TOKENS:
        return 2 ** int(math.log2(max(epoch_tokens / MIN_FINE_TUNING_STEPS_PER_EPOCH, MIN_FINE_TUNING_BATCH_TOKENS)))
    if device.type == "cpu":
        return MIN_BATCH_TOKENS
    return 2 ** int(math.log2(min(max(epoch_tokens / MIN_STEPS_PER_EPOCH, MIN_BATCH_TOKENS), MAX_BATCH_TOKENS)))


def _resolve_auto(setting: float | str, auto_value: float) -> float:
    return auto_value if isinstance(setting, str) else setting
