"""Absolute positional encodings, for the non-recurrent models."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from nmt.ops import BatchLayout
from nmt.ops.batch_layout import compute_position_angles

PositionalEncodingType = Literal["sinusoidal", "learned"]
MAX_LEARNED_POSITIONS = 512
FAIRSEQ_POSITION_OFFSET = 2  # fairseq counts positions from its padding id + 1


class PositionalEncoding(nn.Module):
    """Adds learned (Gehring et al., 2017) or sinusoidal (Vaswani et al., 2017) encodings to (rows, dim) embeddings.

    Learned positions from `position_count` on share the last embedding.
    """

    def __init__(
        self,
        encoding_type: PositionalEncodingType | Literal["sinusoidal-fairseq"],
        dim: int,
        position_count: int = MAX_LEARNED_POSITIONS,
    ) -> None:
        super().__init__()
        self.encoding_type, self.dim = encoding_type, dim
        self.table = nn.Embedding(position_count, dim) if encoding_type == "learned" else None
        if self.table:
            nn.init.normal_(self.table.weight, std=dim**-0.5)

    def forward(self, embedded: Tensor, layout: BatchLayout) -> Tensor:
        encodings = self.compute_encodings(layout.step_positions).to(embedded.dtype)
        return embedded + layout.pack_rows(encodings.expand(layout.batch_size, -1, -1))

    def compute_encodings(self, positions: Tensor) -> Tensor:
        """Return the (positions, dim) vectors that are added to the embeddings at `positions`."""
        if self.table:  # scaled like the word embeddings, so that both have the same effective learning rate
            return self.table(positions.clamp(max=self.table.num_embeddings - 1)) * self.dim**0.5
        if self.encoding_type == "sinusoidal-fairseq":
            return compute_fairseq_sinusoids(positions, self.dim)
        return compute_sinusoids(positions, self.dim)


def compute_sinusoids(positions: Tensor, dim: int) -> Tensor:
    """Return the (positions, dim) sinusoidal encodings of `positions` (Vaswani et al., 2017, section 3.5).

    PE[p, 2i] = sin(p / 10000^(2i / dim))
    PE[p, 2i + 1] = cos(p / 10000^(2i / dim))
    """
    angles = compute_position_angles(positions, dim)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :dim]


def compute_fairseq_sinusoids(positions: Tensor, dim: int) -> Tensor:
    """Return the (positions, dim) sinusoids of fairseq (Ott et al., 2019), which M2M-100 and NLLB-200 use.

    PE[p, i] = sin((p + 2) / 10000^(i / (n - 1))), where n = dim // 2
    PE[p, n + i] = cos((p + 2) / 10000^(i / (n - 1)))
    """
    frequency_count = dim // 2
    exponents = torch.arange(frequency_count, dtype=torch.float32, device=positions.device)
    frequencies = (exponents * -(math.log(10000) / max(frequency_count - 1, 1))).exp()
    angles = (positions[:, None] + FAIRSEQ_POSITION_OFFSET) * frequencies
    return nn.functional.pad(torch.cat([angles.sin(), angles.cos()], dim=1), (0, dim % 2))
