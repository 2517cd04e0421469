"""The length penalty, pruning rule, stopping rule and length limit that all decoding backends share.

The `register_jitable` functions accept Python numbers, numpy arrays and torch tensors, and numba kernels can call them.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

Numeric = Any  # a number, an array or a tensor; integer tensors must be cast to the dtype of the log-probabilities


@register_jitable
def compute_score(log_prob: Numeric, length: Numeric, length_penalty: float) -> Numeric:
    """Return the length-normalized score of a hypothesis of `length` tokens, including EOS."""
    return log_prob / length**length_penalty


@register_jitable
def is_pruned(
    log_prob: Numeric, length: Numeric, score_to_beat: Numeric, length_penalty: float, pruning_margin: float
) -> Numeric:
    """Return whether `log_prob` is over `pruning_margin` below the value that scores `score_to_beat` at `length`."""
    return log_prob < score_to_beat * length**length_penalty - pruning_margin


@register_jitable
def can_improve(log_prob: Numeric, max_length: Numeric, score_to_beat: Numeric, length_penalty: float) -> Numeric:
    """Return whether an active hypothesis can exceed `score_to_beat` within `max_length` tokens, excluding EOS.

    `log_prob` only decreases with each token, so its score at the maximum length is an upper bound.
    """
    return compute_score(log_prob, max_length + 1, length_penalty) > score_to_beat


def compute_max_lengths(source_lengths: np.ndarray, max_length_ratio: float, max_length_margin: int) -> np.ndarray:
    """Return the maximum target length for each of `source_lengths`. Both lengths exclude EOS."""
    return (source_lengths * max_length_ratio).astype(np.int64) + max_length_margin
