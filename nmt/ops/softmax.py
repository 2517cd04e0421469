"""Softmax over the positions of a sentence, optimized for short rows."""

from torch import Tensor
from torch.nn.functional import pad

MASK_VALUE = -1e30  # The score of a masked position: its exp is 0, but a sum of several is finite in fp32.
VECTOR_WIDTH = 16  # On rows shorter than one SIMD vector, PyTorch's CPU kernel is up to ten times slower.


def softmax(scores: Tensor) -> Tensor:
    """Return the softmax of `scores` over the last axis."""
    length = scores.size(-1)
    if length >= VECTOR_WIDTH or not scores.is_cpu or scores.numel() < 2048:
        return scores.softmax(dim=-1)
    return pad(scores, (0, VECTOR_WIDTH - length), value=MASK_VALUE).softmax(dim=-1)[..., :length]
