"""Encoders, decoders, and `Seq2Seq`, which combines any encoder with any decoder."""

from nmt.models import (  # noqa: F401
    convolutional,
    hierarchical,
    image,
    memory_network,
    nested,
    recurrent_decoders,
    recurrent_encoder,
    transformer,
)
from nmt.models.base import DECODERS, ENCODERS, CrossAttentionCache, DecoderState, TokenBatch
from nmt.models.seq2seq import ModelConfig, Seq2Seq

__all__ = ["DECODERS", "ENCODERS", "CrossAttentionCache", "DecoderState", "ModelConfig", "Seq2Seq", "TokenBatch"]
