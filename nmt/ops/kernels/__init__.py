"""Fused CPU kernels, each of which replaces several PyTorch operators in one pass over memory.

Numba compiles a kernel on first use and caches it on disk. Importing numba is slow, so callers import these modules
only after `can_use_cpu_kernels` returns True.
"""

import torch
from torch import Tensor

LANES = 16  # float32 values per SIMD vector


def can_use_cpu_kernels(x: Tensor, *dims: int) -> bool:
    """Return whether autograd is on, `x` is a bf16 or fp32 CPU tensor, and all `dims` are multiples of `LANES`."""
    return (
        torch.is_grad_enabled()
        and x.is_cpu
        and x.dtype in (torch.bfloat16, torch.float32)
        and not any(dim % LANES for dim in dims)
    )
