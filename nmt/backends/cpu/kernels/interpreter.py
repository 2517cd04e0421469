"""An interpreter that runs a sequence of kernels in one call, to avoid GIL contention between small kernels.

Arrays are referenced by slot: a row of `table` that holds the array's address, row count and column count.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from nmt.backends.cpu.kernels.elementwise import add_arrays, append_rows, gelu, gelu_tanh, multiply_arrays, relu, swish
from nmt.backends.cpu.kernels.gemm import compute_linear
from nmt.backends.cpu.kernels.indexed_attention import compute_indexed_attention
from nmt.backends.cpu.kernels.rms_norm import apply_rms_norm
from nmt.ops.kernels.jit import Array, allocate_aligned, jit_allocating, jit_nogil, jit_with_gil
from nmt.ops.kernels.norm import apply_layer_norm
from nmt.ops.kernels.rotary import apply_rotary_tables

KERNELS = (
    compute_linear,
    apply_layer_norm,
    apply_rms_norm,
    apply_rotary_tables,
    compute_indexed_attention,
    add_arrays,
    multiply_arrays,
    append_rows,
    relu,
    swish,
    gelu,
    gelu_tanh,
)
_LINEAR, _LAYER_NORM, _RMS_NORM, _ROTARY, _ATTENTION, _ADD, _MULTIPLY, _APPEND, _RELU, _SWISH, _GELU, _GELU_TANH = (
    range(len(KERNELS))
)
MAX_ARRAY_ARGUMENTS, MAX_SCALAR_ARGUMENTS = 8, 4  # per kernel


@jit_with_gil
def register_array(table: Array, slot: int, array: Array) -> None:
    """Record the contiguous `array` in `table[slot]`. The caller must keep `array` alive."""
    table[slot, 0], table[slot, 1], table[slot, 2] = array.ctypes.data, len(array), array.shape[-1]


@jit_nogil
def run_kernel_sequence(
    instructions: Array, scalar_arguments: Array, table: Array, last_uses: Array, output_slots: Array
) -> list[Array]:
    """Run `instructions` and return the arrays in `output_slots`.

    instructions:     (steps, 2 + MAX_ARRAY_ARGUMENTS) kernel index, result slot and operand slots
    scalar_arguments: (steps, MAX_SCALAR_ARGUMENTS)
    last_uses:        (slots,) the step after which a slot's array is freed, so that its memory is reused while cached
    """
    empty_array = allocate_aligned(0, 0)
    results = [empty_array for _ in range(len(table))]
    for step in range(len(instructions)):
        kernel, slot, operands, scalars = (
            instructions[step, 0],
            instructions[step, 1],
            instructions[step, 2:],
            scalar_arguments[step],
        )
        a, b, c = (
            _get_float_array(table, operands[0]),
            _get_float_array(table, operands[1]),
            _get_float_array(table, operands[2]),
        )
        if kernel == _LINEAR:
            result = compute_linear(a, b, c, int(scalars[0]))
        elif kernel == _LAYER_NORM:
            result = apply_layer_norm(a, b, c, scalars[0])
        elif kernel == _RMS_NORM:
            result = apply_rms_norm(a, b, scalars[0])
        elif kernel == _ROTARY:
            result = apply_rotary_tables(a, b, c)
        elif kernel == _ATTENTION:
            index_table = numba.carray(
                _cast_to_pointer(table[operands[3], 0]), (table[operands[3], 1], table[operands[3], 2]), np.int64
            )
            result = compute_indexed_attention(
                a,
                b,
                c,
                index_table,
                _get_index_vector(table, operands[4]),
                _get_index_vector(table, operands[5]),
                _get_float_array(table, operands[6]),
                _get_float_array(table, operands[7]),
                None,
                (int(scalars[0]), scalars[1]),
                (int(scalars[2]), scalars[3]),
            )
        elif kernel == _ADD:
            result = add_arrays(a, b)
        elif kernel == _MULTIPLY:
            result = multiply_arrays(a, b)
        elif kernel == _APPEND:
            result = append_rows(a, b)
        elif kernel == _RELU:
            result = relu(a)
        elif kernel == _SWISH:
            result = swish(a)
        else:
            result = gelu(a) if kernel == _GELU else gelu_tanh(a)
        results[slot] = result
        register_array(table, slot, result)
        for operand in operands:
            if last_uses[operand] == step:
                results[operand] = empty_array
    return [results[slot] for slot in output_slots]


@jit_allocating
def _get_float_array(table: Array, slot: int) -> Array:
    return numba.carray(_cast_to_pointer(table[slot, 0]), (table[slot, 1], table[slot, 2]), np.float32)


@jit_allocating
def _get_index_vector(table: Array, slot: int) -> Array:
    return numba.carray(_cast_to_pointer(table[slot, 0]), table[slot, 1], np.int64)


@intrinsic
def _cast_to_pointer(_: Any, address: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), emit_ir
