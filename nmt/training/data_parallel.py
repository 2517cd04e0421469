"""DistributedDataParallel for a loss module whose set of used parameters may change from batch to batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


class DataParallelLoss:
    """Wraps `module`, which returns (loss, other output), so that the backward pass averages the ranks' gradients."""

    def __init__(self, module: nn.Module, process_group: Any) -> None:
        self._process_group, self._buffers = process_group, list(module.buffers())
        self._parallel_module = nn.parallel.DistributedDataParallel(_LinkedLoss(module), process_group=process_group)
        self._parallel_module.broadcast_buffers = False
        # DDP rebuilds its buckets in the order in which the first backward pass yields gradients. That order must not
        # depend on a batch, or a resumed run would sum in another order. The second call performs the rebuild.
        for _ in range(2):
            self._parallel_module()[0].backward()
            module.zero_grad()

    def __call__(self, *arguments: Any) -> tuple[Tensor, Any]:
        return self._parallel_module(*arguments)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        with self._parallel_module.no_sync():
            yield

    def broadcast_buffers(self) -> None:
        """Copy rank 0's buffers to all ranks. DDP would do so in a forward pass, which one rank alone may repeat."""
        for buffer in self._buffers:
            dist.broadcast(buffer, 0, self._process_group)


class _LinkedLoss(nn.Module):
    """Makes every parameter an input of the loss, so that DDP need not search for unused parameters at each step."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self._trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]

    def forward(self, *arguments: Any) -> tuple[Tensor, Any]:
        """With no `arguments`, return a constant loss whose backward pass reaches the parameters in reverse order."""
        if arguments:
            loss, other_output = self.module(*arguments)
            return _LinkFunction.apply(loss, *self._trainable), other_output
        loss = self._trainable[0].new_zeros(())
        for parameter in self._trainable:
            loss = _LinkFunction.apply(loss, parameter)
        return loss, None


class _LinkFunction(torch.autograd.Function):
    """Returns `loss` unchanged. The backward pass visits `parameters`, and adds nothing to their gradients."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * (len(ctx.needs_input_grad) - 1)
