"""Numba decorators that compile and cache kernels, and run them on PyTorch's thread pool."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

from nmt.ops.kernels import LANES

logger = logging.getLogger(__name__)

# With OpenMP, numba and PyTorch use the same thread pool. Two pools would compete for the cores.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
_torch_thread_count = torch.get_num_threads()
_MAX_THREAD_COUNT = numba.get_num_threads()  # Starts the pool, and overwrites OpenMP's thread count.
torch.set_num_threads(_torch_thread_count)

# Numba invalidates a cached kernel only when its own file changes, although it inlines functions from other files.
# Each kernel's name therefore includes a hash of all `kernels` directories.
_KERNEL_FILES = sorted(Path(__file__).parents[2].glob("**/kernels/*.py"))
_SOURCE_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, _KERNEL_FILES))).hexdigest()[:8]

Array = Any  # Type alias for the arrays of compiled functions.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # Omitting wrappers reduces compile time.
jit_allocating = numba.njit(**_OPTIONS, no_cpython_wrapper=True)
# These allocate no arrays, so they disable reference counting, which costs an atomic instruction per array.
jit_subroutine = numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False)
jit_inline = numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False, forceinline=True)
jit_inline_ir = numba.njit(inline="always")  # Inlined before type inference, so it accepts function arguments.


class _CompilationListener(event.Listener):
    """Logs that compilation has started, since the first run after installation would otherwise appear to hang."""

    def on_start(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"].py_func.__qualname__.endswith(_SOURCE_HASH):
            _log_compilation_once()

    def on_end(self, compile_event: Any) -> None:
        pass


@cache
def _log_compilation_once() -> None:
    logger.info("Compiling kernels for this CPU, which can take a minute. They are cached for later runs.")


event.register("numba:compile", _CompilationListener())


def get_thread_count() -> int:
    """Return PyTorch's intra-op thread count, capped at the size of numba's thread pool."""
    return min(torch.get_num_threads(), _MAX_THREAD_COUNT)


def jit_parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function(thread_count, *arguments)`, which divides its work among `thread_count` threads.

    The returned callable takes only `arguments`. Tensors must be contiguous, and are passed to `function` as arrays.
    """
    compiled = _jit_cached(function, parallel=True)

    @wraps(function)
    def launch_kernel(*arguments: Any) -> None:
        numba.set_num_threads(thread_count := get_thread_count())
        compiled(
            thread_count,
            *(_convert_to_array(argument) if isinstance(argument, Tensor) else argument for argument in arguments),
        )

    return launch_kernel


def jit_nogil(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile and cache the single-threaded `function`, which releases the GIL while it runs."""
    return _jit_cached(function, nogil=True)


def jit_with_gil(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile and cache `function` without releasing the GIL, for calls that are shorter than a thread switch."""
    return _jit_cached(function)


def jit_single_threaded(parallel_kernel: Any) -> Callable[..., None]:
    """Recompile a `jit_parallel` kernel as a subroutine, which a `jit_nogil` function calls with `thread_count=1`."""
    return jit_subroutine(parallel_kernel.__wrapped__)


def _jit_cached(function: Callable[..., Any], **options: bool) -> Any:
    function.__qualname__ += f"_{_SOURCE_HASH}"
    compiled = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # No cache directory is writable.
        compiled.enable_caching()
    return compiled


def _convert_to_array(tensor: Tensor) -> Any:
    assert tensor.is_contiguous()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor.detach()).numpy()


def allocate_aligned_array(row_count: int, column_count: int) -> Array:
    """Return an uninitialized fp32 (row_count, column_count) array, aligned so that no vector spans two cache lines."""
    buffer = np.empty(row_count * column_count + LANES, np.float32)
    offset = LANES - np.int64(buffer.ctypes.data) // 4 % LANES
    return buffer[offset : offset + row_count * column_count].reshape(row_count, column_count)


allocate_aligned = jit_allocating(allocate_aligned_array)  # Callable from kernels.


@jit_inline
def get_thread_range(thread_index: int, thread_count: int, item_count: int) -> range:
    """Return the slice of `range(item_count)` for `thread_index`. It matches PyTorch's, for cache locality."""
    thread_index = numba.int64(thread_index)
    return range(thread_index * item_count // thread_count, (thread_index + 1) * item_count // thread_count)
