"""A lowered model's encoder and decoder step as traced graphs, and the decoder state of a batch that uses them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nmt.attention import AttentionOutputs
from nmt.backends.cpu.kv_cache import KeyValueCache, StepLayout
from nmt.backends.cpu.tracing import trace_function
from nmt.inputs import Source
from nmt.models import Seq2Seq, TokenBatch
from nmt.models.transformer import TransformerDecoder, TransformerEncoder
from nmt.ops.pytree import iterate_tensors, map_tensors
from nmt.search import StepInput


class TracedModel:
    """Traces a fully lowered `model` into functions on numpy arrays, or raises `UnsupportedOperationError`."""

    def __init__(self, model: Seq2Seq) -> None:
        self.model, bos_id = model, model.special_ids.bos
        source = TokenBatch.pack([[bos_id], [bos_id]], model.special_ids, model.device)
        # Only a Transformer's encoding is the same graph for all lengths. Other models loop over them or pad to them.
        is_transformer = (type(model.encoder), type(model.decoder)) == (TransformerEncoder, TransformerDecoder)
        self._encoder_graph = is_transformer and trace_function(
            lambda *_: [*iterate_tensors(model.encode_and_init_state(source))], _get_encoder_inputs(source)
        )
        # The clones remove aliasing between the example tensors, which need not hold at later steps.
        cross_attention_cache, state = map_tensors(Tensor.clone, model.encode_and_init_state(source))
        self._cache_array_count = len([*iterate_tensors(cross_attention_cache)])

        def decode_step(
            token_ids: Tensor, sentence_indices: Tensor, parent_indices: Tensor, kv_cache: KeyValueCache, *_: Tensor
        ) -> list[Tensor]:
            layout = StepLayout(sentence_indices, parent_indices, kv_cache)
            hidden_states, next_state = model.decode(
                token_ids, layout, cross_attention_cache, state, AttentionOutputs()
            )
            # `like` omits the self-attention state, which is initially None and is stored in `kv_cache`.
            return [hidden_states, *iterate_tensors(next_state, like=state)]

        step_inputs = torch.full((2,), bos_id), torch.arange(2), torch.arange(2), KeyValueCache(2, expected_steps=1)
        self.step_graph = trace_function(decode_step, [*step_inputs, *iterate_tensors((cross_attention_cache, state))])

    @property
    def has_traced_encoder(self) -> bool:
        return bool(self._encoder_graph)

    def encode_and_init_state(self, source: TokenBatch) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the flattened cross-attention cache and initial decoder state for `source`."""
        if self._encoder_graph:
            arrays = self._encoder_graph(*(tensor.numpy() for tensor in _get_encoder_inputs(source)))
        else:
            tensors = iterate_tensors(self.model.encode_and_init_state(source))
            arrays = [tensor.contiguous().numpy() for tensor in tensors]
        return arrays[: self._cache_array_count], arrays[self._cache_array_count :]


class TracedDecoder:
    """The incremental state of `traced_model` for `sources`."""

    def __init__(self, traced_model: TracedModel, sources: Sequence[Source]) -> None:
        source = TokenBatch.pack(sources, traced_model.model.special_ids, traced_model.model.device)
        self._step_graph = traced_model.step_graph
        self._cross_attention_cache, self._state = traced_model.encode_and_init_state(source)
        self._kv_cache = KeyValueCache(len(sources), expected_steps=source.layout.max_length * 5 // 4)

    def run_step(self, step: StepInput) -> tuple[np.ndarray, None]:
        """Return the (rows, dim) hidden states that predict the next tokens, and None for the attention."""
        state = [array.take(step.parent_indices, 0) for array in self._state]
        step_inputs = step.token_ids, step.sentence_indices, step.parent_indices, self._kv_cache
        hidden_states, *self._state = self._step_graph(*step_inputs, *self._cross_attention_cache, *state)
        return hidden_states, None


def _get_encoder_inputs(source: TokenBatch) -> list[Tensor]:
    return [source.ids, source.layout.sentence_indices, source.layout.positions, source.layout.gather_index_tensor]
