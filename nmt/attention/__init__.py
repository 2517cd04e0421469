"""Attention, composed of a score function, a window, heads and hops.

Tensor axes: batch, heads, queries, keys (the attended positions) and dim; `rows` is the axis of packed tokens.
"""

from nmt.attention.attention import Attention, History
from nmt.attention.config import AttentionConfig
from nmt.attention.key_values import PaddedKeyValues
from nmt.attention.outputs import AttentionOutputs, get_cross_attention_weights
from nmt.attention.position_bias import RelativePositionBias
from nmt.attention.scores import SCORES, Score
from nmt.attention.windows import WINDOWS, Window

__all__ = [
    "SCORES",
    "WINDOWS",
    "Attention",
    "AttentionConfig",
    "AttentionOutputs",
    "History",
    "PaddedKeyValues",
    "RelativePositionBias",
    "Score",
    "Window",
    "get_cross_attention_weights",
]
