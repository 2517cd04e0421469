"""ConvS2S (Gehring et al., 2017). Every sum of two terms is scaled by sqrt(1/2) to keep its variance."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from nmt.attention import SCORES, Attention, AttentionConfig, AttentionOutputs, History, PaddedKeyValues
from nmt.config import ComponentConfig
from nmt.models.base import DECODERS, ENCODERS, Decoder, DecoderConfig, Encoder, EncoderConfig, EncoderOutput
from nmt.models.positions import PositionalEncoding, PositionalEncodingType
from nmt.ops import BatchLayout, Dropout, Linear

RESIDUAL_SCALE = 0.5**0.5
INPUT_SCALE = 0.1  # embeddings have unit variance; the paper initializes them with a standard deviation of 0.1
LayerState = tuple[Tensor | None, History]  # the convolution's last inputs, the attention's history


class ConvolutionalConfig(ComponentConfig):
    layers: PositiveInt = 4
    dim: PositiveInt | None = None
    """Number of channels of each convolution. Defaults to `model.dim`."""
    kernel: PositiveInt = 3
    """Kernel size of each convolution, in tokens."""
    positions: PositionalEncodingType = "learned"


class GatedConvolution(nn.Module):
    """Computes GLU(W [x_{i-left}; ...; x_{i+right}] + b) over `kernel_size` positions. If `causal`, right is 0."""

    def __init__(self, dim: int, kernel_size: int, dropout: float, causal: bool) -> None:
        super().__init__()
        self.kernel = kernel_size
        self.right_padding = 0 if causal else kernel_size // 2
        self.dropout = Dropout(dropout)
        self.linear = Linear(kernel_size * dim, 2 * dim)
        nn.init.normal_(self.linear.weight, std=(4 * (1 - dropout) / (kernel_size * dim)) ** 0.5)  # section 3.5

    def forward(self, x: Tensor, layout: BatchLayout, previous_inputs: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the (rows, dim) output, and the (batch, kernel_size - 1, dim) `previous_inputs` of the next step."""
        padded = layout.pad_rows(self.dropout(x))
        if previous_inputs is None:
            padded = nn.functional.pad(padded, (0, 0, self.kernel - 1 - self.right_padding, self.right_padding))
        else:
            padded = torch.cat([previous_inputs, padded], dim=1)
        windows = torch.cat([padded[:, i : i + layout.max_length] for i in range(self.kernel)], dim=2)
        return nn.functional.glu(self.linear(layout.pack_rows(windows))), padded[:, layout.max_length :]


@ENCODERS.register("convolutional")
class ConvolutionalEncoder(Encoder):
    """The ConvS2S encoder (Gehring et al., 2017, section 3).

        x <- x + GLU(conv(x)), in each layer
        keys = z, the projected output of the last layer
        values = z + e, where e is the sum of the token and position embeddings

    Input, keys and values are (rows, dim).
    """

    class Options(ConvolutionalConfig, EncoderConfig):
        def check(self, dim: int) -> None:
            if self.kernel % 2 == 0:
                raise ValueError(
                    f"encoder.kernel must be odd, so that the convolution is centered, but is {self.kernel}."
                )

    def __init__(self, options: Options, dim: int, dropout: float) -> None:
        super().__init__()
        channels = options.dim or dim
        self.positions = PositionalEncoding(options.positions, dim)
        self.dropout = Dropout(dropout)
        self.enter = Linear(dim, channels)  # the input projection
        self.layers = nn.ModuleList(
            GatedConvolution(channels, options.kernel, dropout, causal=False) for _ in range(options.layers)
        )
        self.leave = Linear(channels, dim)  # the output projection

    def forward(self, embedded: Tensor, layout: BatchLayout, attention_outputs: AttentionOutputs) -> EncoderOutput:
        embedded = self.dropout(self.positions(embedded, layout) * INPUT_SCALE)
        x = self.enter(embedded)
        for layer in self.layers:
            x = (x + layer(x, layout)[0]) * RESIDUAL_SCALE
        z = self.leave(x)
        return EncoderOutput(z, (z + embedded) * RESIDUAL_SCALE, layout)


class ConvolutionalDecoderLayer(nn.Module):
    """A causal convolution followed by cross-attention (Gehring et al., 2017, section 3.3).

        h = GLU(conv(x))
        c = attend(W h + b + g), where g is the embedding of the previous target token
        output = x + (h + W' sqrt(m) c), where m is the source length

    x, h and output: (rows, channels); g: (rows, dim)
    """

    def __init__(
        self, config: "ConvolutionalDecoder.Options", layer_index: int, dim: int, memory_dim: int, dropout: float
    ) -> None:
        super().__init__()
        channels = config.dim or dim
        self.convolution = GatedConvolution(channels, config.kernel, dropout, causal=True)
        self.ask = Linear(channels, dim)  # the query projection, W
        self.attention = Attention(config.attention, f"cross.{layer_index}", dim, memory_dim)
        self.answer = Linear(self.attention.context_dim, channels)  # the context projection, W'

    def forward(
        self,
        x: Tensor,
        embedded: Tensor,
        layout: BatchLayout,
        key_values: PaddedKeyValues,
        state: LayerState,
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, LayerState]:
        previous_inputs, history = state
        h, previous_inputs = self.convolution(x, layout, previous_inputs)
        queries = (self.ask(h) + embedded) * RESIDUAL_SCALE
        context, history = self.attention(queries, layout, key_values, attention_outputs, history)
        h = (h + self.answer(context)) * RESIDUAL_SCALE
        return (x + h) * RESIDUAL_SCALE, (previous_inputs, history)


@DECODERS.register("convolutional")
class ConvolutionalDecoder(Decoder):
    """The ConvS2S decoder (Gehring et al., 2017): `ConvolutionalDecoderLayer` modules, (rows, dim) -> (rows, dim)."""

    class Options(ConvolutionalConfig, DecoderConfig):
        attention: AttentionConfig = AttentionConfig(score=SCORES.parse_options("dot"))
        """The cross-attention of each layer."""

        def check(self, dim: int, memory_dim: int) -> None:
            self.attention.check_dimensions("decoder.attention", dim, memory_dim)

    def __init__(self, options: Options, dim: int, memory_dim: int, dropout: float) -> None:
        super().__init__()
        self.positions = PositionalEncoding(options.positions, dim)
        self.dropout = Dropout(dropout)
        self.enter = Linear(dim, options.dim or dim)  # the input projection
        self.stack = [
            ConvolutionalDecoderLayer(options, index, dim, memory_dim, dropout) for index in range(options.layers)
        ]
        self.layers = nn.ModuleList(self.stack)
        self.leave = Linear(options.dim or dim, dim)  # the output projection

    def start(self, encoder_output: EncoderOutput) -> tuple[tuple[PaddedKeyValues, ...], tuple[LayerState, ...]]:
        # The mean of m values has 1/m of their variance; sqrt(m) restores it (section 3.4).
        layout = encoder_output.layout
        scale = layout.pack_rows(layout.lengths.sqrt()[:, None, None].expand(-1, layout.max_length, 1))
        values = encoder_output.values * scale.to(encoder_output.values.dtype)
        keys = tuple(
            layer.attention.prepare_key_values(encoder_output.keys, values, layout, all_queries_at_once=True)
            for layer in self.stack
        )
        previous_inputs = values.new_zeros(
            layout.batch_size, self.stack[0].convolution.kernel - 1, self.enter.out_features
        )
        return keys, ((previous_inputs, None),) * len(self.stack)

    def forward(
        self,
        embedded: Tensor,
        layout: BatchLayout,
        keys: tuple[PaddedKeyValues, ...],
        state: tuple[LayerState, ...],
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, tuple[LayerState, ...]]:
        embedded = self.dropout(self.positions(embedded, layout) * INPUT_SCALE)
        x, new_state = self.enter(embedded), []
        for layer, key_values, layer_state in zip(self.stack, keys, state, strict=True):
            x, layer_state = layer(x, embedded, layout, key_values, layer_state, attention_outputs)
            new_state.append(layer_state)
        return self.dropout(self.leave(x)), tuple(new_state)
