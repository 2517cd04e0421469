"""Dropout whose CPU masks are slices of a precomputed pool, since sampling a mask costs more than a layer."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

POOL_SIZE = 1 << 22
MAX_MASK_SIZE = POOL_SIZE * 3 // 4  # Leaves about a million possible offsets.


class ScheduledDropoutRate(float):
    """Marks a dropout rate as an initial value, which the training schedule replaces at each step."""


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate, self.is_scheduled = rate, isinstance(rate, ScheduledDropoutRate)
        self.rate_tensor: Tensor | None = None
        """If set, a device scalar that replaces `rate`, so that a new rate does not recompile the enclosing layer."""

    @property
    def is_active(self) -> bool:
        return self.training and (self.rate_tensor is not None or self.rate > 0)

    def set_rate(self, rate: float) -> None:
        self.rate = rate
        if self.rate_tensor is not None:
            self.rate_tensor.fill_(rate)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Return dropout(`x`), plus `residual` if it is not None, in one pass."""
        if not self.is_active:
            return x if residual is None else residual + x
        if self.rate_tensor is not None:
            is_kept = torch.rand(x.shape, device=x.device) >= self.rate_tensor
            dropped = x * is_kept / (1 - self.rate_tensor)
        elif not x.is_cpu:
            dropped = nn.functional.dropout(x, self.rate)
        else:
            mask = self.sample_cpu_mask(x.shape, x.dtype)
            return x * mask if residual is None else torch.addcmul(residual, x, mask)
        return dropped if residual is None else residual + dropped

    def apply_relu_dropout(self, x: Tensor) -> Tensor:
        """Return dropout(relu(`x`)), modifying `x` in place."""
        if not self.is_active or not x.is_cpu:
            return self(x.relu_())
        return _ReluDropoutFunction.apply(x, self.sample_cpu_mask(x.shape, x.dtype), 1 / (1 - self.rate))

    def sample_cpu_mask(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Return a mask of `shape` that is 0 at dropped elements and 1 / (1 - rate) elsewhere."""
        element_count = math.prod(shape)
        if element_count > MAX_MASK_SIZE:
            return nn.functional.dropout(torch.ones(shape, dtype=dtype), self.rate)
        offset = int(torch.randint(POOL_SIZE - element_count, ()))
        return _get_mask_pool(self.rate, dtype)[offset : offset + element_count].view(shape)


class _ReluDropoutFunction(torch.autograd.Function):
    """Fused ReLU and dropout. It saves only the output, which is positive exactly where the gradient is nonzero."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.relu_().mul_(mask))
        ctx.scale = scale
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # Backward of ELU with no negative branch: gradient * scale where the output is positive.
        return torch.ops.aten.elu_backward(gradient, 0, ctx.scale, 0, True, *ctx.saved_tensors), None, None


@cache
def _get_mask_pool(rate: float, dtype: torch.dtype) -> Tensor:
    # With a fixed seed, the offsets are the only random state that a checkpoint must restore.
    is_kept = torch.rand(POOL_SIZE, generator=torch.Generator().manual_seed(0)) >= rate
    return is_kept.to(dtype) / (1 - rate)
