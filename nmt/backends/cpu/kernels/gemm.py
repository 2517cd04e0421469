"""Inference GEMM, y = x W^T + b, in fp32 or int8. Each output row is bitwise independent of the other rows.

In int8, the weights of an output are scale * w with w in [-127, 127], and a row of x is minimum + step * q with q in
[0, 255]:
    y = step (q . w) scale + minimum sum(w) scale + b
In fp32, step = scale = 1 and minimum = 0.
"""

from typing import NamedTuple

import numpy as np

from nmt.ops.kernels import LANES
from nmt.ops.kernels.gemm_microkernel import PANEL_SIZE, TILE_ROWS, multiply_bytes, multiply_floats
from nmt.ops.kernels.jit import Array, allocate_aligned, jit_allocating, jit_inline, jit_nogil
from nmt.ops.kernels.simd import (
    Vector,
    get_first_lane,
    load_scalar,
    load_vector,
    maximum,
    reduce_max,
    store_bytes,
    store_vector,
    transpose_tile,
)
from nmt.ops.softmax import MASK_VALUE

BLOCK_ROWS = 32 * TILE_ROWS  # A block of input rows and its outputs fit in the L2 cache.


class GemmWeights(NamedTuple):
    data: Array  # (outputs, depth)
    output_coefficients: Array  # (3, outputs): scale, sum(w) scale, b

    @classmethod
    def from_arrays(cls, weight: np.ndarray, bias: np.ndarray | None, int8: bool) -> "GemmWeights":
        coefficients = np.zeros((3, len(weight)), np.float32)
        coefficients[0], coefficients[2] = 1, 0 if bias is None else bias
        return cls(_quantize_weights(weight, coefficients) if int8 else weight, coefficients)

    def pack_panels(self, output_indices: np.ndarray | None = None) -> tuple[Array, Array]:
        """Return the `(panels, coefficients)` that `compute_linear` takes.

        `output_indices` selects the outputs (default: all), padded with -1 to a multiple of `PANEL_SIZE`.
        """
        return _pack_panels(
            *self, pad_to_panel_size(np.arange(len(self.data))) if output_indices is None else output_indices
        )


def pad_to_panel_size(output_indices: np.ndarray) -> np.ndarray:
    return np.concatenate([output_indices, np.full(-len(output_indices) % PANEL_SIZE, -1)])


@jit_nogil
def _quantize_weights(weight: Array, coefficients: Array) -> Array:
    quantized = np.empty(weight.shape, np.int8)
    for output in range(len(weight)):
        # Adjacent weights sum to at most 128, so two uint8 products fit in int16 and all CPUs give the same result.
        max_magnitude = np.float32(1e-20)
        for i in range(0, weight.shape[1], 2):
            a, b = weight[output, i], weight[output, i + 1]
            max_magnitude = max(max_magnitude, abs(a), abs(b), abs(a + b))
        weight_sum, inverse_scale = np.int64(0), np.float32(127) / max_magnitude
        for i in range(weight.shape[1]):
            quantized[output, i] = quantized_weight = np.int32(np.rint(weight[output, i] * inverse_scale))
            weight_sum += quantized_weight
        coefficients[0, output], coefficients[1, output] = 1 / inverse_scale, weight_sum / inverse_scale
    return quantized.view(np.float32)


@jit_nogil
def _pack_panels(weights: Array, coefficients: Array, output_indices: Array) -> tuple[Array, Array]:
    depth = weights.shape[1]
    panels, packed_coefficients = (
        allocate_aligned(len(output_indices) // PANEL_SIZE * depth + LANES, PANEL_SIZE),
        allocate_aligned(3, len(output_indices)),
    )
    # The next panel overwrites the columns beyond `depth`.
    gathered = allocate_aligned(PANEL_SIZE, -(-depth // LANES) * LANES)
    for start in range(0, len(output_indices), PANEL_SIZE):
        for i in range(PANEL_SIZE):
            output = output_indices[start + i]
            source, target = weights[max(output, 0)], gathered[i]
            for k in range(depth):
                target[k] = source[k]
            for coefficient_index in range(3):
                packed_coefficients[coefficient_index, start + i] = (
                    coefficients[coefficient_index, output] if output >= 0 else MASK_VALUE * (coefficient_index == 2)
                )
        panel = panels[start // PANEL_SIZE * depth :]
        for i in range(0, PANEL_SIZE, LANES):
            for k in range(0, depth, LANES):
                transpose_tile(gathered, i, k, panel)
    return panels[:-LANES], packed_coefficients


class GemmInputs(NamedTuple):
    data: Array  # (rows, depth)
    quantization_ranges: Array  # (rows, 2): step, minimum
    int8: bool


@jit_allocating
def quantize_inputs(x: Array, panels: Array, coefficients: Array) -> GemmInputs:
    """Return `x` quantized per row to uint8 if `panels` is int8, and unchanged otherwise."""
    row_count, input_dim = x.shape
    int8 = panels.size < input_dim * coefficients.shape[1]
    quantized, ranges = allocate_aligned(row_count, input_dim // 4) if int8 else x, allocate_aligned(row_count, 2)
    for row in range(row_count):
        step, minimum = np.float32(1), np.float32(0)
        if int8:
            maxima = load_vector(x, row, 0)
            negated_minima = 0 - maxima
            for i in range(LANES, input_dim, LANES):
                maxima, negated_minima = (
                    maximum(maxima, load_vector(x, row, i)),
                    maximum(negated_minima, 0 - load_vector(x, row, i)),
                )
            minimum = -get_first_lane(reduce_max(negated_minima))
            step = (get_first_lane(reduce_max(maxima)) - minimum) * np.float32(1 / 255) + np.float32(1e-30)
            inverse_scale = np.float32(1) / step
            for i in range(0, input_dim, LANES):
                store_bytes(quantized, row, i // 4, (load_vector(x, row, i) - minimum) * inverse_scale)
        ranges[row, 0], ranges[row, 1] = step, minimum
    return GemmInputs(quantized, ranges, int8)


@jit_inline
def multiply_tile(x: GemmInputs, row: int, row_count: int, panels: Array, panel_index: int, sums: Array) -> None:
    if x.int8:
        multiply_bytes(x.data, row, row_count, panels, panel_index, sums)
    else:
        multiply_floats(x.data, row, row_count, panels, panel_index, sums)


@jit_inline
def dequantize_sums(sums: Vector, step: float, minimum: float, coefficients: Array, column: int) -> Vector:
    return sums * step * load_vector(coefficients, 0, column) + (
        load_vector(coefficients, 1, column) * minimum + load_vector(coefficients, 2, column)
    )


@jit_nogil
def compute_linear(x: Array, panels: Array, coefficients: Array, output_dim: int) -> Array:
    """Return the linear transform of `x`, of shape (rows, output_dim). `output_dim` is a multiple of `LANES`."""
    y, sums = allocate_aligned(len(x), output_dim), allocate_aligned(TILE_ROWS, PANEL_SIZE)
    inputs = quantize_inputs(x, panels, coefficients)
    for block in range(0, len(x), BLOCK_ROWS):
        for start in range(0, output_dim, PANEL_SIZE):
            for row in range(block, min(block + BLOCK_ROWS, len(x)), TILE_ROWS):
                row_count = min(TILE_ROWS, len(x) - row)
                multiply_tile(inputs, row, row_count, panels, start // PANEL_SIZE, sums)
                for tile_row in range(row_count):
                    step, minimum = (
                        load_scalar(inputs.quantization_ranges, row + tile_row, 0),
                        load_scalar(inputs.quantization_ranges, row + tile_row, 1),
                    )
                    for i in range(0, PANEL_SIZE, LANES):
                        if start + i < output_dim:
                            store_vector(
                                y,
                                row + tile_row,
                                start + i,
                                dequantize_sums(load_vector(sums, tile_row, i), step, minimum, coefficients, start + i),
                            )
    return y
