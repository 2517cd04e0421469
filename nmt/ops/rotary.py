"""Rotary position embedding (RoPE; Su et al., 2021), which makes dot products depend only on relative position."""

import torch
from torch import Tensor

from nmt.ops import kernels
from nmt.ops.batch_layout import BatchLayout


def apply_rotary_embedding(rows: Tensor, layout: BatchLayout, head_count: int) -> Tensor:
    """Rotate features (i, i + dim / 2) of each head of `rows` (rows, heads * dim) by position / 10000^(2i / dim)."""
    head_features = rows.unflatten(1, (head_count, -1))
    half_dim = head_features.size(2) // 2
    cos, sin = layout.get_rotary_tables(half_dim, torch.promote_types(rows.dtype, torch.float32))
    if kernels.can_use_cpu_kernels(rows, half_dim) and head_features.size(2) % 2 == 0:
        from nmt.ops.kernels.rotary import RotaryEmbeddingFunction

        return RotaryEmbeddingFunction.apply(rows, cos, sin)
    a, b, unrotated = head_features.split([half_dim, half_dim, head_features.size(2) % 2], dim=2)
    cos, sin = cos[:, None].to(rows.dtype), sin[:, None].to(rows.dtype)
    return torch.cat([a * cos - b * sin, b * cos + a * sin, unrotated], dim=2).flatten(1)
