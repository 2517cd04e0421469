"""Attention kernels for one query per sentence and head, as in a recurrent decoder step.

Queries are (..., 1, dim), keys and values ("memory") are (..., keys, dim), and scores and weights are (..., 1, keys).
The backward pass accumulates the memory's gradient in place into `gradient`, an fp32 buffer owned by the caller.
"""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from nmt.ops.kernels import LANES
from nmt.ops.kernels.jit import Array, get_thread_count, get_thread_range, jit_parallel
from nmt.ops.kernels.simd import (
    accumulate_vector,
    broadcast_scalar,
    get_first_lane,
    load_vector,
    reduce_sum,
    store_vector,
    tanh,
)


class DotScoreFunction(torch.autograd.Function):
    """Computes the dot product of `query` with each of `keys`."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, _: Tensor, keys: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(query, keys)
        ctx.gradient = gradient
        return _compute_dot_scores(keys, query)

    @staticmethod
    def backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        query, keys = ctx.saved_tensors
        _accumulate_outer_product(_flatten_rows(d_scores.float()), _flatten_rows(query), _flatten_rows(ctx.gradient))
        return _compute_weighted_sum(keys, d_scores), None, None, None


class WeightedSumFunction(torch.autograd.Function):
    """Computes the sum of `values` weighted by `weights`."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, _: Tensor, values: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(weights, values)
        ctx.gradient = gradient
        return _compute_weighted_sum(values, weights)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        weights, values = ctx.saved_tensors
        _accumulate_outer_product(_flatten_rows(weights.float()), _flatten_rows(d_output), _flatten_rows(ctx.gradient))
        return _compute_dot_scores(values, d_output), None, None, None


class AdditiveScoreFunction(torch.autograd.Function):
    """Computes v . tanh(query + key) for each of `keys`. The backward pass recomputes the tanh."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, v: Tensor, _: Tensor, keys: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(query, v, keys)
        ctx.gradient = gradient
        scores = torch.empty(*query.shape[:-1], keys.size(-2))
        _run_additive_forward_kernel(_flatten_rows(query), v[None], _flatten_rows(keys), _flatten_rows(scores))
        return scores

    @staticmethod
    def backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        query, v, keys = ctx.saved_tensors
        d_query, d_v = query.new_empty(query.shape), torch.zeros(get_thread_count(), len(v))
        _run_additive_backward_kernel(*map(_flatten_rows, (d_scores, query, v, keys, d_query, d_v, ctx.gradient)))
        return d_query, d_v.sum(dim=0), None, None, None


def _flatten_rows(x: Tensor) -> Tensor:
    return x.contiguous().view(-1, x.size(-1))


def _compute_dot_scores(memory: Tensor, vectors: Tensor) -> Tensor:
    scores = torch.empty(*vectors.shape[:-1], memory.size(-2))
    _run_dot_kernel(_flatten_rows(vectors), _flatten_rows(memory), _flatten_rows(scores))
    return scores


def _compute_weighted_sum(memory: Tensor, weights: Tensor) -> Tensor:
    weighted_sum = memory.new_empty(*weights.shape[:-1], memory.size(-1))
    _run_weighted_sum_kernel(_flatten_rows(weights.float()), _flatten_rows(memory), _flatten_rows(weighted_sum))
    return weighted_sum


@jit_parallel
def _run_dot_kernel(thread_count: int, vectors: Array, memory: Array, scores: Array) -> None:
    row_count, key_count = scores.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            for j in range(key_count):
                sums = broadcast_scalar(0)
                for i in range(0, memory.shape[1], LANES):
                    sums += load_vector(vectors, row, i) * load_vector(memory, row * key_count + j, i)
                scores[row, j] = get_first_lane(reduce_sum(sums))


@jit_parallel
def _run_weighted_sum_kernel(thread_count: int, weights: Array, memory: Array, weighted_sum: Array) -> None:
    row_count, key_count = weights.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            for i in range(0, memory.shape[1], LANES):
                sums = broadcast_scalar(0)
                for j in range(key_count):
                    sums += weights[row, j] * load_vector(memory, row * key_count + j, i)
                store_vector(weighted_sum, row, i, sums)


@jit_parallel
def _accumulate_outer_product(thread_count: int, weights: Array, vectors: Array, gradient: Array) -> None:
    row_count, key_count = weights.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            for j in range(key_count):
                weight = weights[row, j]
                if weight != 0:  # Weights are zero at padding and outside an attention window.
                    for i in range(0, vectors.shape[1], LANES):
                        accumulate_vector(gradient, row * key_count + j, i, weight * load_vector(vectors, row, i))


@jit_parallel
def _run_additive_forward_kernel(thread_count: int, queries: Array, v: Array, memory: Array, scores: Array) -> None:
    row_count, key_count = scores.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            for j in range(key_count):
                sums = broadcast_scalar(0)
                for i in range(0, v.shape[1], LANES):
                    sums += load_vector(v, 0, i) * tanh(
                        load_vector(queries, row, i) + load_vector(memory, row * key_count + j, i)
                    )
                scores[row, j] = get_first_lane(reduce_sum(sums))


@jit_parallel
def _run_additive_backward_kernel(
    thread_count: int,
    d_scores: Array,
    queries: Array,
    v: Array,
    memory: Array,
    d_queries: Array,
    d_v: Array,
    gradient: Array,
) -> None:
    row_count, key_count = d_scores.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            for i in range(0, v.shape[1], LANES):
                d_query_sum = d_v_sum = broadcast_scalar(0)
                for j in range(key_count):
                    hidden = tanh(load_vector(queries, row, i) + load_vector(memory, row * key_count + j, i))
                    d_sum = d_scores[row, j] * load_vector(v, 0, i) * (1 - hidden * hidden)
                    d_v_sum += d_scores[row, j] * hidden
                    d_query_sum += d_sum
                    accumulate_vector(gradient, row * key_count + j, i, d_sum)
                store_vector(d_queries, row, i, d_query_sum)
                accumulate_vector(d_v, thread_index, i, d_v_sum)
