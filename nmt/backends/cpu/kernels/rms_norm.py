"""The RMSNorm inference kernel."""

import numpy as np

from nmt.ops.kernels import LANES
from nmt.ops.kernels.jit import Array, allocate_aligned, jit_nogil
from nmt.ops.kernels.simd import broadcast_scalar, get_first_lane, load_vector, reduce_sum, store_vector


@jit_nogil
def apply_rms_norm(x: Array, weight: Array, eps: float) -> Array:
    """Return weight x / sqrt(mean(x^2) + eps) for each row of `x` (rows, dim), with `weight` of shape (1, dim)."""
    row_count, dim = x.shape
    y = allocate_aligned(row_count, dim)
    for row in range(row_count):
        squares = broadcast_scalar(0)
        for i in range(0, dim, LANES):
            squares += load_vector(x, row, i) * load_vector(x, row, i)
        scale = 1 / np.sqrt(get_first_lane(reduce_sum(squares)) / dim + eps)
        for i in range(0, dim, LANES):
            store_vector(y, row, i, load_vector(x, row, i) * scale * load_vector(weight, 0, i))
    return y
