"""Operations on pytrees: nested tuples with tensor leaves, the form of every model's decoder state."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor


def map_tensors(function: Callable[[Tensor], Any], pytree: Any) -> Any:
    """Return a copy of `pytree` with `function` applied to each tensor. Other leaves are unchanged."""
    if isinstance(pytree, tuple):
        build_tuple = getattr(pytree, "_make", tuple)  # Preserves the type of a named tuple.
        return build_tuple(map_tensors(function, child) for child in pytree)
    return function(pytree) if isinstance(pytree, Tensor) else pytree


def select_batch_rows[PyTree](pytree: PyTree, rows: Tensor | slice) -> PyTree:
    """Return a copy of `pytree` with each tensor indexed by `rows` along its first axis."""
    return map_tensors(lambda x: x[rows] if isinstance(rows, slice) else x.index_select(0, rows), pytree)


def iterate_tensors(pytree: Any, like: Any = ...) -> Iterator[Tensor]:
    """Yield the tensors of `pytree` depth-first. With the pytree `like`, yield only where `like` has a tensor."""
    like = pytree if like is ... else like
    if isinstance(like, Tensor):
        yield pytree
    elif isinstance(like, tuple):
        for child, like_child in zip(pytree, like, strict=True):
            yield from iterate_tensors(child, like_child)
