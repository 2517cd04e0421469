"""CUDA graph capture, which replaces the launches of a function's kernels with a single launch."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nmt.ops.pytree import iterate_tensors, map_tensors

MAX_GRAPH_COUNT = 256


class _CapturedCall(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Any
    byte_count: int  # of the tensors that the graph keeps allocated


class GraphedFunction:
    """Runs `function` through one CUDA graph for each signature of its arguments. On other devices it is a plain call.

    The arguments are pytrees whose leaves are tensors on `device` or hashable values. The first call with a signature
    runs eagerly, which completes lazy initialization and compilation; the second is captured. `function` must not
    synchronize with the host. The tensors that a call returns are valid until the next call.

    max_bytes: the least recently used graphs are dropped when the inputs and outputs of all graphs exceed this
    """

    def __init__(self, function: Callable[..., Any], device: torch.device, max_bytes: float = math.inf) -> None:
        self.function, self.device, self.max_bytes = function, device, max_bytes
        self._seen_signatures: set[Hashable] = set()
        self._calls: OrderedDict[Hashable, _CapturedCall] = OrderedDict()

    def __call__(self, *arguments: Any) -> Any:
        if self.device.type != "cuda":
            return self.function(*arguments)
        signature = map_tensors(lambda tensor: (tensor.shape, tensor.dtype), arguments)
        if signature not in self._seen_signatures:
            with self._use_capture_stream():
                output = self.function(*arguments)
            self._seen_signatures.add(signature)
            return output
        if signature not in self._calls:
            self._calls[signature] = self._capture_call(arguments)
            self._evict_graphs()
        self._calls.move_to_end(signature)
        call = self._calls[signature]
        copy_tensors(call.inputs, arguments)
        call.graph.replay()
        return call.output

    def clear_graphs(self) -> None:
        """Drop every graph. Call it when `function` depends on a host value that has changed."""
        self._calls.clear()
        self._seen_signatures.clear()

    def _capture_call(self, arguments: tuple[Any, ...]) -> _CapturedCall:
        graph, arguments = torch.cuda.CUDAGraph(), map_tensors(Tensor.clone, arguments)
        # Graphs run one at a time, so they share one memory pool for their intermediate tensors.
        pool = next(iter(self._calls.values())).graph.pool() if self._calls else None
        with self._use_capture_stream():
            # `torch.cuda.graph` would also synchronize and empty the allocator's cache, which is slow.
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                output = self.function(*arguments)
            finally:
                graph.capture_end()
        byte_count = count_bytes(tuple({*iterate_tensors((arguments, output))}))
        return _CapturedCall(graph, [*iterate_tensors(arguments)], output, byte_count)

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        """Switch to a side stream, since the default stream cannot be captured, and order it with the current stream.

        Eager calls use it too: cuBLAS workspaces and autograd nodes belong to the stream that created them.
        """
        current_stream = torch.cuda.current_stream(self.device)
        self._capture_stream.wait_stream(current_stream)
        try:
            with torch.cuda.stream(self._capture_stream):
                yield
        finally:
            current_stream.wait_stream(self._capture_stream)

    @cached_property
    def _capture_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    def _evict_graphs(self) -> None:
        while len(self._calls) > 1 and (
            len(self._calls) > MAX_GRAPH_COUNT or sum(call.byte_count for call in self._calls.values()) > self.max_bytes
        ):
            self._calls.popitem(last=False)


def copy_tensors(destinations: list[Tensor], source: Any) -> None:
    """Copy the tensors of the pytree `source` into `destinations`, except those that are their own destination."""
    for destination, tensor in zip(destinations, iterate_tensors(source), strict=True):
        if destination is not tensor:
            destination.copy_(tensor)


def count_bytes(pytree: Any) -> int:
    return sum(tensor.nbytes for tensor in iterate_tensors(pytree))
