"""Matrix multiplication, dispatched to PyTorch's fastest CPU backend.

`torch.mm` uses oneDNN for bf16 and MKL for fp32. MKL does not use AVX-512 on AMD CPUs, so with AVX-512, fp32 is sent
to oneDNN too. With only AVX2, MKL is faster, except when few rows are divided among several threads.
"""

import torch
from torch import Tensor

_CPU_CAPABILITY = torch.backends.cpu.get_cpu_capability() if torch.backends.mkldnn.is_available() else ""
_ONEDNN_DTYPES: tuple[torch.dtype, ...] = ()
if _CPU_CAPABILITY.startswith("AVX"):
    _ONEDNN_DTYPES = (torch.float32, torch.bfloat16)[: 1 + torch.ops.mkldnn._is_mkldnn_bf16_supported()]


def _is_onednn_supported(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in _ONEDNN_DTYPES


def should_use_onednn(x: Tensor) -> bool:
    return _is_onednn_supported(x) and (x.dtype == torch.bfloat16 or _CPU_CAPABILITY == "AVX512")


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias`. The result does not support autograd."""
    if weight.is_mkldnn or should_use_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return torch.nn.functional.linear(x, weight, bias)


def prepack_weight(weight: Tensor) -> Tensor:
    """Return `weight` in oneDNN's blocked layout, if that speeds up repeated small calls of `apply_linear`."""
    if should_use_onednn(weight) or (_is_onednn_supported(weight) and torch.get_num_threads() > 1):
        return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64)
    return weight


def compute_weight_gradient(dy: Tensor, x: Tensor) -> Tensor:
    """Return `dy.T @ x`, for `dy` (rows, outputs) and `x` (rows, inputs)."""
    if _is_mm_slow(x):  # The first operand is copied to transpose it, so it should be the smaller one.
        return apply_linear(dy.T, x.T) if dy.size(1) <= x.size(1) else apply_linear(x.T, dy.T).T
    if should_use_onednn(x) and len(x) % 2 == 0:  # Split in halves, so that each thread reads rows in its own cache.
        return torch.add(*dy.unflatten(0, (2, -1)).mT @ x.unflatten(0, (2, -1)))
    return dy.T @ x


def add_weight_gradient(weight_gradient: Tensor, dy: Tensor, x: Tensor) -> None:
    """Add `dy.T @ x` to `weight_gradient` in place."""
    if _is_mm_slow(x):
        weight_gradient += compute_weight_gradient(dy, x)
    else:
        weight_gradient.addmm_(dy.T, x)


def _is_mm_slow(x: Tensor) -> bool:
    return should_use_onednn(x) and x.dtype == torch.float32
