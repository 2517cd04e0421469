"""A model's incremental decoding as two functions on tensors of fixed shape."""

import copy
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from nmt.attention import Attention, AttentionOutputs, RelativePositionBias
from nmt.attention.windows import AttentionOverAttention
from nmt.backends.cuda.attention import BeamAttention, BeamPositionBias, BeamStepLayout, KeyValueCache, SharedKeyValues
from nmt.backends.cuda.beam import TOKEN_BLOCK_SIZE, select_slots
from nmt.models import CrossAttentionCache, DecoderState, Seq2Seq
from nmt.models.lstmn import LSTMN
from nmt.models.static_batch import StaticBatch, supports_static_batches
from nmt.models.transformer import SelfAttention
from nmt.ops.pytree import map_tensors


class StaticDecoderState(NamedTuple):
    """Every tensor has the sentences on its first axis."""

    context: CrossAttentionCache
    layer_states: Any  # the decoder's own pytree, as (sentences, beam, ...)
    caches: tuple[KeyValueCache, ...]  # one for each self-attention
    ancestor_bias: Tensor  # as in `BeamStepLayout`

    def reorder_slots(self, parents: Tensor) -> "StaticDecoderState":
        """Return the state in which each slot continues the slot `parents[sentence, slot]`."""
        per_slot = self.layer_states, self.ancestor_bias
        layer_states, ancestor_bias = map_tensors(lambda tensor: select_slots(tensor, parents), per_slot)
        return self._replace(layer_states=layer_states, ancestor_bias=ancestor_bias)

    def extend_capacity(self, position_count: int) -> "StaticDecoderState":
        """Return the state with storage for `position_count` more tokens."""
        caches = map_tensors(lambda entries: pad(entries, (0, 0, 0, 0, 0, position_count)), self.caches)
        ancestor_bias = pad(self.ancestor_bias, (0, 0, 0, position_count), value=-torch.inf)
        return self._replace(caches=caches, ancestor_bias=ancestor_bias)


def supports_static_decoding(model: Seq2Seq) -> bool:
    """Return whether the decoder's state has a fixed size, apart from self-attention that `BeamAttention` covers."""
    modules = list(model.decoder.modules())
    return (
        supports_static_batches(model)
        and not any(isinstance(module, LSTMN | AttentionOverAttention) for module in modules)
        and all(module.attention.is_dot_product for module in modules if isinstance(module, SelfAttention))
    )


class StaticDecoder:
    """Runs a copy of `model` in `dtype`, with `BeamAttention` in its decoder. It never generates `suppressed_ids`."""

    def __init__(self, model: Seq2Seq, dtype: torch.dtype, suppressed_ids: Sequence[int]) -> None:
        converted_parameters = {
            id(parameter): torch.nn.Parameter(parameter.detach().to(dtype), requires_grad=False)
            for parameter in model.parameters()
        }
        self.model, self.dtype = copy.deepcopy(model, converted_parameters), dtype
        self.score_dtype = torch.promote_types(dtype, torch.float32)
        modules = list(self.model.decoder.modules())
        self._self_attentions: list[Any] = [module.attention for module in modules if isinstance(module, SelfAttention)]
        for module in modules:
            if isinstance(module, Attention) and module.is_dot_product:
                module.__class__ = BeamAttention
            elif isinstance(module, RelativePositionBias):
                module.__class__ = BeamPositionBias
        padding = -len(model.output_bias) % TOKEN_BLOCK_SIZE
        self._output_weight = pad(self.model.embeddings[-1], (0, 0, 0, padding))
        self._output_bias = pad(self.model.output_bias.to(dtype), (0, padding), value=-torch.inf)
        self._suppressed_ids = torch.tensor(suppressed_ids, dtype=torch.long, device=model.device)

    def encode_source(self, source: StaticBatch, beam: int, capacity: int) -> StaticDecoderState:
        """Run the encoder, and return the state before the first token, with storage for `capacity` tokens."""
        context, state = self.model.encode_and_init_state(source.to_token_batch())
        sentence_count, allocate = len(source.lengths), self._output_bias.new_zeros
        caches = tuple(
            KeyValueCache(*(allocate(sentence_count, capacity, beam, attention.key.out_features) for _ in range(2)))
            for attention in self._self_attentions
        )
        return StaticDecoderState(
            context,
            map_tensors(lambda tensor: tensor[:, None].repeat_interleave(beam, dim=1), state.layers),
            caches,
            self._output_bias.new_full((sentence_count, beam, capacity, beam), -torch.inf),
        )

    def decode_step(
        self, state: StaticDecoderState, token_ids: Tensor, position: Tensor
    ) -> tuple[Tensor, StaticDecoderState]:
        """Read the (sentences, beam) `token_ids` at the (1,) `position`, and write to the caches of `state`.

        Returns the (sentences, beam, padded vocabulary) log-probabilities of the next token, and the new state.
        """
        self_bias = _build_diagonal_bias(token_ids.size(1), self.dtype, position.device)
        state.ancestor_bias.index_copy_(2, position, self_bias[:, None].expand(len(token_ids), -1, -1, -1))
        caches = dict(zip((attention.name for attention in self._self_attentions), state.caches, strict=True))
        hidden_states, next_state = self.model.decode(
            token_ids.flatten(),
            BeamStepLayout(position, caches, state.ancestor_bias),
            state.context,
            DecoderState(0, map_tensors(lambda tensor: tensor.flatten(0, 1), state.layer_states)),
            AttentionOutputs(),
        )
        layer_states = map_tensors(
            lambda tensor: tensor.unflatten(0, token_ids.shape), _remove_caches(next_state.layers)
        )
        logits = linear(hidden_states, self._output_weight, self._output_bias)
        log_probs = logits.log_softmax(dim=1, dtype=self.score_dtype).index_fill_(1, self._suppressed_ids, -torch.inf)
        return log_probs.unflatten(0, token_ids.shape), state._replace(layer_states=layer_states)


@cache
def _build_diagonal_bias(beam: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return (beam, beam) with 0 on the diagonal and -inf elsewhere: each slot attends to its own new token."""
    return torch.eye(beam, dtype=dtype, device=device).log()


def _remove_caches(pytree: Any) -> Any:
    """Replace each `SharedKeyValues` with None, its value before the first step: the caches are kept separately."""
    if isinstance(pytree, SharedKeyValues):
        return None
    return getattr(pytree, "_make", tuple)(map(_remove_caches, pytree)) if isinstance(pytree, tuple) else pytree
