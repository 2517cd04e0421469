"""A linear layer that, inside a time loop, computes its weight gradient once for all steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from nmt.ops.batch_layout import ROW_MULTIPLE
from nmt.ops.deferred_gradients import DeferredGradientFunction, get_or_create_loop_state, is_deferring_gradients
from nmt.ops.matmul import apply_linear, compute_weight_gradient, prepack_weight, should_use_onednn

_should_initialize_weights = ContextVar("should_initialize_weights", default=True)


@contextmanager
def skip_weight_initialization() -> Iterator[None]:
    """Leave new `Linear` weights and embeddings uninitialized. Their memory is not resident until it is written."""
    token = _should_initialize_weights.set(False)
    try:
        yield
    finally:
        _should_initialize_weights.reset(token)


def create_embedding_matrix(row_count: int, dim: int) -> Tensor:
    """Return (row_count, dim) Gaussian vectors with a norm of about 1, unless inside `skip_weight_initialization`."""
    matrix = torch.empty(row_count, dim)
    return matrix.normal_().mul_(dim**-0.5) if _should_initialize_weights.get() else matrix


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        if _should_initialize_weights.get():
            nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if is_deferring_gradients():
            accumulator, autograd_anchor = get_or_create_loop_state(self, self._create_accumulator)
            return _RecurrentLinearFunction.apply(x, autograd_anchor, accumulator)
        if torch.is_grad_enabled() and should_use_onednn(x):
            return _OneDnnLinearFunction.apply(x, self.weight, self.bias)
        return super().forward(x)

    def _create_accumulator(self) -> tuple["_WeightGradientAccumulator", Tensor]:
        accumulator = _WeightGradientAccumulator(self.weight, self.bias)
        return accumulator, DeferredGradientFunction.apply(accumulator.compute_gradients, self.weight, self.bias)


class _OneDnnLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return apply_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (needs_dx, needs_d_weight, needs_d_bias) = ctx.saved_tensors, ctx.needs_input_grad
        d_weight = compute_weight_gradient(dy.flatten(0, -2), x.flatten(0, -2)) if needs_d_weight else None
        d_bias = dy.flatten(0, -2).sum(dim=0) if needs_d_bias else None
        return apply_linear(dy, weight.T) if needs_dx else None, d_weight, d_bias


class _WeightGradientAccumulator:
    """Collects each step's input and output gradient, to compute dW = sum_t dy_t^T x_t in one matmul."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.transposed_weight, self.bias = prepack_weight(weight), prepack_weight(weight.T), bias
        self.is_weight_frozen = not weight.requires_grad
        self.steps: list[tuple[Tensor, Tensor]] = []

    def compute_gradients(self) -> tuple[Tensor | None, Tensor | None]:
        output_gradients, inputs = zip(*self.steps, strict=True)
        self.steps.clear()
        # Zero-pad the row count to a multiple, to limit the number of distinct matmul shapes.
        padding_row_count = -sum(map(len, inputs)) % ROW_MULTIPLE
        dy, x = (
            torch.cat([*steps, steps[0].new_zeros(padding_row_count, steps[0].size(1))])
            for steps in (output_gradients, inputs)
        )
        d_weight = None if self.is_weight_frozen else compute_weight_gradient(dy, x)
        return d_weight, None if self.bias is None else dy.sum(dim=0)


class _RecurrentLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, _: Tensor, accumulator: _WeightGradientAccumulator) -> Tensor:
        ctx.save_for_backward(x)
        ctx.accumulator = accumulator
        return apply_linear(x, accumulator.weight, accumulator.bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        (x,) = ctx.saved_tensors
        if ctx.needs_input_grad[1]:  # False if the layer is frozen
            ctx.accumulator.steps.append((dy.flatten(0, -2), x.flatten(0, -2)))
        return apply_linear(dy, ctx.accumulator.transposed_weight), None, None
