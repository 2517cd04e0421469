"""Deferred computation of the gradients of tensors that all steps of a time loop share."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_loop_states: ContextVar[dict[Hashable, Any] | None] = ContextVar("loop_states", default=None)


@contextmanager
def defer_gradients() -> Iterator[None]:
    """Within this context, ops accumulate each step's contribution to a shared tensor's gradient outside autograd."""
    token = _loop_states.set({} if torch.is_grad_enabled() else None)
    try:
        yield
    finally:
        _loop_states.reset(token)


def is_deferring_gradients() -> bool:
    return (
        not torch.compiler.is_compiling() and _loop_states.get() is not None
    )  # `torch.compile` cannot trace a ContextVar.


def get_or_create_loop_state[State](key: Hashable, create_state: Callable[[], State]) -> State:
    """Return the state stored under `key` in the current `defer_gradients` context, calling `create_state` once."""
    states = _loop_states.get()
    assert states is not None
    if key not in states:
        states[key] = create_state()
    return states[key]


class DeferredGradientFunction(torch.autograd.Function):
    """Returns an empty anchor tensor whose backward pass gets the gradients of `shared_tensors` from a callback.

    Each step takes the anchor as an input and returns no gradient for it, so autograd calls `compute_gradients` after
    the backward passes of all steps.
    """

    @staticmethod
    def forward(
        ctx: Any, compute_gradients: Callable[[], tuple[Tensor | None, ...]], *shared_tensors: Tensor
    ) -> Tensor:
        ctx.compute_gradients = compute_gradients
        ctx.set_materialize_grads(False)
        return shared_tensors[0].new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        return None, *ctx.compute_gradients()
