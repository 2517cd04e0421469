"""The recurrent decoders. Bahdanau's attends before the recurrent step, and Luong's attends after it."""

from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from nmt.attention import SCORES, Attention, AttentionConfig, AttentionOutputs, History, PaddedKeyValues
from nmt.models.base import DECODERS, Decoder, DecoderConfig, EncoderOutput
from nmt.models.rnn_layers import CellType, RecurrentLayer, unroll_steps
from nmt.ops import BatchLayout, Dropout, Linear
from nmt.ops.cells import CellState


class RecurrentDecoderState(NamedTuple):
    """The state that one decoding step passes to the next."""

    cells: tuple[CellState, ...]
    feedback_vector: Tensor  # Bahdanau's context, or Luong's attentional vector
    history: History  # the window state of the attention


class RecurrentConfig(DecoderConfig):
    cell: CellType = "lstm"
    layers: PositiveInt = 1
    dim: PositiveInt | None = None
    """Dimension of the hidden state. Defaults to that of the encoder output."""
    attention: AttentionConfig | None = None

    def check(self, dim: int, memory_dim: int) -> None:
        if self.attention:
            self.attention.check_dimensions("decoder.attention", self.dim or memory_dim, memory_dim)


class RecurrentDecoder(Decoder):
    """The base class: a stack of cells with the initial state tanh(W summary), and optional cross-attention."""

    def __init__(self, options: RecurrentConfig, dim: int, memory_dim: int, dropout: float) -> None:
        super().__init__()
        self.hidden_dim = hidden_dim = options.dim or memory_dim
        self.stack = [
            RecurrentLayer(options.cell, f"decoder.{layer_index}", hidden_dim if layer_index else dim, hidden_dim)
            for layer_index in range(options.layers)
        ]
        self.layers = nn.ModuleList(self.stack)
        self.bridge = Linear(memory_dim, options.layers * self.stack[0].cell.state_vector_count * hidden_dim)
        self.attention = options.attention and Attention(options.attention, "cross.0", hidden_dim, memory_dim)
        self.dropout = Dropout(dropout)

    def _init_state(
        self, encoder_output: EncoderOutput, feedback_vector: Tensor
    ) -> tuple[tuple[PaddedKeyValues, ...], RecurrentDecoderState]:
        layer_vectors = self.bridge(encoder_output.get_summary()).tanh().chunk(len(self.stack), dim=1)
        cells = tuple(layer.cell.init_state(vector) for layer, vector in zip(self.stack, layer_vectors, strict=True))
        keys = (
            (self.attention.prepare_key_values(encoder_output.keys, encoder_output.values, encoder_output.layout),)
            if self.attention
            else ()
        )
        return keys, RecurrentDecoderState(cells, feedback_vector, None)

    def _step_layers(
        self, projected: Tensor, cells: tuple[CellState, ...], attention_outputs: AttentionOutputs
    ) -> tuple[Tensor, tuple[CellState, ...]]:
        """Run one step of all layers on the first layer's `projected` input. Return the top output and the states."""
        h, first_state = self.stack[0].step(projected, cells[0], attention_outputs)
        new_cells = [first_state]
        for layer, state in zip(self.stack[1:], cells[1:], strict=True):
            h, state = layer.step(layer.cell.project(self.dropout(h)), state, attention_outputs)
            new_cells.append(state)
        return h, tuple(new_cells)


@DECODERS.register("bahdanau")
class BahdanauDecoder(RecurrentDecoder):
    """The decoder of Bahdanau et al. (2015, appendix A.2.2). Without attention, each c_t is the encoder summary.

        c_t = attend(s_{t-1})
        s_t = cell([y_{t-1}; c_t], s_{t-1})
        output_t = maxout(W [s_t; c_t; y_{t-1}])

    y and output: (rows, dim); s: (rows, hidden_dim); c: (rows, context_dim)
    """

    class Options(RecurrentConfig):
        cell: CellType = "gru"
        attention: AttentionConfig | None = AttentionConfig(score=SCORES.parse_options("additive"))
        """The cross-attention. `none` uses one fixed context vector."""

    def __init__(self, options: Options, dim: int, memory_dim: int, dropout: float) -> None:
        super().__init__(options, dim, memory_dim, dropout)
        context_dim = self.attention.context_dim if self.attention else memory_dim
        # `feed` projects c_t to the gates of the first layer.
        self.feed = Linear(context_dim, self.stack[0].cell.project.out_features, bias=False)
        self.readout = Linear(self.hidden_dim + context_dim + dim, 2 * dim)

    def start(self, encoder_output: EncoderOutput) -> tuple[tuple[PaddedKeyValues, ...], RecurrentDecoderState]:
        if self.attention:  # the first step replaces it, and a static decoder state cannot change its shape
            return self._init_state(
                encoder_output,
                feedback_vector=encoder_output.values.new_zeros(
                    encoder_output.layout.batch_size, self.feed.in_features
                ),
            )
        return self._init_state(encoder_output, feedback_vector=encoder_output.get_summary())

    def forward(
        self,
        embedded: Tensor,
        layout: BatchLayout,
        keys: tuple[PaddedKeyValues, ...],
        state: RecurrentDecoderState,
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, RecurrentDecoderState]:
        embedded = self.dropout(embedded)
        projected = self.stack[0].cell.project(embedded)
        if not self.attention:  # a fixed context needs projecting only once
            projected = projected + layout.pack_rows(
                self.feed(state.feedback_vector)[:, None].expand(-1, layout.max_length, -1)
            )
        outputs, state = unroll_steps(self._decode_step, projected, layout, keys, state, attention_outputs)
        maxout_inputs = self.readout(torch.cat([self.dropout(outputs), embedded], dim=1))
        return self.dropout(torch.maximum(*maxout_inputs.chunk(2, dim=1))), state

    def _decode_step(
        self,
        projected: Tensor,
        layout: BatchLayout,
        keys: tuple[PaddedKeyValues, ...],
        state: RecurrentDecoderState,
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, RecurrentDecoderState]:
        cells, context, history = state
        if self.attention:
            context, history = self.attention(cells[-1][0], layout, keys[0], attention_outputs, history)
            projected = projected + self.feed(context)
        s, cells = self._step_layers(projected, cells, attention_outputs)
        return torch.cat([s, context], dim=1), RecurrentDecoderState(cells, context, history)


@DECODERS.register("luong")
class LuongDecoder(RecurrentDecoder):
    """The decoder of Luong et al. (2015, section 3). Without attention, only the initial state depends on the source.

        h_t = cell([y_{t-1}; output_{t-1}], h_{t-1})     output_{t-1} only with input feeding
        c_t = attend(h_t)
        output_t = tanh(W [c_t; h_t])                    the attentional vector

    y and output: (rows, dim); h: (rows, hidden_dim); c: (rows, context_dim)
    """

    class Options(RecurrentConfig):
        attention: AttentionConfig | None = AttentionConfig(score=SCORES.parse_options("general"))
        """The cross-attention. `none` disables it."""
        input_feeding: bool = True
        """Add the previous step's attentional vector to the input of each step."""

    def __init__(self, options: Options, dim: int, memory_dim: int, dropout: float) -> None:
        super().__init__(options, dim, memory_dim, dropout)
        gate_dim = self.stack[0].cell.project.out_features
        # `feed` projects the previous attentional vector to the gates of the first layer; `combine` is W.
        self.feed = Linear(dim, gate_dim, bias=False) if options.input_feeding else None
        self.combine = Linear(self.hidden_dim + (self.attention.context_dim if self.attention else 0), dim, bias=False)

    def start(self, encoder_output: EncoderOutput) -> tuple[tuple[PaddedKeyValues, ...], RecurrentDecoderState]:
        return self._init_state(
            encoder_output,
            feedback_vector=encoder_output.values.new_zeros(
                encoder_output.layout.batch_size, self.combine.out_features
            ),
        )

    def forward(
        self,
        embedded: Tensor,
        layout: BatchLayout,
        keys: tuple[PaddedKeyValues, ...],
        state: RecurrentDecoderState,
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, RecurrentDecoderState]:
        if self.feed:
            projected = self.stack[0].cell.project(self.dropout(embedded))
            return unroll_steps(self._decode_step, projected, layout, keys, state, attention_outputs)
        # Without input feeding, no step depends on the attention, so one call computes it for all steps.
        h, cells = embedded, []
        for layer, cell_state in zip(self.stack, state.cells, strict=True):
            h, cell_state = layer(self.dropout(h), layout, cell_state, attention_outputs)
            cells.append(cell_state)
        hidden_states, history = self._apply_attention(h, layout, keys, state.history, attention_outputs)
        return hidden_states, RecurrentDecoderState(tuple(cells), state.feedback_vector, history)

    def _decode_step(
        self,
        projected: Tensor,
        layout: BatchLayout,
        keys: tuple[PaddedKeyValues, ...],
        state: RecurrentDecoderState,
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, RecurrentDecoderState]:
        assert self.feed
        h, cells = self._step_layers(projected + self.feed(state.feedback_vector), state.cells, attention_outputs)
        hidden_states, history = self._apply_attention(h, layout, keys, state.history, attention_outputs)
        return hidden_states, RecurrentDecoderState(cells, hidden_states, history)

    def _apply_attention(
        self,
        h: Tensor,
        layout: BatchLayout,
        keys: tuple[PaddedKeyValues, ...],
        history: History,
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, History]:
        if self.attention:
            context, history = self.attention(h, layout, keys[0], attention_outputs, history)
            h = torch.cat([context, h], dim=1)
        return self.dropout(self.combine(h).tanh_()), history
