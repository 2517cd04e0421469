"""Layer normalization kernels. Without `subtract_mean`, they compute RMSNorm."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from nmt.ops.kernels import LANES
from nmt.ops.kernels.jit import (
    Array,
    allocate_aligned,
    get_thread_count,
    get_thread_range,
    jit_nogil,
    jit_parallel,
    jit_single_threaded,
)
from nmt.ops.kernels.simd import (
    accumulate_vector,
    broadcast_scalar,
    get_first_lane,
    load_vector,
    reduce_sum,
    store_vector,
)


class LayerNormFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float, subtract_mean: bool) -> Tensor:
        x, weight = x.contiguous(), weight[None]
        y, moments = torch.empty_like(x), torch.empty(len(x), 2)
        _run_forward_kernel(x, weight, bias[None], eps, subtract_mean, y, moments)
        ctx.subtract_mean = subtract_mean
        ctx.save_for_backward(x, weight, moments)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, moments = ctx.saved_tensors
        dx, sums = torch.empty_like(x), torch.zeros(2, get_thread_count(), x.size(1))
        _run_backward_kernel(dy.contiguous(), x, weight, ctx.subtract_mean, moments, dx, *sums)
        return dx, *sums.sum(dim=1).to(x.dtype), None, None


@jit_parallel
def _run_forward_kernel(
    thread_count: int, x: Array, weight: Array, bias: Array, eps: float, subtract_mean: bool, y: Array, moments: Array
) -> None:
    row_count, dim = x.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            sums = squares = broadcast_scalar(0)
            for i in range(0, dim if subtract_mean else 0, LANES):
                sums += load_vector(x, row, i)
            mean = reduce_sum(sums) / dim
            for i in range(0, dim, LANES):
                centered = load_vector(x, row, i) - mean
                squares += centered * centered
            scale = 1 / np.sqrt(get_first_lane(reduce_sum(squares)) / dim + eps)
            for i in range(0, dim, LANES):
                store_vector(
                    y,
                    row,
                    i,
                    (load_vector(x, row, i) - mean) * scale * load_vector(weight, 0, i) + load_vector(bias, 0, i),
                )
            moments[row, 0], moments[row, 1] = get_first_lane(mean), scale


_normalize_rows = jit_single_threaded(_run_forward_kernel)


@jit_nogil
def apply_layer_norm(x: Array, weight: Array, bias: Array, eps: float, subtract_mean: bool = True) -> Array:
    """Return the layer normalization of `x` (rows, dim), with `weight` and `bias` of shape (1, dim)."""
    y = allocate_aligned(*x.shape)
    _normalize_rows(1, x, weight, bias, eps, subtract_mean, y, allocate_aligned(len(x), 2))
    return y


@jit_parallel
def _run_backward_kernel(
    thread_count: int,
    dy: Array,
    x: Array,
    weight: Array,
    subtract_mean: bool,
    moments: Array,
    dx: Array,
    d_weight: Array,
    d_bias: Array,
) -> None:
    """Compute dx = scale (g - mean(g) - normalized mean(g normalized)), where g = dy weight.

    The term mean(g) applies only with `subtract_mean`.
    """
    row_count, dim = x.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            mean, scale = moments[row, 0], moments[row, 1]
            g_mean = g_dot_normalized = broadcast_scalar(0)
            for i in range(0, dim, LANES):
                normalized, d_output = (load_vector(x, row, i) - mean) * scale, load_vector(dy, row, i)
                g = d_output * load_vector(weight, 0, i)
                g_mean += g
                g_dot_normalized += g * normalized
                accumulate_vector(d_weight, thread_index, i, d_output * normalized)
                accumulate_vector(d_bias, thread_index, i, d_output)
            g_mean, g_dot_normalized = reduce_sum(g_mean) / dim, reduce_sum(g_dot_normalized) / dim
            if not subtract_mean:
                g_mean = broadcast_scalar(0)
            for i in range(0, dim, LANES):
                normalized = (load_vector(x, row, i) - mean) * scale
                store_vector(
                    dx,
                    row,
                    i,
                    (load_vector(dy, row, i) * load_vector(weight, 0, i) - g_mean - normalized * g_dot_normalized)
                    * scale,
                )
