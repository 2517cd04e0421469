"""The GEMM microkernel, emitted as LLVM IR for the instruction set of the host CPU.

An element is 32 bits: one float32 or four 8-bit integers. A weight matrix is packed into panels of shape
(depth, PANEL_SIZE). A tile is the product of up to `TILE_ROWS` input rows and one panel, and fits in the registers.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_FEATURES = (get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES).split(",")
REGISTER_BITS = 512 if "+avx512bw" in _FEATURES else 256
_HAS_VNNI = ("+avx512vnni" if REGISTER_BITS == 512 else "+avxvnni") in _FEATURES
HAS_INT8 = "+avx2" in _FEATURES  # Without AVX2, only fp32 is supported.
TILE_ROWS = 6
PANEL_SIZE = 64 if REGISTER_BITS == 512 else 16

_LANES = REGISTER_BITS // 32
_FLOATS = ir.VectorType(ir.FloatType(), _LANES)
_INTS, _SHORTS, _BYTES = (ir.VectorType(ir.IntType(bits), REGISTER_BITS // bits) for bits in (32, 16, 8))


def _emit_float_multiply_add(builder: Any, accumulator: Any, x: Any, weights: Any) -> Any:
    return _call_intrinsic(builder, f"llvm.fmuladd.v{_LANES}f32", _FLOATS, x, weights, accumulator)


def _emit_int8_multiply_add(builder: Any, accumulator: Any, x: Any, weights: Any) -> Any:
    """Return `accumulator` plus, per element, the dot product of four uint8 of `x` and four int8 of `weights`.

    Without VNNI, pairs of products are summed in int16. Weight quantization guarantees that they do not saturate.
    """
    if _HAS_VNNI:
        return _call_intrinsic(builder, f"llvm.x86.avx512.vpdpbusd.{REGISTER_BITS}", _INTS, accumulator, x, weights)
    byte_instruction, word_instruction = (
        ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if REGISTER_BITS == 512 else _AVX2_INSTRUCTIONS
    )
    pair_sums = _call_intrinsic(
        builder, f"llvm.x86.{byte_instruction}", _SHORTS, builder.bitcast(x, _BYTES), builder.bitcast(weights, _BYTES)
    )
    return builder.add(
        accumulator, _call_intrinsic(builder, f"llvm.x86.{word_instruction}", _INTS, pair_sums, _SHORTS(1))
    )


_AVX2_INSTRUCTIONS = "avx2.pmadd.ub.sw", "avx2.pmadd.wd"


def _call_intrinsic(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def _build_tile_intrinsic(vector_type: Any, emit_multiply_add: Callable[..., Any]) -> Any:
    @intrinsic
    def multiply_tile(_: Any, x: Any, row: Any, row_count: Any, panels: Any, panel_index: Any, out: Any) -> Any:
        """Store `x[row : row + row_count]` times `panels[panel_index]` in `out[:row_count]`, as float32."""

        def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            x, panels, out = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 3, 5))
            row, row_count, panel_index = arguments[1], arguments[2], arguments[4]
            depth = builder.extract_value(x.shape, 1)
            x_pointer = builder.gep(x.data, [builder.mul(row, depth)])
            panel_pointer = builder.gep(
                panels.data, [builder.mul(panel_index, builder.mul(depth, depth.type(PANEL_SIZE)))]
            )
            for tile_rows in range(1, TILE_ROWS + 1):
                with builder.if_then(builder.icmp_signed("==", row_count, row_count.type(tile_rows))):
                    _emit_loop(
                        builder, vector_type, emit_multiply_add, tile_rows, depth, x_pointer, panel_pointer, out.data
                    )

        return types.void(x, types.intp, types.intp, panels, types.intp, out), emit_ir

    return multiply_tile


def _emit_loop(
    builder: Any,
    vector_type: Any,
    emit_multiply_add: Callable[..., Any],
    row_count: int,
    depth: Any,
    x: Any,
    panel: Any,
    out: Any,
) -> None:
    def get_pointer(base_pointer: Any, offset: Any, value_type: Any) -> Any:
        index = depth.type(offset) if isinstance(offset, int) else offset
        return builder.bitcast(builder.gep(base_pointer, [index]), value_type.as_pointer())

    columns = range(0, PANEL_SIZE, _LANES)
    accumulators = {
        (row, column): cgutils.alloca_once_value(builder, vector_type(None))
        for row in range(row_count)
        for column in columns
    }
    with cgutils.for_range(builder, depth) as loop:
        weight_row = builder.gep(panel, [builder.mul(loop.index, depth.type(PANEL_SIZE))])
        weights = {column: builder.load(get_pointer(weight_row, column, vector_type), align=4) for column in columns}
        for row in range(row_count):
            element = builder.load(
                get_pointer(x, builder.add(builder.mul(depth, depth.type(row)), loop.index), vector_type.element)
            )
            lane_zero = builder.insert_element(vector_type(None), element, ir.IntType(32)(0))
            broadcast = builder.shuffle_vector(lane_zero, lane_zero, _INTS(None))
            for column in columns:
                accumulator = accumulators[row, column]
                builder.store(
                    emit_multiply_add(builder, builder.load(accumulator), broadcast, weights[column]), accumulator
                )
    for (row, column), accumulator in accumulators.items():
        value = (
            builder.load(accumulator) if vector_type == _FLOATS else builder.sitofp(builder.load(accumulator), _FLOATS)
        )
        builder.store(value, get_pointer(out, row * PANEL_SIZE + column, _FLOATS), align=4)


multiply_floats = _build_tile_intrinsic(_FLOATS, _emit_float_multiply_add)
multiply_bytes = _build_tile_intrinsic(_INTS, _emit_int8_multiply_add) if HAS_INT8 else multiply_floats
