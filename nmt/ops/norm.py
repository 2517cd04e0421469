"""Layer normalization and RMSNorm, with a fused CPU kernel."""

import torch
from torch import Tensor, nn

from nmt.ops import kernels


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        """Return `x` (rows, dim) normalized over its last axis."""
        if kernels.can_use_cpu_kernels(x, x.size(1)):
            from nmt.ops.kernels import norm

            return norm.LayerNormFunction.apply(x, self.weight, self.bias, self.eps, True)
        return super().forward(x)


class RMSNorm(nn.RMSNorm):
    """Root mean square normalization (Zhang and Sennrich, 2019): weight x / sqrt(mean(x^2) + eps)."""

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` (rows, dim) normalized over its last axis."""
        if kernels.can_use_cpu_kernels(x, x.size(1)):
            from nmt.ops.kernels import norm

            return norm.LayerNormFunction.apply(x, self.weight, torch.zeros_like(self.weight), self.eps, False)
        return super().forward(x)
