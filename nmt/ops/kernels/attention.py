"""Scaled dot-product attention on packed rows, computed per sentence and head in cache-resident buffers."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import pad

from nmt.ops.batch_layout import BatchLayout, round_up
from nmt.ops.kernels import LANES
from nmt.ops.kernels.gemm_microkernel import REGISTER_BITS
from nmt.ops.kernels.jit import (
    Array,
    allocate_aligned,
    get_thread_count,
    get_thread_range,
    jit_allocating,
    jit_inline,
    jit_parallel,
    jit_subroutine,
)
from nmt.ops.kernels.simd import (
    accumulate_vector,
    broadcast_scalar,
    load_scalar,
    load_vector,
    prefetch,
    reduce_sum,
    store_vector,
    transpose_tile,
)
from nmt.ops.kernels.softmax import exponentiate_row

_ACCUMULATOR_COUNT = 8 if REGISTER_BITS == 512 else 4  # Vectors that fit in the registers with the operands.


class PackedAttentionFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        bias: Tensor | None,
        layouts: tuple[BatchLayout, BatchLayout],
        head_count: int,
        scale: float,
        causal: bool,
        dropout_mask: Tensor | None,
    ) -> Tensor:
        """Return softmax(scale (Q K^T + bias)) V.

        bias:         (heads, queries, keys) in fp32, over the `max_length` of each layout
        dropout_mask: has the shape that `get_weights_shape` returns
        """
        inputs = [x.contiguous() for x in (queries, keys, values)]
        query_layout, key_layout = layouts
        weights = torch.empty(get_weights_shape(query_layout, key_layout, head_count))
        buffer_length = round_up(max(query_layout.max_length, key_layout.max_length), LANES)
        ctx.settings = (
            query_layout.cumulative_lengths,
            key_layout.cumulative_lengths,
            buffer_length,
            head_count,
            scale,
            weights[:0] if dropout_mask is None else dropout_mask,
        )
        ctx.layouts = query_layout, key_layout, key_layout
        context = _allocate_packed_rows(query_layout, values)
        bias_rows = weights[:0] if bias is None else pad(bias, (0, -bias.size(2) % LANES)).flatten(0, 1).contiguous()
        ctx.bias_rows_shape = bias_rows.shape
        _run_forward_kernel(*inputs, *ctx.settings, bias_rows, causal, weights, context)
        ctx.save_for_backward(*inputs, weights)
        return context

    @staticmethod
    def backward(ctx: Any, d_context: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, weights = ctx.saved_tensors
        gradients = list(map(_allocate_packed_rows, ctx.layouts, inputs))
        needs_bias_gradient, (query_layout, key_layout, _) = ctx.needs_input_grad[3], ctx.layouts
        d_bias_sums = torch.zeros(get_thread_count() if needs_bias_gradient else 0, *ctx.bias_rows_shape)
        _run_backward_kernel(
            *inputs, *ctx.settings, weights, d_context.contiguous(), *gradients, d_bias_sums.flatten(0, 1)
        )
        d_bias = None
        if needs_bias_gradient:
            d_bias = d_bias_sums.sum(dim=0)[:, : key_layout.max_length].unflatten(0, (-1, query_layout.max_length))
        return *gradients, d_bias, None, None, None, None, None


def get_weights_shape(query_layout: BatchLayout, key_layout: BatchLayout, head_count: int) -> tuple[int, int]:
    return query_layout.token_count * head_count, round_up(key_layout.max_length, LANES)


def _allocate_packed_rows(layout: BatchLayout, template: Tensor) -> Tensor:
    """Return a (rows, dim) tensor for `layout`, with the dtype and dim of `template`. Only padding rows are zeroed."""
    rows = template.new_empty(layout.row_count, template.size(1))
    rows[layout.token_count :] = 0
    return rows


@jit_inline
def _read_head(packed: Array, rows: range, head: int, buffer: Array) -> None:
    dim = buffer.shape[1]
    for row in rows:
        for i in range(0, dim, LANES):
            store_vector(buffer, row - rows.start, i, load_vector(packed, row, head * dim + i))
            prefetch(packed, row + len(rows), head * dim + i)  # for the next sentence


@jit_inline
def _write_head(buffer: Array, packed: Array, rows: range, head: int) -> None:
    dim = buffer.shape[1]
    for row in rows:
        for i in range(0, dim, LANES):
            store_vector(packed, row, head * dim + i, load_vector(buffer, row - rows.start, i))
            prefetch(packed, row + len(rows), head * dim + i)


@jit_subroutine
def _transpose_buffer(buffer: Array, row_count: int, out: Array) -> None:
    for row in range(0, row_count, LANES):
        for i in range(0, buffer.shape[1], LANES):
            transpose_tile(buffer, row, i, out)


@jit_subroutine
def _multiply_matrices(a: Array, b: Array, out: Array, row_count: int, inner_dim: int, column_count: int) -> None:
    """Store `a @ b` in `out`, in register tiles. Values written beyond `row_count` and `column_count` are unused."""
    for column in range(0, column_count, LANES):
        for r in range(0, row_count, _ACCUMULATOR_COUNT):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = broadcast_scalar(0)
            for k in range(inner_dim):
                x = load_vector(b, k, column)
                s0, s1 = s0 + load_scalar(a, r, k) * x, s1 + load_scalar(a, r + 1, k) * x
                s2, s3 = s2 + load_scalar(a, r + 2, k) * x, s3 + load_scalar(a, r + 3, k) * x
                if _ACCUMULATOR_COUNT > 4:
                    s4, s5 = s4 + load_scalar(a, r + 4, k) * x, s5 + load_scalar(a, r + 5, k) * x
                    s6, s7 = s6 + load_scalar(a, r + 6, k) * x, s7 + load_scalar(a, r + 7, k) * x
            for offset, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)[:_ACCUMULATOR_COUNT]):
                store_vector(out, r + offset, column, sums)


@jit_allocating
def _allocate_zeros(row_count: int, column_count: int) -> Array:
    zeros = allocate_aligned(row_count, column_count)
    zeros[:] = 0
    return zeros


@jit_parallel
def _run_forward_kernel(
    thread_count: int,
    queries: Array,
    keys: Array,
    values: Array,
    query_offsets: Array,
    key_offsets: Array,
    buffer_length: int,
    head_count: int,
    scale: float,
    dropout_mask: Array,
    bias: Array,
    causal: bool,
    weights: Array,
    context: Array,
) -> None:
    """Compute `weights` and `context`. `bias` is (heads * queries, keys), or empty."""
    key_dim, value_dim = keys.shape[1] // head_count, values.shape[1] // head_count
    for thread_index in prange(thread_count):
        qk, k_transposed, p = (
            _allocate_zeros(buffer_length, key_dim),
            _allocate_zeros(key_dim, buffer_length),
            _allocate_zeros(buffer_length, buffer_length),
        )
        v, weighted_sum = _allocate_zeros(buffer_length, value_dim), _allocate_zeros(buffer_length, value_dim)
        for task in get_thread_range(thread_index, thread_count, (len(query_offsets) - 1) * head_count):
            sentence, head = divmod(task, head_count)
            query_rows = range(query_offsets[sentence], query_offsets[sentence + 1])
            key_rows = range(key_offsets[sentence], key_offsets[sentence + 1])
            query_count, key_count = len(query_rows), len(key_rows)
            _read_head(keys, key_rows, head, qk)
            _transpose_buffer(qk, key_count, k_transposed)
            _read_head(queries, query_rows, head, qk)
            _multiply_matrices(qk, k_transposed, p, query_count, key_dim, key_count)
            for query_index in range(query_count):
                row, visible_key_count = (
                    query_rows.start * head_count + head * query_count + query_index,
                    query_index + 1 if causal else key_count,
                )
                for j in range(0, visible_key_count if len(bias) else 0, LANES):
                    bias_row = head * (len(bias) // head_count) + query_index
                    accumulate_vector(p, query_index, j, load_vector(bias, bias_row, j))
                inverse_sum = 1 / exponentiate_row(p, query_index, visible_key_count, scale, p, query_index)[1]
                for j in range(0, key_count, LANES):
                    weight = (
                        load_vector(p, query_index, j) * inverse_sum if j < visible_key_count else broadcast_scalar(0)
                    )
                    store_vector(weights, row, j, weight)
                    store_vector(
                        p, query_index, j, weight * load_vector(dropout_mask, row, j) if len(dropout_mask) else weight
                    )
            _read_head(values, key_rows, head, v)
            _multiply_matrices(p, v, weighted_sum, query_count, key_count, value_dim)
            _write_head(weighted_sum, context, query_rows, head)


@jit_parallel
def _run_backward_kernel(
    thread_count: int,
    queries: Array,
    keys: Array,
    values: Array,
    query_offsets: Array,
    key_offsets: Array,
    buffer_length: int,
    head_count: int,
    scale: float,
    dropout_mask: Array,
    weights: Array,
    d_context: Array,
    d_queries: Array,
    d_keys: Array,
    d_values: Array,
    d_bias: Array,
) -> None:
    """Compute the gradients of context C = P V, where P = softmax(scale S) and S = Q K^T + bias.

    dV = P^T dC, dP = dC V^T, dS = scale P (dP - sum(P dP)), dQ = dS K, dK = dS^T Q
    `d_bias` is (threads * heads * queries, keys) and accumulates dS, or is empty.
    """
    key_dim, value_dim = keys.shape[1] // head_count, values.shape[1] // head_count
    for thread_index in prange(thread_count):
        qk, d_qk, v_transposed = (
            _allocate_zeros(buffer_length, key_dim),
            _allocate_zeros(buffer_length, key_dim),
            _allocate_zeros(value_dim, buffer_length),
        )
        v, d_c, p, d_p = (
            _allocate_zeros(buffer_length, value_dim),
            _allocate_zeros(buffer_length, value_dim),
            _allocate_zeros(buffer_length, buffer_length),
            _allocate_zeros(buffer_length, buffer_length),
        )
        for task in get_thread_range(thread_index, thread_count, (len(query_offsets) - 1) * head_count):
            sentence, head = divmod(task, head_count)
            query_rows = range(query_offsets[sentence], query_offsets[sentence + 1])
            key_rows = range(key_offsets[sentence], key_offsets[sentence + 1])
            query_count, key_count = len(query_rows), len(key_rows)
            _read_head(values, key_rows, head, v)
            _transpose_buffer(v, key_count, v_transposed)
            _read_head(d_context, query_rows, head, d_c)
            _multiply_matrices(d_c, v_transposed, d_p, query_count, value_dim, key_count)
            for query_index in range(query_count):
                row, sums = query_rows.start * head_count + head * query_count + query_index, broadcast_scalar(0)
                for j in range(0, key_count, LANES):
                    dropped_weights = (
                        load_vector(weights, row, j) * load_vector(dropout_mask, row, j)
                        if len(dropout_mask)
                        else load_vector(weights, row, j)
                    )
                    weighted = dropped_weights * load_vector(d_p, query_index, j)
                    store_vector(p, query_index, j, dropped_weights)
                    store_vector(d_p, query_index, j, weighted)
                    sums += weighted
                sums = reduce_sum(sums)
                for j in range(0, key_count, LANES):
                    store_vector(
                        d_p,
                        query_index,
                        j,
                        (load_vector(d_p, query_index, j) - load_vector(weights, row, j) * sums) * scale,
                    )
                for j in range(0, key_count if len(d_bias) else 0, LANES):
                    head_index = np.int64(thread_index) * head_count + head
                    bias_row = head_index * (len(d_bias) // (thread_count * head_count)) + query_index
                    accumulate_vector(d_bias, bias_row, j, load_vector(d_p, query_index, j))
            _multiply_matrices(p.T, d_c, v, key_count, query_count, value_dim)
            _write_head(v, d_values, key_rows, head)
            _read_head(keys, key_rows, head, qk)
            _multiply_matrices(d_p, qk, d_qk, query_count, key_count, key_dim)
            _write_head(d_qk, d_queries, query_rows, head)
            _read_head(queries, query_rows, head, qk)
            _multiply_matrices(d_p.T, qk, d_qk, key_count, query_count, key_dim)
            _write_head(d_qk, d_keys, key_rows, head)
