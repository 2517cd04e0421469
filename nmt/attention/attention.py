"""The attention module, which applies a score function and a window over several heads and hops."""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from nmt.attention.config import AttentionConfig
from nmt.attention.key_values import PackedKeyValues, PaddedKeyValues
from nmt.attention.outputs import AttentionOutputs
from nmt.attention.scores import SCORES, DotProductScore, Score
from nmt.attention.windows import WINDOWS, HardAttentionWindow, Window, WindowContext
from nmt.ops import MASK_VALUE, BatchLayout, Dropout, Linear
from nmt.ops.attention import can_use_fused_attention, compute_fused_attention
from nmt.ops.cells import GRU
from nmt.ops.pytree import map_tensors
from nmt.ops.rotary import apply_rotary_embedding

History = tuple[Tensor | None, ...] | None  # the window state of each hop; None before the first step


class _HopOutput(NamedTuple):
    scores: Tensor  # (batch, heads, queries, keys)
    weights: Tensor  # (batch, heads, queries, keys)
    positions: Tensor  # of the keys that were scored
    history: Tensor | None  # the window state for the next step


class Attention(nn.Module):
    """Multi-head, multi-hop attention. Call `prepare_key_values` once per sequence, then `forward` with any queries.

        weights = window(score(query, keys))
        context = sum over s of weights[s] values[s]

    name:       the key of its weights in `AttentionOutputs.weights`
    query_dim:  the dimension of the queries
    memory_dim: the dimension of the keys and values, before projection
    projected:  apply a linear layer to queries, keys, values and output (Vaswani et al., 2017); implied by
                `config.needs_projections`. Otherwise they are used unchanged (Bahdanau et al., 2015)
    rotary:     apply rotary position embeddings to queries and keys (Su et al., 2021)
    """

    def __init__(
        self,
        config: AttentionConfig,
        name: str,
        query_dim: int,
        memory_dim: int,
        projected: bool = False,
        rotary: bool = False,
    ) -> None:
        super().__init__()
        self.name, self.rotary = name, rotary
        self.heads, self.kv_heads, self.hops = config.heads, config.kv_heads or config.heads, config.hops
        self.query: nn.Module = nn.Identity()
        self.key: nn.Module = nn.Identity()
        self.value: nn.Module = nn.Identity()
        self.output: nn.Module = nn.Identity()
        self.context_dim = key_dim = memory_dim
        self.head_dim = config.head_dim or query_dim // self.heads
        if projected or config.needs_projections:
            self.context_dim, key_dim = query_dim, self.head_dim
            self.query = Linear(query_dim, self.heads * self.head_dim, bias=config.bias)
            self.key = Linear(memory_dim, self.kv_heads * key_dim, bias=config.bias)
            self.value = Linear(memory_dim, self.kv_heads * key_dim, bias=config.bias)
            self.output = Linear(self.heads * self.head_dim, query_dim, bias=config.bias)
        self.score = SCORES.build_component(config.score, self.head_dim, key_dim)
        self.window = WINDOWS.build_component(config.window, self.head_dim)
        self.dropout = Dropout(config.dropout)
        self.gate = GRU(self.context_dim, query_dim) if config.hop_update == "gated" else None

    def prepare_key_values(
        self, keys: Tensor, values: Tensor, layout: BatchLayout, causal: bool = False, all_queries_at_once: bool = False
    ) -> Any:
        """Project `keys` and `values`, and return them in the form that `forward` takes as `key_values`.

        keys, values:        (rows, memory_dim), packed by `layout`
        causal:              mask the keys after each query's position
        all_queries_at_once: in training, all queries of a sentence come in one call, so the fused op can be used
        """
        keys = self._apply_rotary(self.key(keys), layout, self.kv_heads)
        keys = self.score.prepare(keys.unflatten(1, (self.kv_heads, -1)), layout.positions)
        return self._build_key_values(keys.flatten(1), self.value(values), layout, causal, all_queries_at_once)

    def _build_key_values(
        self, keys: Tensor, values: Tensor, layout: BatchLayout, causal: bool, all_queries_at_once: bool
    ) -> Any:
        """Return packed keys and values if the fused op supports them, and otherwise padded ones."""
        packed = PackedKeyValues(keys, values, layout, causal)
        can_fuse = all_queries_at_once and (self.training or layout.is_static) and self.is_dot_product
        if can_fuse and can_use_fused_attention(packed.keys, packed.values, self.kv_heads):
            return packed
        return packed.to_padded(self.kv_heads)

    @property
    def is_dot_product(self) -> bool:
        """Whether the score and the window compute softmax(scale Q K') V, for which fused kernels exist."""
        score_class = type(self.score)
        implementation = score_class.forward, score_class.mix, type(self.window)
        return implementation == (DotProductScore.forward, Score.mix, Window) and isinstance(self.score.scale, float)

    def forward(
        self,
        queries: Tensor,
        layout: BatchLayout,
        key_values: PaddedKeyValues | PackedKeyValues,
        attention_outputs: AttentionOutputs,
        history: History = None,
        position_bias: Tensor | None = None,
    ) -> tuple[Tensor, History]:
        """Attend from (rows, query_dim) `queries`, packed by `layout`, to `key_values`.

        Each hop adds its context to the query, and the output is the sum of the contexts (Sukhbaatar et al., 2015).
        With a gate, query = GRU(context, query), and the output is the last query (Kumar et al., 2016).
        `position_bias` is (heads, queries, keys), and is added to the scores of every sentence.

        Returns the (rows, context_dim) output and the `history` for the next step. Weights and the statistics of hard
        attention are stored in `attention_outputs`.
        """
        if isinstance(key_values, PackedKeyValues) and attention_outputs.need_weights:
            key_values = key_values.to_padded(self.kv_heads)
        hop_outputs: list[_HopOutput] = []
        context: Tensor | None = None
        for remaining_hop_count in reversed(range(self.hops)):
            if isinstance(key_values, PaddedKeyValues):
                hop_context, hop = self._attend_padded(
                    queries, layout, key_values, history[len(hop_outputs)] if history else None, position_bias
                )
                hop_outputs.append(hop)
            else:
                hop_context = self._attend_fused(queries, layout, key_values, position_bias)
            if self.gate:
                context = queries = self.gate(self.gate.project(hop_context), (queries,))[0]
            else:
                context = hop_context if context is None else context + hop_context
                queries = queries + hop_context if remaining_hop_count else queries
        assert context is not None
        if not isinstance(key_values, PaddedKeyValues):
            return context, None
        self._store_outputs(hop_outputs, layout, key_values, attention_outputs)
        return context, tuple(hop.history for hop in hop_outputs)

    def _apply_rotary(self, rows: Tensor, layout: BatchLayout, heads: int) -> Tensor:
        return apply_rotary_embedding(rows, layout, heads) if self.rotary else rows

    def _attend_fused(
        self, queries: Tensor, layout: BatchLayout, key_values: PackedKeyValues, position_bias: Tensor | None = None
    ) -> Tensor:
        """Return the (rows, context_dim) context of one hop, from the fused op, which returns no weights."""
        keys, values = (_repeat_kv_heads(rows, self.kv_heads, self.heads) for rows in key_values[:2])
        layouts, scale = (layout, key_values.layout), cast(DotProductScore, self.score).scale
        queries = self._apply_rotary(self.query(queries), layout, self.heads)
        weighted_sum = compute_fused_attention(
            queries, keys, values, layouts, self.heads, scale, key_values.causal, self.dropout, position_bias
        )
        return self.output(weighted_sum)

    def _attend_padded(
        self,
        queries: Tensor,
        layout: BatchLayout,
        key_values: PaddedKeyValues,
        history: Tensor | None,
        position_bias: Tensor | None,
    ) -> tuple[Tensor, _HopOutput]:
        """Return the (rows, context_dim) context of one hop, and its scores, weights and window history."""
        batch_size, heads, half_width = layout.batch_size, self.heads, self.window.half_width
        queries = layout.split_heads(self._apply_rotary(self.query(queries), layout, heads), heads)
        # Positions and the softmax need more precision than bf16 has. On short rows, fp32 is also faster.
        score_dtype = torch.promote_types(queries.dtype, torch.float32)

        # Select the keys to score, and compute their offsets from the window center.
        steps = layout.step_positions[:, None]
        if half_width is None:
            offsets = positions = torch.arange(key_values.keys.size(2), device=layout.device)
        else:
            last_positions = key_values.last_positions
            last_positions = steps if last_positions is None else _repeat_per_hypothesis(last_positions, batch_size)
            centers = self.window.centre(queries, steps.to(score_dtype), last_positions.to(score_dtype))
            if type(self.window).weigh is Window.weigh:
                key_values, positions = key_values.gather_window(centers.expand(*queries.shape[:3], 1), half_width)
            else:  # a per-key history needs each key at the same index in every step
                positions = torch.arange(key_values.keys.size(2), device=layout.device)
            positions = _repeat_per_hypothesis(positions, batch_size)
            offsets = positions - centers

        # Score the keys, then mask future positions or padding, and positions outside the window.
        scores = self.score(key_values.fold_queries(queries), key_values.keys)
        scores = key_values.unfold_queries(scores, batch_size, heads).to(score_dtype)
        if position_bias is not None:
            is_gathered = positions.dim() > 1
            scores = scores + (position_bias[None].take_along_dim(positions, -1) if is_gathered else position_bias)
        if key_values.bias is None:
            scores = scores + torch.where(positions > steps, MASK_VALUE, 0.0)
        else:
            scores = scores + _repeat_per_hypothesis(key_values.bias, batch_size)
        if half_width is not None:
            scores = scores + torch.where(offsets.abs() > half_width, MASK_VALUE, 0.0)

        # Normalize the scores to weights, and sum the values.
        groups = None if key_values.groups is None else _repeat_per_hypothesis(key_values.groups, batch_size)
        window_context = WindowContext(offsets, steps, groups, _swap_history_axes(history, scores))
        weights, history = self.window.weigh(scores, window_context)
        folded_weights = key_values.fold_queries(self.dropout(weights.to(queries.dtype)))
        weighted_sum = key_values.unfold_queries(self.score.mix(folded_weights, key_values.values), batch_size, heads)
        context = self.output(layout.merge_heads(weighted_sum))
        return context, _HopOutput(scores, weights, positions, _swap_history_axes(history, scores))

    def _store_outputs(
        self,
        hop_outputs: list[_HopOutput],
        layout: BatchLayout,
        key_values: PaddedKeyValues,
        attention_outputs: AttentionOutputs,
    ) -> None:
        if self.training and isinstance(self.window, HardAttentionWindow):
            statistics = torch.stack(
                [self.window.compute_sample_statistics(hop.scores, hop.weights) for hop in hop_outputs]
            )
            attention_outputs.hard_attention_samples[self.window] = layout.pack_rows(statistics.sum(dim=(0, 2))), layout
        if attention_outputs.need_weights:
            hop_weights = [_scatter_to_all_keys(hop, key_values.keys.size(2)) for hop in hop_outputs]
            attention_outputs.weights[self.name] = layout.pack_rows(torch.stack(hop_weights).permute(1, 3, 0, 2, 4))


def _repeat_kv_heads(rows: Tensor, kv_heads: int, heads: int) -> Tensor:
    """Repeat each key-value head for its query heads: (rows, kv_heads * dim) -> (rows, heads * dim)."""
    if kv_heads == heads:
        return rows
    return rows.unflatten(1, (kv_heads, 1, -1)).expand(-1, -1, heads // kv_heads, -1).flatten(1)


def _swap_history_axes(history: Tensor | None, scores: Tensor) -> Tensor | None:
    """Swap the first axes of `history` for per-feature `scores` (features, batch, ...): states are batch-first."""
    if scores.dim() == 4:
        return history
    return map_tensors(lambda tensor: tensor.transpose(0, 1) if tensor.dim() == scores.dim() else tensor, history)


def _repeat_per_hypothesis(tensor: Tensor, batch_size: int) -> Tensor:
    """Expand (sentences, ...) `tensor` to (batch_size, ...). A 1-D tensor broadcasts, and is returned unchanged."""
    if tensor.dim() == 1 or len(tensor) == batch_size:
        return tensor
    return tensor.repeat_interleave(batch_size // len(tensor), dim=0)


def _scatter_to_all_keys(hop: _HopOutput, key_count: int) -> Tensor:
    """Return the weights of `hop` as (batch, heads, queries, key_count). Per-feature weights are averaged."""
    weights = hop.weights if hop.weights.dim() == 4 else hop.weights.mean(dim=0)
    if weights.size(-1) == key_count:
        return weights
    return weights.new_zeros(*weights.shape[:3], key_count).scatter(-1, hop.positions.expand_as(weights), weights)
