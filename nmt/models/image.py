"""The image encoder for captioning (Xu et al., 2015)."""

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from nmt.attention import AttentionOutputs
from nmt.inputs import ImageInput
from nmt.models.base import ENCODERS, EmbeddingFunction, Encoder, EncoderConfig, EncoderOutput, TokenBatch
from nmt.ops import BatchLayout, Dropout, LayerNorm, Linear


@ENCODERS.register("image")
class ImageEncoder(Encoder):
    """Encodes an image as a grid of annotation vectors (Xu et al., 2015).

        a_ij = W LayerNorm(f_ij) + rows[i] + columns[j]

    f: (grid, grid, features), from a small convolutional network or precomputed; output: (batch * grid^2, dim).
    """

    class Options(EncoderConfig):
        size: int = Field(default=64, ge=4, le=1024)
        """Images are resized to `size` x `size` pixels."""
        grid: int = Field(default=8, ge=1, le=16)
        """The decoder attends to `grid` x `grid` cells."""
        channels: PositiveInt = 32
        """Output channels of the first convolution. They double after each pooling layer, up to `model.dim`."""
        features: PositiveInt | None = None
        """Read feature grids of this dimension instead of pixels: from `.npy` files, or from `pretrained`."""
        pretrained: str | None = None
        """A frozen network that computes those features: a directory, or a name such as `hf:microsoft/resnet-50`."""
        doubly_stochastic: NonNegativeFloat = 0.01
        """Weight of the penalty on cells whose attention weights do not sum to 1 over the caption."""

        @property
        def source(self) -> ImageInput:
            return ImageInput(self.size, self.grid, self.features, self.pretrained)

        def check(self, dim: int) -> None:
            if self.pretrained and not self.features:
                raise ValueError(
                    f"encoder.pretrained ({self.pretrained}) requires encoder.features. Set it to the output dimension "
                    "of the network, such as 2048 for ResNet-50."
                )
            if self.grid > self.size:
                raise ValueError(f"encoder.grid ({self.grid}) must not exceed encoder.size ({self.size}).")

    def __init__(self, options: Options, dim: int, dropout: float) -> None:
        super().__init__()
        self.options = options
        self.convolutions: nn.Module | None
        self.convolutions, channels = (
            (None, options.features) if options.features else _build_convolutions(options, dim)
        )
        self.project = nn.Sequential(LayerNorm(channels), Linear(channels, dim))
        self.rows, self.columns = (nn.Parameter(torch.randn(options.grid, dim) * 0.5) for _ in range(2))
        self.dropout = Dropout(dropout)

    def read(self, source: TokenBatch, embed: EmbeddingFunction, attention_outputs: AttentionOutputs) -> EncoderOutput:
        arrays = np.stack(
            [
                image.load_array() if image.load_array else self.options.source.empty_array
                for image in source.encoder_inputs
            ]
        )
        x = source.layout.copy_to_device(arrays).to(self.rows.dtype)
        if self.convolutions:
            x = self.convolutions(nn.functional.layer_norm(x, x.shape[1:]).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        x = self.project(x.flatten(0, 2)).unflatten(0, x.shape[:3]) + self.rows[:, None] + self.columns
        cells = self.dropout(x.flatten(0, 2))
        return EncoderOutput(cells, cells, BatchLayout([self.options.grid**2] * len(arrays), source.layout.device))

    @property
    def judges_attention(self) -> bool:
        return self.options.doubly_stochastic > 0

    def attention_penalties(self, alignment: Tensor) -> dict[str, Tensor]:
        """Return the doubly stochastic penalty: lambda sum over cells i of (1 - sum over t of alignment[t, i])^2."""
        return {"doubly_stochastic": self.options.doubly_stochastic * (1 - alignment.sum(dim=1)).square().sum()}


class Convolution(nn.Linear):
    """A 3 x 3 convolution whose weight is stored as a matrix, so that Muon optimizes it."""

    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__(9 * input_channels, output_channels)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.view(self.out_features, 3, 3, -1).permute(0, 3, 1, 2)
        return nn.functional.conv2d(x, kernel, self.bias, padding=1)


def _build_convolutions(options: ImageEncoder.Options, dim: int) -> tuple[nn.Module, int]:
    """Return the network and its output channel count. GroupNorm keeps the images of a batch independent."""
    layers: list[nn.Module] = []
    image_size, input_channels, channels = options.size, 3, options.channels
    while True:
        layers += [Convolution(input_channels, channels), nn.GroupNorm(1, channels), nn.ReLU()]
        if image_size < 2 * options.grid:
            return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(options.grid)), channels
        layers.append(nn.MaxPool2d(2))
        image_size, input_channels, channels = image_size // 2, channels, max(channels, min(2 * channels, dim))
