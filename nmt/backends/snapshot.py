"""Comparable snapshots of the model state that a lowered copy depends on."""

from collections.abc import Iterable
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from xxhash import xxh3_64_intdigest

CONTAINER_TYPES = nn.Module, dict, list, tuple
_SCALAR_TYPES = frozenset({type(None), bool, int, float, str})
_HOOK_ATTRIBUTES = frozenset(vars(nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}


class ModelSnapshot(NamedTuple):
    values: list[Any]
    """Module classes, attributes and tensor checksums. Equal values compute the same function."""
    addresses: list[int]
    """The ids of the modules and tensors, and the data pointers that a lowered copy shares with the model."""
    objects: list[Any]
    """All visited objects. These references prevent reuse of the addresses."""

    @property
    def modules(self) -> list[nn.Module]:
        return [obj for obj in self.objects if isinstance(obj, nn.Module)]


def create_snapshot(models: Iterable[nn.Module]) -> ModelSnapshot:
    """Return a snapshot of `models`. It hashes all weights, since `Tensor._version` misses writes through `.data`."""
    snapshot = ModelSnapshot([], [], collect_objects(models))
    for obj in snapshot.objects:
        if type(obj) in _SCALAR_TYPES:
            snapshot.values.append(obj)
        elif isinstance(obj, nn.Module):
            snapshot.values.append(type(obj))
            snapshot.addresses.append(id(obj))
        elif isinstance(obj, dict | list | tuple):
            snapshot.values.append(len(obj))
        elif is_dense_tensor(obj):
            snapshot.values.append((obj.shape, obj.dtype, obj.device, _compute_checksum(obj)))
            snapshot.addresses.extend((id(obj), obj.data_ptr()))
        else:  # a lowered copy shares the object, so mutations of it need no detection
            snapshot.values.append(id(obj))
    return snapshot


def collect_objects(models: Iterable[nn.Module]) -> list[Any]:
    """Return `models`, and all names and values that are reachable through `CONTAINER_TYPES`, breadth first."""
    objects: list[Any] = list(models)
    visited_ids = set()
    for obj in objects:
        if type(obj) in _SCALAR_TYPES or not isinstance(obj, CONTAINER_TYPES) or id(obj) in visited_ids:
            continue
        visited_ids.add(id(obj))
        children = get_attributes(obj) if isinstance(obj, nn.Module) else obj
        objects += children  # the list is also the queue
        if isinstance(children, dict):
            objects += children.values()
    return objects


def get_attributes(module: nn.Module) -> dict[str, Any]:
    """Return the instance attributes of `module`, without hooks and restored methods."""
    return {
        name: value
        for name, value in vars(module).items()
        if name not in _HOOK_ATTRIBUTES and not (type(value) is MethodType and is_restored_method(module, name, value))
    }


def is_restored_method(module: nn.Module, name: str, value: Any) -> bool:
    """Return whether `value` is the bound class method `name`, as after `module.forward = original_forward`."""
    is_bound = type(value) is MethodType and value.__self__ is module
    return is_bound and value.__func__ is getattr(type(module), name, None)


def is_dense_tensor(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_quantized


def _compute_checksum(tensor: Tensor) -> int:
    data = tensor.detach().contiguous().view(-1).view(torch.uint8)
    if tensor.is_cpu:
        return xxh3_64_intdigest(data.numpy().data)
    words = data.view(torch.int32) if len(data) % 4 == 0 else data  # summed on the device, weighted by position
    return int((words * torch.arange(1, len(words) + 1, device=words.device)).sum())
