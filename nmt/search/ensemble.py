"""Ensemble decoding."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nmt.search.session import DecodingSession, StepInput


class EnsembleSession(DecodingSession):
    """Averages the probabilities of `members`, and returns the attention of the first member."""

    def __init__(self, members: Sequence[DecodingSession]) -> None:
        self.members = members

    def compute_log_probs(self, step: StepInput) -> tuple[Tensor, np.ndarray | None]:
        log_probs, attentions = zip(*(member.compute_log_probs(step) for member in self.members), strict=True)
        return average_probabilities(log_probs), attentions[0]


def average_probabilities(log_probs: Sequence[Tensor]) -> Tensor:
    """Return log(mean(exp(x))) over the tensors x in `log_probs`."""
    return functools.reduce(torch.logaddexp, log_probs) - math.log(len(log_probs))
