"""The common part of the `eager` and `cpu` backends, whose beam loop runs on the host."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from nmt.backends.protocol import DecodingBatch, DecodingOptions
from nmt.inputs import Source
from nmt.models import Seq2Seq
from nmt.ops.allocator import raise_malloc_trim_threshold
from nmt.search import (
    ConstrainedSession,
    DecodingSession,
    EnsembleSession,
    Hypothesis,
    SamplingSession,
    StepInput,
    run_beam_search,
)


class Engine(Protocol):
    """One model, prepared for decoding. It has no per-batch state, so threads may share it."""

    model: Seq2Seq

    def create_session(self, sources: Sequence[Source]) -> DecodingSession:
        """Encode `sources`, and return their decoder state. The caller must be in `torch.inference_mode`."""


class HostSearchBackend:
    """A `DecodingBackend` that runs `run_beam_search` over the ensemble of `engines`.

    is_visible:     (vocabulary,) whether a token adds text
    is_thread_safe: whether batches may run concurrently
    """

    def __init__(
        self, engines: Sequence[Engine], is_visible: np.ndarray, max_batch_tokens: int, is_thread_safe: bool
    ) -> None:
        raise_malloc_trim_threshold()
        self.engines, self.max_batch_tokens = engines, max_batch_tokens
        self._is_visible, self._is_thread_safe = is_visible, is_thread_safe

    @property
    def worker_count(self) -> int:
        return torch.get_num_threads() if self._is_thread_safe else 1

    @torch.inference_mode()
    def generate(self, batch: DecodingBatch, options: DecodingOptions) -> list[list[Hypothesis]]:
        """See `DecodingBackend.generate`."""
        config, special_ids = options.config, self.engines[0].model.special_ids
        *forced_ids, start_id = special_ids.bos, *options.target_prefix
        members = [engine.create_session(batch.sources) for engine in self.engines]
        for member in members:
            _force_tokens(member, forced_ids, len(batch.sources), special_ids.eos)
        session = members[0] if len(members) == 1 else EnsembleSession(members)
        if config.is_sampling:
            session = SamplingSession(session, config, batch.seeds)
            config = config.model_copy(update={"beam": 1, "n_best": 1})
        elif batch.constraints:
            assert batch.is_word_boundary is not None
            session = ConstrainedSession(session, batch.constraints, batch.is_word_boundary)
        lengths = list(map(len, batch.sources))
        return run_beam_search(
            session, lengths, config, self._is_visible, start_id, special_ids.eos, options.pruning_margin
        )


def _force_tokens(session: DecodingSession, token_ids: Sequence[int], batch_size: int, eos_id: int) -> None:
    """Advance every sentence of a new `session` by the decoder inputs `token_ids`, and discard the predictions."""
    for token_id in token_ids:
        indices, can_end = np.arange(batch_size), np.zeros(batch_size, bool)
        session.compute_top_k(StepInput(indices, indices, np.full(batch_size, token_id), can_end, can_end, eos_id), 1)
