"""The `eager` backend, which runs the torch modules of any model on any device. It is the reference for the others."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nmt.backends.host_search import HostSearchBackend
from nmt.backends.protocol import TokenMasks
from nmt.inputs import Source
from nmt.models import Seq2Seq, TokenBatch
from nmt.ops.pytree import select_batch_rows
from nmt.search import DecodingSession, StepInput

MAX_BATCH_TOKENS = {"cpu": 8192, "cuda": 65536}  # by device type


class EagerBackend(HostSearchBackend):
    """Decodes with the ensemble of `models`.

    return_attention: must be True for a coverage penalty
    is_thread_safe:   whether CPU batches may run concurrently; user hooks and patches need not support that
    """

    def __init__(
        self, models: Sequence[Seq2Seq], masks: TokenMasks, return_attention: bool = False, is_thread_safe: bool = False
    ) -> None:
        device_type = models[0].device.type
        engines = [
            EagerEngine(model, masks.suppressed_ids, return_attention and index == 0)
            for index, model in enumerate(models)
        ]
        max_batch_tokens = MAX_BATCH_TOKENS[device_type]
        super().__init__(engines, masks.is_visible, max_batch_tokens, is_thread_safe and device_type == "cpu")


class EagerEngine:
    """Creates sessions that call `model` and never generate `suppressed_ids`."""

    def __init__(self, model: Seq2Seq, suppressed_ids: Sequence[int], return_attention: bool = False) -> None:
        self.model, self.return_attention = model, return_attention
        self.suppressed_ids = torch.tensor(suppressed_ids, dtype=torch.long, device=model.device)

    def create_session(self, sources: Sequence[Source]) -> DecodingSession:
        return _EagerSession(self, sources)

    def normalize_logits(self, logits: Tensor) -> Tensor:
        """Return the log-softmax of the (rows, vocabulary) `logits`, with -inf at the suppressed ids."""
        return logits.log_softmax(dim=1).index_fill_(1, self.suppressed_ids, -torch.inf)


class EagerDecoder:
    """The incremental state of `model` for `sources`.

    `Seq2Seq.decode_step` requires equally many hypotheses per sentence, so each sentence's last row is repeated.
    """

    def __init__(self, model: Seq2Seq, sources: Sequence[Source], return_attention: bool) -> None:
        source = TokenBatch.pack(sources, model.special_ids, model.device)
        self.model, self.return_attention, self._to_device = model, return_attention, source.layout.copy_to_device
        self._cross_attention_cache, self._state = model.encode_and_init_state(source)
        self._cached_sentences = np.arange(len(sources))  # the sentence indices in `_cross_attention_cache`
        self._state_rows = np.arange(len(sources))  # for each row of the previous step, its row in `_state`

    def run_step(self, step: StepInput) -> tuple[Tensor, np.ndarray | None]:
        """Return the (rows, dim) hidden states that predict the next tokens, and the (rows, source) attention."""
        sentences, first_rows, row_counts = np.unique(step.sentence_indices, return_index=True, return_counts=True)
        if len(sentences) < len(self._cached_sentences):
            cache_rows = self._to_device(self._cached_sentences.searchsorted(sentences))
            self._cross_attention_cache = select_batch_rows(self._cross_attention_cache, cache_rows)
        padded_rows = (first_rows[:, None] + np.minimum(np.arange(row_counts.max()), row_counts[:, None] - 1)).ravel()
        state = select_batch_rows(self._state, self._to_device(self._state_rows[step.parent_indices[padded_rows]]))
        self._cached_sentences, self._state_rows = sentences, padded_rows.searchsorted(np.arange(len(step.token_ids)))
        hidden_states, self._state, attention = self.model.decode_step(
            self._to_device(step.token_ids[padded_rows]), self._cross_attention_cache, state, self.return_attention
        )
        hidden_states, attention = select_batch_rows((hidden_states, attention), self._to_device(self._state_rows))
        return hidden_states, None if attention is None else attention.cpu().numpy()


class _EagerSession(DecodingSession):
    def __init__(self, engine: EagerEngine, sources: Sequence[Source]) -> None:
        self.engine, self.decoder = engine, EagerDecoder(engine.model, sources, engine.return_attention)

    def compute_log_probs(self, step: StepInput) -> tuple[Tensor, np.ndarray | None]:
        hidden_states, attention = self.decoder.run_step(step)
        return self.engine.normalize_logits(self.engine.model.compute_logits(hidden_states)), attention
