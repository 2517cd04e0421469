"""The Transformer (Vaswani et al., 2017)."""

from collections.abc import Callable
from functools import partial
from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from nmt.attention import Attention, AttentionConfig, AttentionOutputs, History, PaddedKeyValues, RelativePositionBias
from nmt.config import ComponentConfig, Fraction
from nmt.models.base import DECODERS, ENCODERS, Decoder, DecoderConfig, Encoder, EncoderConfig, EncoderOutput
from nmt.models.positions import MAX_LEARNED_POSITIONS, PositionalEncoding, PositionalEncodingType
from nmt.ops import BatchLayout, Dropout, LayerNorm, Linear, RMSNorm

# The key-value cache and the history of self-attention, and the history of cross-attention.
LayerState = tuple[PaddedKeyValues | None, History, History]
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "swish": nn.SiLU,
    "gelu": nn.GELU,
    "gelu-tanh": partial(nn.GELU, approximate="tanh"),
}


class TransformerConfig(ComponentConfig):
    layers: PositiveInt = 3
    feed_forward_dim: PositiveInt = 512
    """Dimension of the hidden layer of each feed-forward block."""
    activation: Literal["relu", "swish", "gelu", "gelu-tanh"] = "relu"
    """Activation function of the feed-forward hidden layer. `gelu-tanh` is the tanh approximation of GELU."""
    gated_feed_forward: bool = False
    """Multiply the activations by a second projection of the input: GEGLU with `gelu`, SwiGLU with `swish`."""
    feed_forward_bias: bool = True
    """Add biases to the linear layers of each feed-forward block."""
    feed_forward_dropout: Fraction = 0.0
    """Dropout rate of the feed-forward hidden layer."""
    norm: Literal["pre", "post"] = "pre"
    """Normalize the input of each block (`pre`), or the residual sum as in the paper (`post`)."""
    norm_type: Literal["layer", "rms"] = "layer"
    """Layer normalization, or RMSNorm, which subtracts no mean and adds no bias."""
    norm_epsilon: PositiveFloat = 1e-5
    """Added to the variance in each normalization."""
    embedding_norm: bool = False
    """Normalize the sum of the embeddings and the positional encodings, as BART does."""
    positions: Literal[PositionalEncodingType, "sinusoidal-fairseq", "rotary", "relative"] = "sinusoidal"
    """Positional encoding: added to the embeddings, applied to self-attention queries and keys (`rotary`), or a learned
    bias on the self-attention scores (`relative`, as in T5). `sinusoidal-fairseq` is the variant of NLLB-200."""
    max_positions: PositiveInt = MAX_LEARNED_POSITIONS
    """Number of `learned` positions. Later positions share the last embedding."""
    relative_buckets: int = Field(default=32, ge=4)
    """Number of distance buckets of `relative` positions."""
    relative_max_distance: PositiveInt = 128
    """Distance from which all `relative` positions share the last bucket."""
    self_attention: AttentionConfig = AttentionConfig(heads=4)
    """The self-attention of each layer."""

    @model_validator(mode="after")
    def _check_relative_positions(self) -> Self:
        if self.relative_max_distance <= self.relative_buckets // 2:
            raise ValueError(
                f"relative_max_distance ({self.relative_max_distance}) must exceed half of relative_buckets "
                f"({self.relative_buckets})."
            )
        return self


def _build_norm(config: TransformerConfig, dim: int) -> LayerNorm | RMSNorm:
    return (RMSNorm if config.norm_type == "rms" else LayerNorm)(dim, eps=config.norm_epsilon)


class TransformerStack(nn.Module):
    """The modules that the encoder and the decoder apply around their layers. Those not in `config` are None."""

    def __init__(self, config: TransformerConfig, dim: int, dropout: float, causal: bool) -> None:
        super().__init__()
        self.positions: PositionalEncoding | None = None
        self.position_bias: RelativePositionBias | None = None
        if config.positions == "relative":
            self.position_bias = RelativePositionBias(
                config.self_attention.heads, config.relative_buckets, config.relative_max_distance, causal
            )
        elif config.positions != "rotary":
            self.positions = PositionalEncoding(config.positions, dim, config.max_positions)
        self.embedding_norm = _build_norm(config, dim) if config.embedding_norm else None
        self.dropout = Dropout(dropout)

    def prepare_input(self, embedded: Tensor, layout: BatchLayout) -> tuple[Tensor, Tensor | None]:
        """Return the (rows, dim) input of the first layer, and the (heads, queries, keys) position bias or None."""
        x = self.positions(embedded, layout) if self.positions else embedded
        x = self.dropout(self.embedding_norm(x) if self.embedding_norm else x)
        return x, self.position_bias(layout) if self.position_bias else None


class Residual(nn.Module):
    """The residual connection around a block f: x + f(norm(x)) with pre-norm, and norm(x + f(x)) with post-norm."""

    def __init__(self, config: TransformerConfig, dim: int, dropout: float) -> None:
        super().__init__()
        self.norm = _build_norm(config, dim)
        self.norm_first = config.norm == "pre"
        self.dropout = Dropout(dropout)

    def normalize_input(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.norm_first else x

    def add_residual(self, x: Tensor, block_output: Tensor) -> Tensor:
        x = self.dropout(block_output, residual=x)
        return x if self.norm_first else self.norm(x)


class FeedForward(nn.Module):
    """A feed-forward block inside a `Residual`: (rows, dim) -> (rows, dim).

    plain: W2 activation(W1 x + b1) + b2
    gated: W2 (activation(W1 x + b1) * (V x + c)) + b2 (Shazeer, 2020)
    """

    def __init__(self, config: TransformerConfig, dim: int, dropout: float) -> None:
        super().__init__()
        hidden_dim, has_bias, is_gated = config.feed_forward_dim, config.feed_forward_bias, config.gated_feed_forward
        self.residual = Residual(config, dim, dropout)
        self.expand = Linear(dim, hidden_dim, has_bias)  # W1
        self.expand_linear = Linear(dim, hidden_dim, has_bias) if is_gated else None  # V
        # Without a gate, ReLU is fused with the dropout.
        self.activation = _ACTIVATIONS[config.activation]() if is_gated or config.activation != "relu" else None
        self.dropout = Dropout(config.feed_forward_dropout)
        self.contract = Linear(hidden_dim, dim, has_bias)  # W2

    def forward(self, x: Tensor) -> Tensor:
        normalized = self.residual.normalize_input(x)
        hidden = self.expand(normalized)
        if self.activation:
            hidden = self.activation(hidden)
            hidden = self.dropout(hidden * self.expand_linear(normalized) if self.expand_linear else hidden)
        else:
            hidden = self.dropout.apply_relu_dropout(hidden)
        return self.residual.add_residual(x, self.contract(hidden))


class SelfAttention(nn.Module):
    """Self-attention inside a `Residual`. If `causal`, a query attends only up to its position."""

    def __init__(self, config: TransformerConfig, name: str, dim: int, dropout: float, causal: bool) -> None:
        super().__init__()
        self.causal, rotary = causal, config.positions == "rotary"
        self.residual = Residual(config, dim, dropout)
        self.attention = Attention(config.self_attention, name, dim, dim, projected=True, rotary=rotary)

    def forward(
        self,
        x: Tensor,
        layout: BatchLayout,
        attention_outputs: AttentionOutputs,
        cache: PaddedKeyValues | None = None,
        history: History = None,
        position_bias: Tensor | None = None,
    ) -> tuple[Tensor, PaddedKeyValues, History]:
        """Return the (rows, dim) output, the key-value `cache` extended by `x`, and the new `history`."""
        normalized = self.residual.normalize_input(x)
        keys = self.attention.prepare_key_values(normalized, normalized, layout, self.causal, all_queries_at_once=True)
        if cache is not None:
            keys = cache.append_steps(keys)
        context, history = self.attention(normalized, layout, keys, attention_outputs, history, position_bias)
        return self.residual.add_residual(x, context), keys, history


class TransformerEncoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig, layer_index: int, dim: int, dropout: float) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, f"encoder.{layer_index}", dim, dropout, causal=False)
        self.feed_forward = FeedForward(config, dim, dropout)

    def forward(
        self, x: Tensor, layout: BatchLayout, attention_outputs: AttentionOutputs, position_bias: Tensor | None = None
    ) -> Tensor:
        x, _, _ = self.self_attention(x, layout, attention_outputs, None, None, position_bias)
        return self.feed_forward(x)


@ENCODERS.register("transformer")
class TransformerEncoder(TransformerStack, Encoder):
    """The Transformer encoder (Vaswani et al., 2017, section 3.1): (rows, dim) -> (rows, dim).

        x <- FeedForward(SelfAttention(x)), in each layer

    Each block has a `Residual`. With pre-norm, a final layer normalization follows (Xiong et al., 2020).
    """

    class Options(TransformerConfig, EncoderConfig):
        def check(self, dim: int) -> None:
            self.self_attention.check_self_attention("encoder.self_attention", dim)

    def __init__(self, options: Options, dim: int, dropout: float) -> None:
        super().__init__(options, dim, dropout, causal=False)
        self.layers = nn.ModuleList(
            TransformerEncoderLayer(options, index, dim, dropout) for index in range(options.layers)
        )
        self.norm = _build_norm(options, dim) if options.norm == "pre" else nn.Identity()

    def forward(self, embedded: Tensor, layout: BatchLayout, attention_outputs: AttentionOutputs) -> EncoderOutput:
        x, position_bias = self.prepare_input(embedded, layout)
        for layer in self.layers:
            x = layer(x, layout, attention_outputs, position_bias)
        x = self.norm(x)
        return EncoderOutput(x, x, layout)


class TransformerDecoderLayer(nn.Module):
    def __init__(
        self, config: "TransformerDecoder.Options", layer_index: int, dim: int, memory_dim: int, dropout: float
    ) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, f"decoder.{layer_index}", dim, dropout, causal=True)
        self.residual = Residual(config, dim, dropout)
        self.attention = Attention(config.attention, f"cross.{layer_index}", dim, memory_dim, projected=True)
        self.feed_forward = FeedForward(config, dim, dropout)

    def forward(
        self,
        x: Tensor,
        layout: BatchLayout,
        key_values: PaddedKeyValues,
        state: LayerState,
        attention_outputs: AttentionOutputs,
        position_bias: Tensor | None = None,
    ) -> tuple[Tensor, LayerState]:
        cache, self_history, history = state
        x, cache, self_history = self.self_attention(x, layout, attention_outputs, cache, self_history, position_bias)
        context, history = self.attention(
            self.residual.normalize_input(x), layout, key_values, attention_outputs, history
        )
        return self.feed_forward(self.residual.add_residual(x, context)), (cache, self_history, history)


@DECODERS.register("transformer")
class TransformerDecoder(TransformerStack, Decoder):
    """The Transformer decoder (Vaswani et al., 2017, section 3.1): (rows, dim) -> (rows, dim).

        x <- FeedForward(CrossAttention(CausalSelfAttention(x), encoder_output)), in each layer

    Each block has a `Residual`. With pre-norm, a final layer normalization follows (Xiong et al., 2020).
    """

    class Options(TransformerConfig, DecoderConfig):
        attention: AttentionConfig = AttentionConfig(heads=4)
        """The cross-attention of each layer."""

        def check(self, dim: int, memory_dim: int) -> None:
            self.self_attention.check_self_attention("decoder.self_attention", dim)
            self.attention.check_dimensions("decoder.attention", dim, memory_dim, projected=True)

    def __init__(self, options: Options, dim: int, memory_dim: int, dropout: float) -> None:
        super().__init__(options, dim, dropout, causal=True)
        self.layers = nn.ModuleList(
            TransformerDecoderLayer(options, index, dim, memory_dim, dropout) for index in range(options.layers)
        )
        self.norm = _build_norm(options, dim) if options.norm == "pre" else nn.Identity()

    def start(self, encoder_output: EncoderOutput) -> tuple[tuple[PaddedKeyValues, ...], tuple[LayerState, ...]]:
        layers: list[TransformerDecoderLayer] = list(self.layers)  # type: ignore[arg-type]
        keys = tuple(
            layer.attention.prepare_key_values(
                encoder_output.keys, encoder_output.values, encoder_output.layout, all_queries_at_once=True
            )
            for layer in layers
        )
        return keys, ((None, None, None),) * len(layers)

    def forward(
        self,
        embedded: Tensor,
        layout: BatchLayout,
        keys: tuple[PaddedKeyValues, ...],
        state: tuple[LayerState, ...],
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, tuple[LayerState, ...]]:
        x, position_bias = self.prepare_input(embedded, layout)
        new_state = []
        for layer, key_values, layer_state in zip(self.layers, keys, state, strict=True):
            x, layer_state = layer(x, layout, key_values, layer_state, attention_outputs, position_bias)
            new_state.append(layer_state)
        return self.norm(x), tuple(new_state)
