"""Recurrent cells. The input projection is a separate module, so that it can be computed outside the time loop."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from nmt.ops import kernels
from nmt.ops.linear import Linear

CellState = tuple[Tensor, ...]  # Each is (batch, ...). The first is the cell's output.


class Cell(nn.Module):
    gate_count: ClassVar[int]
    state_vector_count: ClassVar[int]

    def __init__(self, input_dim: int, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.project = Linear(input_dim, self.gate_count * dim)
        self.recur = Linear(dim, self.gate_count * dim, bias=False)

    def init_state(self, vectors: Tensor) -> CellState:
        """Return the initial state, split from `vectors` (batch, state_vector_count * dim)."""
        return vectors.chunk(self.state_vector_count, dim=1)

    def forward(self, projected: Tensor, state: CellState) -> CellState:
        """Return the state that follows `state`, where `projected` is `self.project(input)`."""
        raise NotImplementedError

    @staticmethod
    def apply_gates(projected: Tensor, recurrent: Tensor, previous: Tensor) -> CellState:
        """Return the next state from the gate pre-activations. `torch.compile` fuses this into one kernel.

        projected, recurrent: (batch, gate_count * dim) the projections of the input and of the previous output
        previous:             (batch, dim) the previous hidden state of a GRU, or the previous cell state of an LSTM
        """
        raise NotImplementedError


class GRU(Cell):
    """GRU cell (Cho et al., 2014), with the reset gate applied after the matmul, as in `torch.nn.GRU`."""

    gate_count, state_vector_count = 3, 1

    def forward(self, projected: Tensor, state: CellState) -> CellState:
        (h,) = state
        if kernels.can_use_cpu_kernels(h, self.dim):
            from nmt.ops.kernels.cells import GRUStepFunction

            return (GRUStepFunction.apply(projected, self.recur(h), h),)
        return self.apply_gates(projected, self.recur(h), h.contiguous())

    @staticmethod
    def apply_gates(projected: Tensor, recurrent: Tensor, previous: Tensor) -> CellState:
        split_sizes = [2 * previous.size(1), previous.size(1)]
        (x_gates, x_candidate), (h_gates, h_candidate) = (
            projected.split(split_sizes, dim=1),
            recurrent.split(split_sizes, dim=1),
        )
        reset, update = (x_gates + h_gates).sigmoid_().chunk(2, dim=1)
        return (torch.lerp(torch.addcmul(x_candidate, reset, h_candidate).tanh_(), previous, update),)


class LSTM(Cell):
    """LSTM cell (Hochreiter and Schmidhuber, 1997), with the forget gate's bias initialized to 1."""

    gate_count, state_vector_count = 4, 2

    def __init__(self, input_dim: int, dim: int) -> None:
        super().__init__(input_dim, dim)
        nn.init.ones_(self.project.bias[dim : 2 * dim])

    def forward(self, projected: Tensor, state: CellState) -> CellState:
        h, c = state
        if kernels.can_use_cpu_kernels(c, self.dim):
            from nmt.ops.kernels.cells import LSTMStepFunction

            return LSTMStepFunction.apply(projected, self.recur(h), c)
        return self.apply_gates(projected, self.recur(h), c.contiguous())

    @staticmethod
    def apply_gates(projected: Tensor, recurrent: Tensor, previous: Tensor) -> CellState:
        gates, candidate = (projected + recurrent).split([3 * previous.size(1), previous.size(1)], dim=1)
        input_gate, forget_gate, output_gate = gates.contiguous().sigmoid().chunk(3, dim=1)
        c = torch.addcmul(forget_gate * previous, input_gate, candidate.contiguous().tanh())
        return output_gate * c.tanh(), c
