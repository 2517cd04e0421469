"""Structured self-attentive pooling (Lin et al., 2017), which gives each sentence a fixed number of vectors."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import nn

from nmt.attention import AttentionOutputs
from nmt.config import Config
from nmt.models.base import EncoderOutput
from nmt.ops import MASK_VALUE, BatchLayout, Linear


class PoolingConfig(Config):
    slots: PositiveInt = 8
    """Number of pooled vectors per sentence: r in the paper."""
    dim: PositiveInt = 128
    """Dimension of the hidden layer of the score function."""
    penalty: NonNegativeFloat = 0.1
    """Weight of the loss term that penalizes overlap between the slots."""


class SelfAttentivePooling(nn.Module):
    """Pools the encoder output H, (source, memory_dim), to M, (slots, memory_dim) (Lin et al., 2017, section 2).

    A = softmax(W2 tanh(W1 H'))
    M = A H
    penalty = |A A' - I|^2, the squared Frobenius norm
    """

    def __init__(self, config: PoolingConfig, memory_dim: int) -> None:
        super().__init__()
        self.config = config
        self.w1 = Linear(memory_dim, config.dim, bias=False)
        self.w2 = Linear(config.dim, config.slots, bias=False)

    def forward(self, encoder_output: EncoderOutput, attention_outputs: AttentionOutputs) -> EncoderOutput:
        layout, slots = encoder_output.layout, self.config.slots
        scores = layout.pad_rows(self.w2(self.w1(encoder_output.keys).tanh())).mT  # (batch, slots, source)
        a = (scores + torch.where(layout.mask, 0.0, MASK_VALUE)[:, None]).softmax(dim=-1)
        if self.training:
            overlap = a @ a.mT - torch.eye(slots, device=layout.device)
            attention_outputs.penalties["pooling"] = self.config.penalty * overlap.square().sum()
        keys, values = ((a.to(rows.dtype) @ layout.pad_rows(rows)).flatten(0, 1) for rows in encoder_output[:2])
        return EncoderOutput(
            keys,
            values,
            BatchLayout([slots] * layout.batch_size, layout.device),
            encoder_output.summary,
            pooling_weights=a,
        )
