"""Sampling, as a session that returns one random candidate per row to a search with beam size 1."""

from collections.abc import Sequence

import numpy as np

from nmt.search.config import SearchConfig
from nmt.search.session import DecodingSession, StepInput, TopKCandidates, apply_eos_constraints


class SamplingSession(DecodingSession):
    """Samples from `session` with one random number generator per entry of `seeds`, independently of the batch.

    The returned log-probabilities are the model's, unaffected by `temperature`, `top_k` and `top_p`.
    """

    def __init__(self, session: DecodingSession, config: SearchConfig, seeds: Sequence[Sequence[int]]) -> None:
        self.session, self.config = session, config
        self.generators = [np.random.default_rng(seed) for seed in seeds]

    def compute_top_k(self, step: StepInput, k: int) -> TopKCandidates:
        token_ids, log_probs, attention = self._compute_candidates(step)
        with np.errstate(invalid="ignore"):  # NaN from a diverged model yields no hypothesis, which the caller reports
            weights = np.exp((log_probs - log_probs.max(axis=1, keepdims=True)) / (self.config.temperature or 1))
        if self.config.top_p:
            weights *= weights >= _find_nucleus_threshold(weights, self.config.top_p)
        cumulative_weights = weights.cumsum(axis=1, dtype=np.float64)
        quantiles = np.array([self.generators[sentence].random() for sentence in step.sentence_indices])
        columns = (cumulative_weights <= (quantiles * cumulative_weights[:, -1])[:, None]).sum(axis=1, keepdims=True)
        return TopKCandidates(
            np.take_along_axis(token_ids, columns, 1), np.take_along_axis(log_probs, columns, 1), attention
        )

    def _compute_candidates(self, step: StepInput) -> TopKCandidates:
        if self.config.top_k:
            return self.session.compute_top_k(step, self.config.top_k)
        log_probs, attention = self.session.compute_log_probs(step)
        host_log_probs = apply_eos_constraints(log_probs, step).float().cpu().numpy()
        return TopKCandidates(np.arange(host_log_probs.shape[1])[None], host_log_probs, attention)


def _find_nucleus_threshold(weights: np.ndarray, top_p: float) -> np.ndarray:
    """Return the (rows, 1) minimum of the smallest set of `weights` with mass `top_p` (Holtzman et al., 2020)."""
    sorted_weights = np.sort(weights, axis=1)[:, ::-1]
    cumulative_weights = sorted_weights.cumsum(axis=1)
    columns = (cumulative_weights < top_p * cumulative_weights[:, -1:]).sum(axis=1, keepdims=True)
    return np.take_along_axis(sorted_weights, columns, 1)
