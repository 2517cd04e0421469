"""Process-wide settings of the memory allocator and of oneDNN's primitive cache."""

import ctypes
import os
import platform

import torch

# Parameters of glibc's `mallopt`, from malloc.h.
M_MXFAST = 1
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def configure_allocator_and_kernel_cache() -> None:
    """Retain freed memory pages and compiled matmul kernels, which every training step would otherwise recreate."""
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "2048")
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_MXFAST, 0)  # Chunks in fastbins would prevent large free chunks from coalescing.


def raise_malloc_trim_threshold() -> None:
    """Allocate and free 31 MiB, so that glibc retains twice that amount for reuse and avoids page faults."""
    torch.empty(31 << 20, dtype=torch.uint8)
