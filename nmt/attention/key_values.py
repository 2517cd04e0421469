"""Projected keys and values, in packed and in padded form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmt.ops import MASK_VALUE, BatchLayout


class NestedLayout(BatchLayout):
    """A layout of tokens and characters. In `groups`, a token of word n has n, and a character has ~n (negative)."""

    def __init__(self, groups: Sequence[np.ndarray], device: torch.device, pad_to_multiple: bool = False) -> None:
        super().__init__([len(sentence_groups) for sentence_groups in groups], device, pad_to_multiple=pad_to_multiple)
        padded_groups = np.zeros((self.batch_size, self.max_length), np.int64)
        padded_groups[self.gather_indices >= 0] = np.concatenate(groups)
        self.groups = self.copy_to_device(padded_groups)


class PackedKeyValues(NamedTuple):
    """Keys and values with one row per token, for the fused attention op."""

    keys: Tensor  # (rows, kv_heads * dim), the output of `Score.prepare`
    values: Tensor  # (rows, kv_heads * dim)
    layout: BatchLayout
    causal: bool

    def to_padded(self, kv_heads: int) -> "PaddedKeyValues":
        """Return the same keys and values, padded and split into `kv_heads` heads."""
        layout = self.layout
        keys, values = (layout.split_heads(rows, kv_heads).contiguous() for rows in (self.keys, self.values))
        if self.causal:
            return PaddedKeyValues(keys, values, None, None)
        bias = torch.where(layout.mask, 0.0, MASK_VALUE)
        groups = layout.groups[:, None, None] if isinstance(layout, NestedLayout) else None
        return PaddedKeyValues(keys, values, bias[:, None, None], layout.lengths.view(-1, 1, 1, 1) - 1, groups)


class PaddedKeyValues(NamedTuple):
    """Keys and values, padded to the longest sentence and split into heads."""

    keys: Tensor  # (sentences, kv_heads, keys, dim), the output of `Score.prepare`
    values: Tensor  # (sentences, kv_heads, keys, dim)
    bias: Tensor | None  # (sentences, 1, 1, keys): MASK_VALUE at padding. None if causal, which masks padding too
    last_positions: Tensor | None  # (sentences, 1, 1, 1): the last position before the padding
    groups: Tensor | None = None  # (sentences, 1, 1, keys), as in `NestedLayout`

    def append_steps(self, new_steps: "PaddedKeyValues") -> "PaddedKeyValues":
        """Return this causal key-value cache, extended by the keys and values of `new_steps`."""
        keys, values = (
            torch.cat([self.keys, new_steps.keys], dim=2),
            torch.cat([self.values, new_steps.values], dim=2),
        )
        return PaddedKeyValues(keys, values, None, None)

    def fold_queries(self, queries: Tensor) -> Tensor:
        """Concatenate the `queries` that share keys: the hypotheses of a sentence, and the heads of a key-value head.

        (..., batch, heads, queries, n) -> (..., sentences, kv_heads, folded queries, n)
        """
        sentence_count, kv_heads = self.keys.shape[:2]
        if queries.shape[-4:-2] == (sentence_count, kv_heads):
            return queries
        grouped = queries.unflatten(-3, (kv_heads, -1)).flatten(-3, -2)
        return grouped.unflatten(-4, (sentence_count, -1)).transpose(-4, -3).flatten(-3, -2)

    def unfold_queries(self, folded: Tensor, batch_size: int, heads: int) -> Tensor:
        """Invert `fold_queries`: return `folded` as (..., batch_size, heads, queries, n)."""
        sentence_count, kv_heads = self.keys.shape[:2]
        if (batch_size, heads) == (sentence_count, kv_heads):
            return folded
        grouped = folded.unflatten(-2, (batch_size // sentence_count, -1)).transpose(-4, -3).flatten(-5, -4)
        return grouped.unflatten(-2, (heads // kv_heads, -1)).flatten(-4, -3)

    def gather_window(self, centers: Tensor, half_width: int) -> tuple["PaddedKeyValues", Tensor]:
        """Return the keys and values in the span that covers all windows of each sentence, and their positions.

        centers: (batch, heads, queries, 1); each window extends `half_width` positions to either side
        The positions are (sentences, 1, 1, span), or (keys,) if all keys are returned.
        """
        sentence_count, kv_heads, key_count = self.keys.shape[:3]
        all_positions = torch.arange(key_count, device=centers.device)
        # For a short sentence the copy costs more than it saves. On a GPU, so does the synchronization to read `span`.
        if key_count <= 2 * (2 * half_width + 1) or not centers.is_cpu:
            return self, all_positions
        min_centers, max_centers = centers.detach().reshape(sentence_count, -1).aminmax(dim=1)
        first_positions, last_positions = (
            (min_centers - half_width).ceil().long(),
            (max_centers + half_width).floor().long(),
        )
        span = min(int((last_positions - first_positions).max()) + 1, key_count)
        positions = (first_positions.clamp(0, key_count - span)[:, None] + all_positions[:span]).view(
            sentence_count, 1, 1, span
        )
        row_offsets = (
            torch.arange(sentence_count * kv_heads, device=centers.device).view(sentence_count, kv_heads, 1) * key_count
        )
        row_indices = (row_offsets + positions[:, 0]).flatten()
        keys, values = (
            tensor.flatten(0, 2).index_select(0, row_indices).view(sentence_count, kv_heads, span, -1)
            for tensor in (self.keys, self.values)
        )
        return PaddedKeyValues(
            keys, values, None if self.bias is None else self.bias.gather(-1, positions), self.last_positions
        ), positions
