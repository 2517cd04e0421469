"""Rotary position embedding (RoPE) kernels. The backward pass applies the inverse rotation."""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from nmt.ops.kernels import LANES
from nmt.ops.kernels.jit import Array, allocate_aligned, get_thread_range, jit_nogil, jit_parallel, jit_single_threaded
from nmt.ops.kernels.simd import load_vector, store_vector


class RotaryEmbeddingFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        _rotate_rows(x.contiguous(), cos, sin, 1.0, y := x.new_empty(x.shape))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        _rotate_rows(dy.contiguous(), *ctx.saved_tensors, -1.0, dx := dy.new_empty(dy.shape))
        return dx, None, None


@jit_parallel
def _rotate_rows(thread_count: int, x: Array, cosines: Array, sines: Array, sign: float, y: Array) -> None:
    half_dim = cosines.shape[1]
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, len(x)):
            for i in range(0, half_dim, LANES):
                cos, sin = load_vector(cosines, row, i), load_vector(sines, row, i) * sign
                for column in range(i, x.shape[1], 2 * half_dim):
                    a, b = load_vector(x, row, column), load_vector(x, row, column + half_dim)
                    store_vector(y, row, column, a * cos - b * sin)
                    store_vector(y, row, column + half_dim, b * cos + a * sin)


_rotate_rows_serial = jit_single_threaded(_rotate_rows)


@jit_nogil
def apply_rotary_tables(x: Array, cosines: Array, sines: Array) -> Array:
    """Return `x` (rows, heads * dim) rotated by `cosines` and `sines`, each (rows, dim / 2)."""
    y = allocate_aligned(*x.shape)
    _rotate_rows_serial(1, x, cosines, sines, 1.0, y)
    return y
