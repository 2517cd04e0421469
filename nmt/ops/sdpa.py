"""PyTorch's fused scaled dot-product attention, on padded and on packed batches."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from nmt.ops.static_layout import StaticLayout

# cuDNN is excluded: it builds an execution plan for each new shape, which takes longer than a training step.
SDPA_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
MAX_VARLEN_HEAD_DIM = 128
_IS_BUILT_WITH_FLASH_ATTENTION = torch.backends.cuda.is_flash_attention_available()


def compute_padded_attention(queries: Tensor, keys: Tensor, values: Tensor, **options: Any) -> Tensor:
    """Call `scaled_dot_product_attention` with `options` on (batch, heads, length, dim) tensors."""
    with sdpa_kernel(SDPA_BACKENDS):
        return scaled_dot_product_attention(queries, keys, values, **options)


def can_use_varlen(keys: Tensor, values: Tensor, head_count: int) -> bool:
    """Return whether FlashAttention supports these (rows, head_count * dim) `keys` and `values`."""
    head_dim = keys.size(1) // head_count
    return (
        keys.is_cuda
        and keys.dtype in (torch.bfloat16, torch.float16)
        and keys.size(1) == values.size(1)
        and head_dim % 8 == 0
        and head_dim <= MAX_VARLEN_HEAD_DIM
        and _has_flash_attention(keys.device)
    )


def _has_flash_attention(device: torch.device) -> bool:
    return _IS_BUILT_WITH_FLASH_ATTENTION and torch.cuda.get_device_properties(device).major >= 8


def compute_varlen_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_layout: StaticLayout,
    key_layout: StaticLayout,
    head_count: int,
    scale: float,
    is_causal: bool,
) -> Tensor:
    """Return softmax(scale Q K') V for each sentence and head. All tensors are packed: (rows, head_count * dim).

    FlashAttention leaves the padding rows of its output and of its gradients uninitialized, so they are set to zero.
    """
    from torch.nn.attention.varlen import varlen_attn

    inputs = [
        _MaskGradientFunction.apply(rows, layout.row_mask).unflatten(1, (head_count, -1)).contiguous()
        for rows, layout in ((queries, query_layout), (keys, key_layout), (values, key_layout))
    ]
    output = varlen_attn(
        inputs[0],
        inputs[1],
        inputs[2],
        query_layout.row_offsets,
        key_layout.row_offsets,
        query_layout.max_length,
        key_layout.max_length,
        scale=scale,
        window_size=(-1, 0) if is_causal else (-1, -1),
    )
    assert isinstance(output, Tensor) and query_layout.row_mask is not None
    return torch.where(query_layout.row_mask[:, None], output.flatten(1), 0)


class _MaskGradientFunction(torch.autograd.Function):
    """The identity on (rows, dim), whose gradient is zero in the rows where `row_mask` is False."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, row_mask: Tensor) -> Tensor:
        ctx.save_for_backward(row_mask)
        return rows.view_as(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (row_mask,) = ctx.saved_tensors
        return torch.where(row_mask[:, None], gradient, 0), None
