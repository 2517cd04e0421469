"""Elementwise inference kernels for arrays whose column count is a multiple of `LANES`."""

from collections.abc import Callable

from nmt.ops.kernels import LANES
from nmt.ops.kernels.jit import Array, allocate_aligned, jit_inline, jit_inline_ir, jit_nogil
from nmt.ops.kernels.simd import Vector, exp, load_vector, maximum, sigmoid, store_vector


@jit_nogil
def add_arrays(x: Array, y: Array) -> Array:
    out = allocate_aligned(x.shape[0], x.shape[1])
    for row in range(x.shape[0]):
        for column in range(0, x.shape[1], LANES):
            store_vector(out, row, column, load_vector(x, row, column) + load_vector(y, row, column))
    return out


@jit_nogil
def multiply_arrays(x: Array, y: Array) -> Array:
    out = allocate_aligned(x.shape[0], x.shape[1])
    for row in range(x.shape[0]):
        for column in range(0, x.shape[1], LANES):
            store_vector(out, row, column, load_vector(x, row, column) * load_vector(y, row, column))
    return out


@jit_nogil
def append_rows(cache: Array, x: Array) -> Array:
    """Overwrite the last `len(x)` rows of `cache` with `x`, and return `cache`."""
    for row in range(x.shape[0]):
        for column in range(0, x.shape[1], LANES):
            store_vector(cache, len(cache) - len(x) + row, column, load_vector(x, row, column))
    return cache


@jit_nogil
def relu(x: Array) -> Array:
    return _map_vectors(_relu, x)


@jit_nogil
def swish(x: Array) -> Array:
    return _map_vectors(_swish, x)


@jit_nogil
def gelu(x: Array) -> Array:
    return _map_vectors(_gelu, x)


@jit_nogil
def gelu_tanh(x: Array) -> Array:
    return _map_vectors(_gelu_tanh, x)


@jit_inline_ir
def _map_vectors(function: Callable[[Vector], Vector], x: Array) -> Array:
    out = allocate_aligned(x.shape[0], x.shape[1])
    for row in range(x.shape[0]):
        for column in range(0, x.shape[1], LANES):
            store_vector(out, row, column, function(load_vector(x, row, column)))
    return out


@jit_inline
def _relu(x: Vector) -> Vector:
    return maximum(x, 0)


@jit_inline
def _swish(x: Vector) -> Vector:
    return x * sigmoid(x)


@jit_inline
def _gelu(x: Vector) -> Vector:
    """Return x Φ(x) = relu(x) - |x| erfc(|x| / √2) / 2, with erfc to 1.5e-7 (Abramowitz and Stegun, 7.1.26)."""
    magnitude = maximum(x, 0 - x)
    t = 1 / (1 + 0.3275911 * 0.5**0.5 * magnitude)
    series = ((((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t
    return _relu(x) - 0.5 * magnitude * series * exp(-0.5 * magnitude * magnitude)


@jit_inline
def _gelu_tanh(x: Vector) -> Vector:
    """Return x (1 + tanh(u)) / 2 = x sigmoid(2u), where u = √(2 / π) (x + 0.044715 x³)."""
    return x * sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
