"""Muon (Jordan et al., 2024): updates each weight matrix with its approximately orthogonalized momentum."""

import torch
from torch import Tensor

MOMENTUM = 0.95
BLOCK_ROWS = 128
# Each polynomial a s + b s^3 + c s^5 is the minimax approximation of 1 over that iteration's singular values s,
# initially 0.01 to 1 (Amsel et al., 2025). Three such iterations train as well as five with the standard coefficients.
NEWTON_SCHULZ_COEFFICIENTS = (7.9424, -22.2873, 15.8239), (3.5875, -2.5845, 0.4893), (2.6604, -1.9134, 0.4194)


def compute_muon_update(
    gradients: Tensor, momentum: Tensor, is_finite: Tensor, dtype: torch.dtype
) -> tuple[Tensor, float]:
    """Update `momentum` with `gradients` (matrices, rows, columns) if `is_finite` is 1, and leave it if it is 0.

    Return the descent direction in `dtype`, and the factor that scales its RMS to about 0.2, like Adam's, so that both
    optimizers use the same learning rate scale (Liu et al., 2025).
    """
    momentum.lerp_(gradients, (1 - MOMENTUM) * is_finite)
    nesterov = gradients.lerp_(momentum, MOMENTUM)
    return orthogonalize_matrices(nesterov.to(dtype)), 0.2 * max(gradients.shape[1:]) ** 0.5


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Map `matrices` U S V' to about U V', by Newton-Schulz steps X <- a X + (b A + c A^2) X with A = X X'."""
    if matrices.size(1) > matrices.size(2):
        return orthogonalize_matrices(matrices.mT).mT
    matrices = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for a, b, c in NEWTON_SCHULZ_COEFFICIENTS:
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


def get_block_shape(matrix: Tensor) -> tuple[int, int]:
    """Return the shape of the row blocks of `matrix`. The cost per weight increases with a block's shorter side."""
    row_count, column_count = matrix.shape
    return (BLOCK_ROWS if row_count % BLOCK_ROWS == 0 else row_count), column_count
