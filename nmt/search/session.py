"""The interface between beam search and a model: active hypotheses in, next-token candidates out."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class StepInput(NamedTuple):
    """The active hypotheses of a batch. Each array has one entry per row, and rows are sorted by sentence."""

    sentence_indices: np.ndarray  # the index in the batch
    parent_indices: np.ndarray  # the row of the previous step that this row continues; initially the sentence index
    token_ids: np.ndarray  # the decoder's input
    may_end: np.ndarray  # whether EOS is allowed
    must_end: np.ndarray  # whether only EOS is allowed, because the hypothesis has its maximum length
    eos_id: int


class TopKCandidates(NamedTuple):
    token_ids: np.ndarray  # (rows, k), best first
    log_probs: np.ndarray  # (rows, k) in fp32, padded with -inf
    attention: np.ndarray | None = None  # (rows, source)


class DecodingSession:
    """The decoder state of one batch. Each method call advances it by one step."""

    def compute_log_probs(self, step: StepInput) -> tuple[Tensor, np.ndarray | None]:
        """Return the (rows, vocabulary) log-probabilities, -inf at suppressed ids, and the attention if requested."""
        raise NotImplementedError

    def compute_top_k(self, step: StepInput, k: int) -> TopKCandidates:
        """Return the `k` most probable next tokens of each row that satisfy the EOS constraints of `step`."""
        log_probs, attention = self.compute_log_probs(step)
        top_log_probs, token_ids = apply_eos_constraints(log_probs, step).topk(min(k, log_probs.size(1)))
        return TopKCandidates(token_ids.cpu().numpy(), top_log_probs.float().cpu().numpy(), attention)


def apply_eos_constraints(log_probs: Tensor, step: StepInput) -> Tensor:
    """Set `log_probs` to -inf, in place, at the tokens that `step.may_end` and `step.must_end` exclude."""
    is_eos_masked = torch.from_numpy(~step.may_end).to(log_probs.device)
    eos_log_probs = log_probs[:, step.eos_id].masked_fill(is_eos_masked, -torch.inf)
    log_probs[np.flatnonzero(step.must_end)] = -torch.inf
    log_probs[:, step.eos_id] = eos_log_probs
    return log_probs
