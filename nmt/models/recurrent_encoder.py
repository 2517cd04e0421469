"""The unidirectional or bidirectional recurrent encoder."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from nmt.attention import AttentionOutputs
from nmt.models.base import ENCODERS, Encoder, EncoderConfig, EncoderOutput
from nmt.models.rnn_layers import CellType, RecurrentLayer
from nmt.ops import BatchLayout, Dropout


@ENCODERS.register("recurrent")
class RecurrentEncoder(Encoder):
    """A stack of recurrent layers (Sutskever et al., 2014), by default bidirectional (Bahdanau et al., 2015).

        h_s = [forward_cell(x_s, h_{s-1}); backward_cell(x_s, h_{s+1})], in each layer

    x: (rows, dim); keys and values: (rows, output_dim), the last layer's h. The (batch, output_dim) summary
    concatenates the final states of its directions.
    """

    class Options(EncoderConfig):
        cell: CellType = "lstm"
        layers: PositiveInt = 1
        dim: PositiveInt | None = None
        """Output dimension, summed over both directions. Defaults to `model.dim`."""
        bidirectional: bool = True
        """Encode the source in both directions, and concatenate the outputs."""
        reverse_source: bool = False
        """Encode from the last token to the first, which matters if not `bidirectional`. Outputs stay in order."""

        def output_dim(self, dim: int) -> int:
            return self.dim or dim

        def check(self, dim: int) -> None:
            if self.bidirectional and self.output_dim(dim) % 2:
                raise ValueError(
                    f"encoder.dim must be even if encoder.bidirectional is set, but is {self.output_dim(dim)}."
                )

    def __init__(self, options: Options, dim: int, dropout: float) -> None:
        super().__init__()
        hidden_dim = options.output_dim(dim)
        directions = [options.reverse_source, not options.reverse_source][: 1 + options.bidirectional]
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList(
            nn.ModuleList(
                RecurrentLayer(
                    options.cell,
                    f"encoder.{layer_index}{'.backward' if backwards else ''}",
                    hidden_dim if layer_index else dim,
                    hidden_dim // len(directions),
                    backwards,
                )
                for backwards in directions
            )
            for layer_index in range(options.layers)
        )

    def forward(self, embedded: Tensor, layout: BatchLayout, attention_outputs: AttentionOutputs) -> EncoderOutput:
        x = embedded
        for layer in self.layers:
            x = self.dropout(x)
            results = [_run_layer(direction, x, layout, attention_outputs) for direction in layer]  # type: ignore[attr-defined]
            x = torch.cat([outputs for outputs, _ in results], dim=1)
        return EncoderOutput(x, x, layout, summary=torch.cat([final_output for _, final_output in results], dim=1))


def _run_layer(
    layer: RecurrentLayer, x: Tensor, layout: BatchLayout, attention_outputs: AttentionOutputs
) -> tuple[Tensor, Tensor]:
    """Run `layer` on `x` from a zero state. Return its (rows, dim) outputs and its (batch, dim) final outputs."""
    initial_state = layer.cell.init_state(
        x.new_zeros(layout.batch_size, layer.cell.state_vector_count * layer.cell.dim)
    )
    outputs, _ = layer(x, layout, initial_state, attention_outputs)
    end_offsets = layout.lengths.cumsum(dim=0)
    return outputs, outputs.index_select(0, end_offsets - layout.lengths if layer.backwards else end_offsets - 1)
