"""The benchmarked models, as nmt overrides, as Eole configs, and as FLOP counts.

All use one matrix for both embeddings and the output layer. Dropout applies to embeddings, residual branches and the
feed-forward hidden layer (Eole cannot disable the last separately), and not to attention weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

DROPOUT = 0.1
LABEL_SMOOTHING = 0.1


@dataclass(frozen=True, kw_only=True)
class Transformer:
    """Pre-norm with sinusoidal positions, and `layers` layers on each side."""

    preset: str
    batch_tokens: int
    dim: int
    layers: int
    heads: int

    @property
    def feed_forward_dim(self) -> int:
        return 4 * self.dim

    def build_nmt_overrides(self) -> dict[str, Any]:
        stack = {
            "layers": self.layers,
            "feed_forward_dim": self.feed_forward_dim,
            "feed_forward_dropout": DROPOUT,
            "positions": "sinusoidal",
            "self_attention.heads": self.heads,
        }
        return {"model.dim": self.dim, "model.decoder.attention.heads": self.heads} | expand_to_both_sides(stack)

    def build_eole_model(self) -> dict[str, Any]:
        return {
            "architecture": "transformer",
            "hidden_size": self.dim,
            "layers": self.layers,
            "heads": self.heads,
            "transformer_ff": self.feed_forward_dim,
            "embeddings": {"word_vec_size": self.dim, "position_encoding_type": "SinusoidalInterleaved"},
        }

    def count_multiplications(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Of each pair's forward pass, without the output layer, given its `source` and `target` lengths."""
        projections_and_feed_forward = 6 * self.dim**2 + 2 * self.dim * self.feed_forward_dim
        attention = 2 * self.dim * (source**2 + target**2 / 2 + source * target)
        return self.layers * (projections_and_feed_forward * (source + target) + attention)


@dataclass(frozen=True, kw_only=True)
class Luong:
    """One bidirectional LSTM layer, and one LSTM layer with the general score and input feeding."""

    preset: str
    batch_tokens: int
    dim: int

    def build_nmt_overrides(self) -> dict[str, Any]:
        return {"model.dim": self.dim} | expand_to_both_sides({"layers": 1, "dim": self.dim})

    def build_eole_model(self) -> dict[str, Any]:
        return {
            "architecture": "custom",  # "rnn" makes the encoder unidirectional
            "hidden_size": self.dim,
            "layers": 1,
            "input_feed": 1,
            "embeddings": {"word_vec_size": self.dim, "position_encoding_type": None},
            "encoder": {"encoder_type": "brnn", "rnn_type": "LSTM"},
            "decoder": {"decoder_type": "rnn", "rnn_type": "LSTM", "global_attention": "general"},
        }

    def count_multiplications(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Of each pair's forward pass, without the output layer, given its `source` and `target` lengths."""
        encoder, score, decoder, combination = (factor * self.dim**2 for factor in (6, 1, 12, 2))
        return (encoder + score) * source + (decoder + combination) * target + 2 * self.dim * source * target


Shape = Transformer | Luong

SHAPES: dict[str, Shape] = {
    "base": Transformer(preset="transformer-base", batch_tokens=16384, dim=512, layers=6, heads=8),
    "small": Transformer(preset="transformer", batch_tokens=4096, dim=256, layers=3, heads=4),
    "luong": Luong(preset="luong-global", batch_tokens=4096, dim=512),
}


def expand_to_both_sides(settings: dict[str, Any]) -> dict[str, Any]:
    return {f"model.{side}.{key}": value for side in ("encoder", "decoder") for key, value in settings.items()}


def count_flops_per_target_token(shape: Shape, lengths: np.ndarray, vocabulary_size: int) -> float:
    """Of the forward and backward passes, without padding or optimizer. `lengths` is (pair, side), without EOS."""
    source, target = lengths[:, 0].astype(float), lengths[:, 1] + 1.0
    return 6 * float(shape.count_multiplications(source, target).sum() / target.sum() + shape.dim * vocabulary_size)
