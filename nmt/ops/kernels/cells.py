"""Fused GRU and LSTM gate kernels. The backward pass recomputes the gates, which is faster than storing them."""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from nmt.ops.kernels import LANES
from nmt.ops.kernels.jit import (
    Array,
    allocate_aligned,
    get_thread_range,
    jit_inline,
    jit_nogil,
    jit_parallel,
    jit_single_threaded,
)
from nmt.ops.kernels.simd import Vector, load_vector, sigmoid, store_vector, tanh


class GRUStepFunction(torch.autograd.Function):
    """Maps the gate pre-activations `input_gates` and `hidden_gates`, and the state `h`, to the next `h`."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        input_gates, hidden_gates, h = (x.contiguous() for x in inputs)
        ctx.save_for_backward(input_gates, hidden_gates, h)
        _run_gru_forward(input_gates, hidden_gates, h, next_h := torch.empty_like(h))
        return next_h

    @staticmethod
    def backward(ctx: Any, d_next: Tensor) -> tuple[Tensor, ...]:
        gradients = tuple(map(torch.empty_like, inputs := ctx.saved_tensors))
        _run_gru_backward(d_next.contiguous(), *inputs, *gradients)
        return gradients


class LSTMStepFunction(torch.autograd.Function):
    """Maps the gate pre-activations `input_gates` and `hidden_gates`, and the cell state `c`, to the next `(h, c)`."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        input_gates, hidden_gates, c = (x.contiguous() for x in inputs)
        ctx.save_for_backward(input_gates, hidden_gates, c)
        _run_lstm_forward(input_gates, hidden_gates, c, next_h := torch.empty_like(c), next_c := torch.empty_like(c))
        return next_h, next_c

    @staticmethod
    def backward(ctx: Any, d_next_h: Tensor, d_next_c: Tensor) -> tuple[Tensor, ...]:
        input_gates, hidden_gates, c = ctx.saved_tensors
        d_gates, d_c = torch.empty_like(input_gates), torch.empty_like(c)
        _run_lstm_backward(d_next_h.contiguous(), d_next_c.contiguous(), input_gates, hidden_gates, c, d_gates, d_c)
        return d_gates, d_gates, d_c


@jit_inline
def _compute_gate(input_gates: Array, hidden_gates: Array, row: int, column: int) -> Vector:
    return sigmoid(load_vector(input_gates, row, column) + load_vector(hidden_gates, row, column))


@jit_inline
def _compute_gru_gates(input_gates: Array, hidden_gates: Array, row: int, i: int, dim: int) -> tuple[Vector, ...]:
    reset, update = (
        _compute_gate(input_gates, hidden_gates, row, i),
        _compute_gate(input_gates, hidden_gates, row, dim + i),
    )
    return (
        reset,
        update,
        tanh(load_vector(input_gates, row, 2 * dim + i) + reset * load_vector(hidden_gates, row, 2 * dim + i)),
    )


@jit_parallel
def _run_gru_forward(thread_count: int, input_gates: Array, hidden_gates: Array, h: Array, next_h: Array) -> None:
    row_count, dim = h.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            for i in range(0, dim, LANES):
                _, update, candidate = _compute_gru_gates(input_gates, hidden_gates, row, i, dim)
                store_vector(next_h, row, i, candidate + update * (load_vector(h, row, i) - candidate))


@jit_parallel
def _run_gru_backward(
    thread_count: int,
    d_next: Array,
    input_gates: Array,
    hidden_gates: Array,
    h: Array,
    d_input_gates: Array,
    d_hidden_gates: Array,
    d_h: Array,
) -> None:
    row_count, dim = h.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            for i in range(0, dim, LANES):
                reset, update, candidate = _compute_gru_gates(input_gates, hidden_gates, row, i, dim)
                d_output = load_vector(d_next, row, i)
                d_candidate = d_output * (1 - update) * (1 - candidate * candidate)
                d_reset = d_candidate * load_vector(hidden_gates, row, 2 * dim + i) * reset * (1 - reset)
                d_update = d_output * (load_vector(h, row, i) - candidate) * update * (1 - update)
                store_vector(d_h, row, i, d_output * update)
                store_vector(d_input_gates, row, i, d_reset)
                store_vector(d_hidden_gates, row, i, d_reset)
                store_vector(d_input_gates, row, dim + i, d_update)
                store_vector(d_hidden_gates, row, dim + i, d_update)
                store_vector(d_input_gates, row, 2 * dim + i, d_candidate)
                store_vector(d_hidden_gates, row, 2 * dim + i, d_candidate * reset)


@jit_inline
def _compute_lstm_gates(input_gates: Array, hidden_gates: Array, row: int, i: int, dim: int) -> tuple[Vector, ...]:
    return (
        _compute_gate(input_gates, hidden_gates, row, i),
        _compute_gate(input_gates, hidden_gates, row, dim + i),
        _compute_gate(input_gates, hidden_gates, row, 2 * dim + i),
        tanh(load_vector(input_gates, row, 3 * dim + i) + load_vector(hidden_gates, row, 3 * dim + i)),
    )


@jit_parallel
def _run_lstm_forward(
    thread_count: int, input_gates: Array, hidden_gates: Array, c: Array, next_h: Array, next_c: Array
) -> None:
    row_count, dim = c.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            for i in range(0, dim, LANES):
                input_gate, forget_gate, output_gate, candidate = _compute_lstm_gates(
                    input_gates, hidden_gates, row, i, dim
                )
                cell_state = forget_gate * load_vector(c, row, i) + input_gate * candidate
                store_vector(next_c, row, i, cell_state)
                store_vector(next_h, row, i, output_gate * tanh(cell_state))


@jit_parallel
def _run_lstm_backward(
    thread_count: int,
    d_next_h: Array,
    d_next_c: Array,
    input_gates: Array,
    hidden_gates: Array,
    c: Array,
    d_gates: Array,
    d_c: Array,
) -> None:
    row_count, dim = c.shape
    for thread_index in prange(thread_count):
        for row in get_thread_range(thread_index, thread_count, row_count):
            for i in range(0, dim, LANES):
                input_gate, forget_gate, output_gate, candidate = _compute_lstm_gates(
                    input_gates, hidden_gates, row, i, dim
                )
                previous_c, d_output = load_vector(c, row, i), load_vector(d_next_h, row, i)
                tanh_c = tanh(forget_gate * previous_c + input_gate * candidate)
                d_cell_state = load_vector(d_next_c, row, i) + d_output * output_gate * (1 - tanh_c * tanh_c)
                store_vector(d_c, row, i, d_cell_state * forget_gate)
                store_vector(d_gates, row, i, d_cell_state * candidate * input_gate * (1 - input_gate))
                store_vector(d_gates, row, dim + i, d_cell_state * previous_c * forget_gate * (1 - forget_gate))
                store_vector(d_gates, row, 2 * dim + i, d_output * tanh_c * output_gate * (1 - output_gate))
                store_vector(d_gates, row, 3 * dim + i, d_cell_state * input_gate * (1 - candidate * candidate))


_run_gru_serial, _run_lstm_serial = jit_single_threaded(_run_gru_forward), jit_single_threaded(_run_lstm_forward)


@jit_nogil
def compute_gru_state(input_gates: Array, hidden_gates: Array, h: Array) -> tuple[Array]:
    next_h = allocate_aligned(*h.shape)
    _run_gru_serial(1, input_gates, hidden_gates, h, next_h)
    return (next_h,)


@jit_nogil
def compute_lstm_state(input_gates: Array, hidden_gates: Array, c: Array) -> tuple[Array, Array]:
    next_h, next_c = allocate_aligned(*c.shape), allocate_aligned(*c.shape)
    _run_lstm_serial(1, input_gates, hidden_gates, c, next_h, next_c)
    return next_h, next_c
