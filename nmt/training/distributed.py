"""Communication between the processes of a torchrun job. Rank 0 runs the loop; other ranks only compute gradients.

`all_gather_object` also propagates errors: a failing rank sends its exception to the next collective, and every rank
raises it. Each step starts with that collective, so no rank blocks indefinitely.
"""

import atexit
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from nmt.errors import UserError
from nmt.ops.devices import resolve_device
from nmt.training.interrupts import TrainingInterrupted

# Other ranks block in a collective while rank 0 preprocesses or validates. Gloo reports an exited rank immediately.
COLLECTIVE_TIMEOUT = timedelta(days=1)
SCALAR_TYPES: tuple[type, ...] = bool, float  # each step exchanges a learning rate and an interrupt flag


class DistributedContext:
    """Rank, world size and collectives of a torchrun job. With `world_size` 1, collectives return their input."""

    def __init__(self, rank: int = 0, world_size: int = 1) -> None:
        self.rank, self.world_size = rank, world_size
        self.is_main_process = rank == 0
        self._propagated_error: BaseException | None = None

    def resolve_device(self, name: str) -> torch.device:
        """Return the device for `name`. On CUDA, each process uses the GPU of its local rank."""
        device = resolve_device(name)
        if self.world_size > 1 and device.type == "cuda":
            if device.index is not None:
                raise UserError(
                    f"training.device must have no index under torchrun, but is {name!r}. "
                    "Set training.device=cuda, and select GPUs with CUDA_VISIBLE_DEVICES."
                )
            device = resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
            torch.cuda.set_device(device)
        return device

    def all_gather_object(self, value: Any) -> list[Any]:
        """Return the small `value` of every process, by rank. If one is an exception, raise it on all ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            try:
                values = self._all_gather(value)
            except RuntimeError as error:
                self._propagated_error = UserError("Another rank has exited. Repeat the command to resume.")
                raise self._propagated_error from error
        if errors := [value for value in values if isinstance(value, BaseException)]:
            self._propagated_error = errors[0]
            atexit.register(dist.barrier, self._gloo)  # torchrun kills all ranks when one exits, even mid-output
            raise errors[0]
        return values

    def _all_gather(self, value: Any) -> list[Any]:
        """All-gather `value` as a `(type index, scalar)` tensor, and pickle only if a rank has another type."""
        type_index = SCALAR_TYPES.index(type(value)) if type(value) in SCALAR_TYPES else -1
        message = torch.tensor([type_index, value if type_index >= 0 else 0], dtype=torch.float64)
        messages = [torch.empty_like(message) for _ in range(self.world_size)]
        dist.all_gather(messages, message, self._gloo)
        received_messages = torch.stack(messages).tolist()
        if all(index >= 0 for index, _ in received_messages):
            return [SCALAR_TYPES[int(index)](scalar) for index, scalar in received_messages]
        values = [value] * self.world_size
        dist.all_gather_object(values, value, self._gloo)
        return values

    def broadcast_object(self, value: Any) -> Any:
        """Return the `value` of rank 0, which may be large."""
        self.all_gather_object(None)
        object_list = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(object_list, 0, self._gloo)
        return value if self.is_main_process else object_list[0]

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Send a `UserError`, `OSError` or interrupt from the body to the other ranks, and re-raise it."""
        try:
            yield
        except (UserError, OSError, TrainingInterrupted) as error:
            if self.world_size > 1 and error is not self._propagated_error:
                self.all_gather_object(error)
            raise

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all ranks, in place on its device, and return it."""
        if self.world_size > 1:
            dist.all_reduce(tensor, group=self.get_group(tensor.device))
        return tensor

    def get_group(self, device: torch.device) -> Any:
        """Return the process group for collectives on tensors of `device`."""
        return self._nccl if device.type == "cuda" else self._gloo

    @cached_property
    def _gloo(self) -> Any:
        """The group for control messages on any device, so that they never synchronize with a GPU."""
        return dist.new_group(backend="gloo", timeout=COLLECTIVE_TIMEOUT)

    @cached_property
    def _nccl(self) -> Any:
        return dist.new_group(backend="nccl")


def is_distributed_launch() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@cache
def init_distributed() -> DistributedContext:
    """Return this process's context, initializing the process group under torchrun."""
    if not is_distributed_launch():
        return DistributedContext()
    if not dist.is_initialized():
        dist.init_process_group("gloo")
        atexit.register(dist.destroy_process_group)
    distributed = DistributedContext(dist.get_rank(), dist.get_world_size())
    distributed.all_gather_object(None)  # connect the ranks before any starts a long task
    if not distributed.is_main_process:
        logging.getLogger("nmt").setLevel(logging.ERROR)
    return distributed
