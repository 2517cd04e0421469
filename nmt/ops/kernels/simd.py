"""A numba SIMD type of 16 float32 lanes, which LLVM maps onto the CPU's vector registers.

Arrays hold fp32, or bf16 viewed as int16. Arithmetic is always in fp32. No function checks array bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nmt.ops.kernels import LANES
from nmt.ops.kernels.jit import jit_inline

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS, _SHORTS, _BYTES = (ir.VectorType(ir.IntType(bits), LANES) for bits in (32, 16, 8))
_LANE_INDICES = ir.Constant(_INTS, list(range(LANES)))

Vector = Any  # Type alias for annotations. A scalar operand is broadcast to all lanes.


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("vector")
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOATS))


@intrinsic
def load_vector(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Return `array[row, column : column + 16]`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = builder.load(_get_vector_address(context, builder, array, arguments), align=2)
        if array.dtype == types.float32:
            return loaded
        return builder.bitcast(builder.shl(builder.zext(loaded, _INTS), _INTS(16)), _FLOATS)

    return _VECTOR(array, types.intp, types.intp), emit_ir


@intrinsic
def load_scalar(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Return `array[row, column]`, without wraparound of negative indices."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix = context.make_array(array)(context, builder, arguments[0])
        return builder.load(cgutils.get_item_pointer(context, builder, array, matrix, arguments[1:]))

    return array.dtype(array, types.intp, types.intp), emit_ir


@intrinsic
def store_vector(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Assign `vector` to `array[row, column : column + 16]`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = _cast_to_vector(context, builder, arguments[3], vector)
        if array.dtype != types.float32:  # Convert to bf16, rounding to nearest even.
            bits = builder.bitcast(value, _INTS)
            is_odd = builder.and_(builder.lshr(bits, _INTS(16)), _INTS(1))
            value = builder.trunc(
                builder.lshr(builder.add(builder.add(bits, _INTS(0x7FFF)), is_odd), _INTS(16)), _SHORTS
            )
        builder.store(value, _get_vector_address(context, builder, array, arguments), align=2)

    return types.void(array, types.intp, types.intp, vector), emit_ir


@intrinsic
def store_bytes(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Round the lanes of `vector`, each in [0, 255], and store them as 16 bytes at `array[row, column]`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rounded = builder.bitcast(builder.fadd(arguments[3], _FLOATS(2.0**23)), _INTS)  # The low bits hold the integer.
        address = builder.bitcast(_get_vector_address(context, builder, array, arguments), _BYTES.as_pointer())
        builder.store(builder.trunc(rounded, _BYTES), address, align=1)

    return types.void(array, types.intp, types.intp, vector), emit_ir


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch `array[row, column]` into the L2 cache. The indices may be out of bounds."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_get_vector_address(context, builder, array, arguments), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 2, 1)]  # read access, L2 locality, data cache
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *(option.type for option in options)])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), [address, *options]
        )

    return types.void(array, types.intp, types.intp), emit_ir


@intrinsic
def transpose_tile(_: Any, array: Any, row: Any, column: Any, out: Any) -> Any:
    """Transpose the 16 x 16 fp32 tile at `array[row, column]` into the tile at `out[column, row]`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_row_addresses(numba_type: Any, matrix: Any, row: Any, column: Any) -> list[Any]:
            rows = (builder.add(row, row.type(lane)) for lane in range(LANES))
            return [
                _get_vector_address(context, builder, numba_type, (matrix, row_index, column)) for row_index in rows
            ]

        source, row, column, target = arguments
        rows = [builder.load(address, align=4) for address in get_row_addresses(array, source, row, column)]
        half_lanes = LANES // 2
        interleave_masks = [
            ir.Constant(_INTS, [start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half_lanes)
        ]
        for _ in range(4):  # Four perfect shuffles of 16 rows are a transposition.
            rows = [
                builder.shuffle_vector(rows[i], rows[i + half_lanes], shuffle_mask)
                for i in range(half_lanes)
                for shuffle_mask in interleave_masks
            ]
        for transposed_row, address in zip(rows, get_row_addresses(out, target, column, row), strict=True):
            builder.store(transposed_row, address, align=4)

    return types.void(array, types.intp, types.intp, out), emit_ir


def _get_vector_address(context: Any, builder: Any, numba_type: Any, arguments: Any) -> Any:
    array = context.make_array(numba_type)(context, builder, arguments[0])
    element_pointer = cgutils.get_item_pointer(context, builder, numba_type, array, arguments[1:3])
    return builder.bitcast(element_pointer, (_FLOATS if numba_type.dtype == types.float32 else _SHORTS).as_pointer())


def _cast_to_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    lane_zero = builder.insert_element(
        _FLOATS(None), context.cast(builder, value, numba_type, types.float32), ir.IntType(32)(0)
    )
    return builder.shuffle_vector(lane_zero, lane_zero, _INTS(None))


def _wrap_vector_emitter(emit_ir: Callable[..., Any]) -> Callable[..., Any]:
    """Return a numba code generator that broadcasts scalar arguments, then calls `emit_ir(builder, *vectors)`."""
    return lambda context, builder, signature, arguments: emit_ir(
        builder,
        *(
            _cast_to_vector(context, builder, *value_and_type)
            for value_and_type in zip(arguments, signature.args, strict=True)
        ),
    )


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    # The `contract` flag allows fused multiply-add.
    emit_ir = _wrap_vector_emitter(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for operand_types in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(operation, *operand_types)(emit_ir)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


@intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    return _VECTOR(scalar), _wrap_vector_emitter(lambda _, vector: vector)


@intrinsic
def select_if_less(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `a < b`, and `if_false` in the others."""
    emit_ir = _wrap_vector_emitter(lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered("<", a, b), x, y))
    return _VECTOR(a, b, if_true, if_false), emit_ir


@intrinsic
def get_greater_mask(_: Any, vector: Any, threshold: Any) -> Any:
    """Return a bit mask in which bit i is set if `vector[i] > threshold`."""

    def emit_ir(builder: Any, x: Any, y: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">", x, y), ir.IntType(LANES)), ir.IntType(64))

    return types.int64(vector, threshold), _wrap_vector_emitter(emit_ir)


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@intrinsic
def get_lane_indices(_: Any) -> Any:
    return _VECTOR(), _wrap_vector_emitter(lambda builder: builder.sitofp(_LANE_INDICES, _FLOATS))


@intrinsic
def _rotate_lanes(_: Any, vector: Any, shift: Any) -> Any:
    if not isinstance(shift, types.IntegerLiteral):
        return None
    shuffle_mask = ir.Constant(_INTS, [(lane + shift.literal_value) % LANES for lane in range(LANES)])
    return _VECTOR(vector, shift), _wrap_vector_emitter(
        lambda builder, x, _: builder.shuffle_vector(x, x, shuffle_mask)
    )


@intrinsic
def get_first_lane(_: Any, vector: Any) -> Any:
    return types.float32(vector), _wrap_vector_emitter(lambda builder, x: builder.extract_element(x, ir.IntType(32)(0)))


@intrinsic
def _shift_to_exponent(_: Any, vector: Any) -> Any:
    """Return the floats whose exponent fields are the low bits of the lanes of `vector`."""
    emit_ir = _wrap_vector_emitter(
        lambda builder, x: builder.bitcast(builder.shl(builder.bitcast(x, _INTS), _INTS(23)), _FLOATS)
    )
    return _VECTOR(vector), emit_ir


@jit_inline
def maximum(a: Vector, b: Vector) -> Vector:
    """Return the lane-wise maximum of `a` and `b`, propagating NaN from `a`."""
    return select_if_less(a, b, b, a)


@jit_inline
def reduce_sum(x: Vector) -> Vector:
    """Return the sum of the lanes of `x`, broadcast to all lanes."""
    x += _rotate_lanes(x, 8)
    x += _rotate_lanes(x, 4)
    x += _rotate_lanes(x, 2)
    return x + _rotate_lanes(x, 1)


@intrinsic
def reduce_sum_four(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the horizontal sums of `a`, `b`, `c` and `d` in lanes 0 to 3."""

    def emit_ir(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        def add_adjacent_lanes(x: Any, y: Any) -> Any:  # Pairwise sums of `x`, followed by those of `y`.
            evens, odds = (ir.Constant(_INTS, list(range(parity, 2 * LANES, 2))) for parity in (0, 1))
            return builder.fadd(builder.shuffle_vector(x, y, evens), builder.shuffle_vector(x, y, odds))

        quarters = add_adjacent_lanes(add_adjacent_lanes(a, b), add_adjacent_lanes(c, d))
        halves = add_adjacent_lanes(quarters, quarters)
        return add_adjacent_lanes(halves, halves)

    return _VECTOR(a, b, c, d), _wrap_vector_emitter(emit_ir)


@jit_inline
def reduce_max(x: Vector) -> Vector:
    """Return the maximum of the lanes of `x`, broadcast to all lanes."""
    x = maximum(x, _rotate_lanes(x, 8))
    x = maximum(x, _rotate_lanes(x, 4))
    x = maximum(x, _rotate_lanes(x, 2))
    return maximum(x, _rotate_lanes(x, 1))


@jit_inline
def exp(x: Vector) -> Vector:
    """Return exp(`x`), flushed to zero for `x` < -60 to avoid slow subnormal arithmetic."""
    return select_if_less(x, -60, 0, compute_unclamped_exp(select_if_less(80, x, 80, x)))


@jit_inline
def compute_unclamped_exp(x: Vector) -> Vector:
    """Return exp(`x`) as 2^n 2^r, with integer n and |r| <= 1/2. Valid for `x` <= 80; saturates below -60."""
    exponent = maximum(x, -60) * 1.4426950408889634
    rounding_offset = 1.5 * 2**23 + 127  # Leaves n + 127, the biased exponent, in the low bits of the sum.
    shifted = exponent + rounding_offset
    r = exponent - (shifted - rounding_offset)
    series = ((((1.5403530e-4 * r + 1.3333558e-3) * r + 9.6181291e-3) * r + 5.5504109e-2) * r + 0.24022651) * r
    return ((series + 0.69314718) * r + 1) * _shift_to_exponent(shifted)


@jit_inline
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(0 - x))


@jit_inline
def tanh(x: Vector) -> Vector:
    return 1 - 2 / (1 + exp(2 * x))


@jit_inline
def accumulate_vector(array: Any, row: int, column: int, vector: Vector) -> None:
    store_vector(array, row, column, load_vector(array, row, column) + vector)
