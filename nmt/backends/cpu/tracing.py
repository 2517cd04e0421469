"""Tracing of a function on tensors into a graph of functions on numpy arrays.

A decoder step spends more time in `nn.Module` calls and torch's dispatcher than in arithmetic. Its traced graph is a
flat list of kernel calls, and is valid for any row count.
"""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, wrap_torch_function

from nmt.backends.cpu.graph_executor import GraphExecutor, Instruction
from nmt.backends.cpu.kernels.elementwise import add_arrays, gelu, gelu_tanh, multiply_arrays, relu, swish
from nmt.ops.kernels import LANES


@wrap_torch_function(lambda *arguments: arguments)
def call_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the array `function` with tensor `arguments`, and return tensors. It is traced as one instruction."""
    result = function(*(x.contiguous().numpy() if isinstance(x, Tensor) else x for x in arguments))
    return tuple(map(torch.from_numpy, result)) if isinstance(result, tuple) else torch.from_numpy(result)


def _compute_sigmoid(x: np.ndarray) -> np.ndarray:
    return np.tanh(x / 2) / 2 + 0.5


def _compute_glu(x: np.ndarray) -> np.ndarray:
    half_dim = x.shape[-1] // 2
    return x[..., :half_dim] * _compute_sigmoid(x[..., half_dim:])


def _concatenate_arrays(axis: int, *arrays: np.ndarray) -> np.ndarray:
    return np.concatenate(arrays, axis)


def _multiply_by_vector(x: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return (x * vector).sum(axis=-1)  # the rounding of a BLAS call would depend on the row count


def _is_simd_matrix(x: Tensor) -> bool:
    """Return whether `x` is a float32 matrix with a multiple of `LANES` columns, as elementwise kernels require."""
    return x.dim() == 2 and x.size(1) % LANES == 0 and x.dtype == torch.float32


def _are_matching_simd_matrices(x: Tensor, y: Any) -> bool:
    return isinstance(y, Tensor) and x.shape == y.shape and _is_simd_matrix(x) and _is_simd_matrix(y)


def _is_column_axis(x: Tensor, dim: int) -> bool:
    return dim % x.dim() > 0


def _is_column_index(index: Any) -> bool:
    """Return whether `index` is a basic index that selects all rows."""
    is_basic = isinstance(index, tuple) and all(entry is None or isinstance(entry, int | slice) for entry in index)
    return is_basic and index[0] == slice(None)


def _convert_embedding(ids: Tensor, table: Tensor, max_norm: float | None = None, **gradient_options: Any) -> Any:
    return max_norm is None and (np.ndarray.take, table, ids, 0)


# The supported torch functions. Each entry maps a call's arguments to a function on arrays and its arguments, or to
# False for values that it does not support. Arguments that are missing from an entry's signature are unsupported too.
_ARRAY_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: (add_arrays if _are_matching_simd_matrices(x, y) else np.add, x, y),
    "mul": lambda x, y: (multiply_arrays if _are_matching_simd_matrices(x, y) else np.multiply, x, y),
    "maximum": lambda x, y: (np.maximum, x, y),
    "minimum": lambda x, y: (np.minimum, x, y),
    "relu": lambda x, inplace=False: _is_simd_matrix(x) and (relu, x),
    "silu": lambda x, inplace=False: _is_simd_matrix(x) and (swish, x),
    "gelu": lambda x, approximate="none": _is_simd_matrix(x) and (gelu if approximate == "none" else gelu_tanh, x),
    "tanh": lambda x: (np.tanh, x),
    "sigmoid": lambda x: (_compute_sigmoid, x),
    "glu": lambda x, dim=-1: dim in (-1, x.dim() - 1) and _is_column_axis(x, dim) and (_compute_glu, x),
    "matmul": lambda x, vector: x.dim() > vector.dim() == 1 and (_multiply_by_vector, x, vector),
    "cat": lambda tensors, dim: _is_column_axis(tensors[0], dim) and (_concatenate_arrays, dim, *tensors),
    "chunk": lambda x, chunks, dim: (
        _is_column_axis(x, dim) and x.size(dim) % chunks == 0 and (np.split, x, chunks, dim)
    ),
    "getitem": lambda x, index: _is_column_index(index) and (getitem, x, index),
    "embedding": _convert_embedding,
}
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "unsqueeze", "expand", "to"}
_METADATA_QUERIES = {"size", "dim", "len", "shape", "ndim", "dtype", "device", "is_cpu", "is_cuda"}


class UnsupportedOperationError(Exception):
    """The function applies an operation to its inputs that a traced graph cannot reproduce."""


def trace_function(function: Callable[..., Sequence[Tensor]], example_inputs: Sequence[Any]) -> GraphExecutor:
    """Return the graph of `function(*example_inputs)`, which must return a sequence of tensors.

    Raises `UnsupportedOperationError` for any operation on the inputs, or argument of one, that is not listed above.
    """
    with _Tracer(example_inputs) as tracer:
        results = function(*example_inputs)
    output_slots = list(map(tracer.get_slot, results))
    values = [x.detach().numpy() if isinstance(x, Tensor) else x for x in tracer.values]
    return GraphExecutor(len(example_inputs), values, tracer.instructions, output_slots)


def _convert_call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple:
    try:
        instruction = name in _ARRAY_IMPLEMENTATIONS and _ARRAY_IMPLEMENTATIONS[name](*args, **kwargs)
    except TypeError as error:  # arguments outside the signature
        raise UnsupportedOperationError(name) from error
    if not instruction:
        raise UnsupportedOperationError(name)
    return instruction


class _Tracer(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Any]) -> None:
        self.values = list(inputs)  # by slot
        self.instructions: list[Instruction] = []
        self._variable_slots = {id(x): slot for slot, x in enumerate(inputs)}
        self._reshape_bases: dict[int, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not self._has_variable((*args, *kwargs.values())):
            return result
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        if name == call_kernel.__name__:
            self._add_instruction(result, *args)
        elif name in _RESHAPES:
            if result is not args[0]:
                self._trace_reshape(result, args[0])
        elif name not in _METADATA_QUERIES:
            self._add_instruction(result, *_convert_call(name, args, kwargs))
        return result

    def _has_variable(self, operands: Sequence[Any]) -> bool:
        return any(
            id(operand) in self._variable_slots or (isinstance(operand, list | tuple) and self._has_variable(operand))
            for operand in operands
        )

    def _trace_reshape(self, result: Tensor, x: Tensor) -> None:
        """Trace the reshape of `x` to `result`. A return to the original shape reuses the slot, with no instruction."""
        preserves_rows = result.dim() > 0 and (len(result) > 1 or len(x) == 1)
        if (result.numel(), result.dtype) != (x.numel(), x.dtype) or not preserves_rows:
            raise UnsupportedOperationError(f"{x.dtype} {list(x.shape)} to {result.dtype} {list(result.shape)}")
        base = self._reshape_bases[id(result)] = self._reshape_bases.get(id(x), x)
        if result.shape == base.shape:
            self._variable_slots[id(result)] = self.get_slot(base)
            self.values.append(result)  # the reference prevents reuse of its id
        else:
            self._add_instruction(result, np.ndarray.reshape, base, (-1, *result.shape[1:]))

    def get_slot(self, x: Any) -> int:
        """Return the slot of the variable `x`, or a new slot if `x` is a constant."""
        if id(x) in self._variable_slots:
            return self._variable_slots[id(x)]
        self.values.append(x)
        return len(self.values) - 1

    def _add_instruction(self, result: Any, function: Callable[..., Any], *arguments: Any) -> None:
        slots = list(map(self.get_slot, arguments))
        self._variable_slots[id(result)] = len(self.values)
        self.instructions.append(Instruction(function, slots, len(self.values)))
        self.values.append(result)
        for index, element in enumerate(() if isinstance(result, Tensor) else result):
            self._add_instruction(element, getitem, result, index)
