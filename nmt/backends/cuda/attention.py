"""Decoder attention with the beam as the query axis, over a static key-value cache that is never reordered.

The hypotheses of a sentence share its keys and values. In self-attention each hypothesis writes to its own slot at the
current position, and a mask restricts each query to the slots of its ancestors.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmt.attention import Attention, RelativePositionBias
from nmt.ops import BatchLayout
from nmt.ops.sdpa import compute_padded_attention


class SharedKeyValues(NamedTuple):
    keys: Tensor  # (sentences, keys, kv_heads * dim)
    values: Tensor  # (sentences, keys, kv_heads * dim)
    bias: Tensor  # (sentences, 1 or beam, keys) 0 where a query may attend, and a very low value elsewhere


class KeyValueCache(NamedTuple):
    keys: Tensor  # (sentences, capacity, beam, kv_heads * dim)
    values: Tensor  # (sentences, capacity, beam, kv_heads * dim)


class BeamStepLayout(BatchLayout):
    """One token for each hypothesis, at a position that is known only on the device.

    position:      (1,)
    caches:        by the name of the attention module
    ancestor_bias: (sentences, beam, capacity, beam) 0 at the cache entries of each hypothesis, and -inf elsewhere
    """

    def __init__(self, position: Tensor, caches: Mapping[str, KeyValueCache], ancestor_bias: Tensor) -> None:
        super().__init__(np.ones(ancestor_bias.shape[:2].numel(), np.int64), position.device)
        self.step_positions, self.positions = position, position.expand(self.row_count)
        self.caches, self.ancestor_bias = caches, ancestor_bias


class BeamPositionBias(RelativePositionBias):
    """Replaces the class of a decoder's `RelativePositionBias`."""

    def forward(self, layout: BatchLayout) -> Tensor:
        """Return the (sentences, heads, beam, keys) sum of the position bias and `layout.ancestor_bias`."""
        assert isinstance(layout, BeamStepLayout)
        offsets = torch.arange(layout.ancestor_bias.size(2), device=layout.device) - layout.step_positions
        bias = self.table.T.index_select(1, self.compute_buckets(offsets))
        return (layout.ancestor_bias[:, None] + bias[:, None, :, None]).flatten(3)


class BeamAttention(Attention):
    """Replaces the class of a decoder's `Attention` that computes softmax(scale Q K') V."""

    def _build_key_values(
        self, keys: Tensor, values: Tensor, layout: BatchLayout, causal: bool, all_queries_at_once: bool
    ) -> SharedKeyValues:
        if not causal:  # the bias is finite, because an empty sentence has no key to attend to
            bias = (~layout.mask).to(keys.dtype) * (torch.finfo(keys.dtype).min / 2)
            return SharedKeyValues(layout.pad_rows(keys), layout.pad_rows(values), bias[:, None])
        assert isinstance(layout, BeamStepLayout)
        cache = layout.caches[self.name]
        for entries, rows in zip(cache, (keys, values), strict=True):
            entries.index_copy_(1, layout.step_positions, rows.reshape(len(entries), 1, *entries.shape[2:]))
        return SharedKeyValues(cache.keys.flatten(1, 2), cache.values.flatten(1, 2), layout.ancestor_bias.flatten(2))

    def _attend_fused(
        self, queries: Tensor, layout: BatchLayout, key_values: Any, position_bias: Tensor | None = None
    ) -> Tensor:
        keys, values, bias = key_values
        queries = self._apply_rotary(self.query(queries), layout, self.heads).unflatten(0, (len(keys), -1))
        output = compute_padded_attention(
            queries.unflatten(2, (self.heads, -1)).transpose(1, 2),
            keys.unflatten(2, (self.kv_heads, -1)).transpose(1, 2),
            values.unflatten(2, (self.kv_heads, -1)).transpose(1, 2),
            attn_mask=bias[:, None] if position_bias is None else position_bias,
            scale=self.score.scale,
            enable_gqa=self.kv_heads != self.heads,
        )
        return self.output(output.transpose(1, 2).reshape(layout.row_count, -1))
