"""Attention primitives: scores, the weighted sum of values, and fused attention."""

from functools import partial

import torch
from torch import Tensor

from nmt.ops import kernels
from nmt.ops.batch_layout import BatchLayout
from nmt.ops.deferred_gradients import DeferredGradientFunction, get_or_create_loop_state, is_deferring_gradients
from nmt.ops.dropout import Dropout
from nmt.ops.sdpa import can_use_varlen, compute_padded_attention, compute_varlen_attention
from nmt.ops.static_layout import StaticLayout


def compute_dot_scores(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the (..., queries, keys) dot products of `queries` (..., queries, dim) and `keys` (..., keys, dim)."""
    if _can_use_single_query_kernel(queries, keys, keys.size(-1)):
        from nmt.ops.kernels import single_query_attention

        return single_query_attention.DotScoreFunction.apply(queries, *_get_shared_gradient_state(keys))
    return queries @ keys.mT


def compute_additive_scores(queries: Tensor, keys: Tensor, v: Tensor) -> Tensor:
    """Return v . tanh(query + key) for all pairs of `queries` and `keys`, with shapes as in `compute_dot_scores`."""
    if _can_use_single_query_kernel(queries, keys, keys.size(-1)) and v.shape == keys.shape[-1:]:
        from nmt.ops.kernels import single_query_attention

        return single_query_attention.AdditiveScoreFunction.apply(queries, v, *_get_shared_gradient_state(keys))
    return (queries.unsqueeze(-2) + keys.unsqueeze(-3)).tanh_() @ v


def compute_weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """Return the (..., queries, dim) sums of `values` (..., keys, dim), weighted by `weights` (..., queries, keys)."""
    if _can_use_single_query_kernel(weights, values, values.size(-2)):
        from nmt.ops.kernels import single_query_attention

        return single_query_attention.WeightedSumFunction.apply(weights, *_get_shared_gradient_state(values))
    return weights @ values


def _can_use_single_query_kernel(operand: Tensor, memory: Tensor, last_dim: int) -> bool:
    is_single_query = operand.shape == (*memory.shape[:-2], 1, last_dim)
    return (
        is_deferring_gradients()
        and is_single_query
        and memory.is_contiguous()
        and kernels.can_use_cpu_kernels(memory, memory.size(-1))
    )


def _get_shared_gradient_state(memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the autograd anchor of `memory`, the detached `memory`, and the buffer that accumulates its gradient.

    As sentences end, successive steps pass shorter prefixes of the same tensor, so its data pointer identifies it.
    """
    state_key = memory.data_ptr(), memory.shape[1:], memory.requires_grad
    autograd_anchor, _, gradient = get_or_create_loop_state(state_key, partial(_create_gradient_state, memory))
    assert len(memory) <= len(gradient)
    return autograd_anchor, memory.detach(), gradient[: len(memory)]


def _create_gradient_state(memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    gradient = torch.zeros_like(memory, dtype=torch.float32)
    # The state holds a reference to `memory`, so that its address is not reused during the loop.
    return DeferredGradientFunction.apply(lambda: (gradient,), memory), memory, gradient


def can_use_fused_attention(keys: Tensor, values: Tensor, head_count: int) -> bool:
    """Return whether `compute_fused_attention` has a fused kernel for `keys` and `values`, each (rows, heads * dim)."""
    return keys.is_cuda or kernels.can_use_cpu_kernels(keys, keys.size(1) // head_count, values.size(1) // head_count)


def compute_fused_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    layouts: tuple[BatchLayout, BatchLayout],
    head_count: int,
    scale: float,
    causal: bool,
    dropout: Dropout,
    bias: Tensor | None = None,
) -> Tensor:
    """Return dropout(softmax(scale Q K^T + bias)) V per sentence and head. Q, K and V are packed (rows, heads * dim).

    layouts: the layout of `queries`, and the layout of `keys` and `values`
    bias:    (heads, queries, keys), over the `max_length` of each layout
    """
    query_layout, key_layout = layouts
    # The kernel does not check bounds.
    if queries.size(1) != keys.size(1) or query_layout.batch_size != key_layout.batch_size:
        raise ValueError(
            f"queries and keys must have the same dim and batch size, but have dims {queries.size(1)} and "
            f"{keys.size(1)}, and batch sizes {query_layout.batch_size} and {key_layout.batch_size}."
        )
    if bias is not None and bias.shape != (bias_shape := (head_count, query_layout.max_length, key_layout.max_length)):
        raise ValueError(f"bias must have shape {bias_shape}, but has shape {tuple(bias.shape)}.")
    if isinstance(query_layout, StaticLayout) and isinstance(key_layout, StaticLayout):
        if can_use_varlen(keys, values, head_count) and not dropout.is_active and bias is None:
            return compute_varlen_attention(queries, keys, values, query_layout, key_layout, head_count, scale, causal)
    elif kernels.can_use_cpu_kernels(keys):
        from nmt.ops.kernels.attention import PackedAttentionFunction, get_weights_shape

        mask = (
            dropout.sample_cpu_mask(get_weights_shape(query_layout, key_layout, head_count), torch.float32)
            if dropout.is_active
            else None
        )
        unscaled_bias = None if bias is None else bias.float() / scale
        return PackedAttentionFunction.apply(
            queries, keys, values, unscaled_bias, layouts, head_count, scale, causal, mask
        )
    attention_mask = None if causal else key_layout.mask[:, None, None]
    if bias is not None:
        if attention_mask is None:
            attention_mask = (key_layout.step_positions <= query_layout.step_positions[:, None])[None, None]
        attention_mask = torch.where(attention_mask, bias.to(queries.dtype), -torch.inf)
    padded_output = compute_padded_attention(
        query_layout.split_heads(queries, head_count),
        key_layout.split_heads(keys, head_count),
        key_layout.split_heads(values, head_count),
        attn_mask=attention_mask,
        dropout_p=dropout.rate if dropout.is_active else 0.0,
        is_causal=causal and bias is None,
        scale=scale,
    )
    return query_layout.merge_heads(padded_output)
