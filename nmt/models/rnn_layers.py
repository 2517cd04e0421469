"""The time loop of all recurrent models, and the layer that runs a cell in it."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from nmt.attention import AttentionOutputs, PaddedKeyValues
from nmt.models.lstmn import LSTMN
from nmt.ops import BatchLayout, defer_gradients, select_batch_rows
from nmt.ops.cells import GRU, LSTM, Cell, CellState

CellType = Literal["gru", "lstm", "lstmn"]
CELLS: dict[CellType, type[Cell]] = {"gru": GRU, "lstm": LSTM, "lstmn": LSTMN}


def unroll_steps[StepState](
    run_step: Callable[
        [Tensor, BatchLayout, tuple[PaddedKeyValues, ...], StepState, AttentionOutputs], tuple[Tensor, StepState]
    ],
    inputs: Tensor,
    layout: BatchLayout,
    keys: tuple[PaddedKeyValues, ...],
    state: StepState,
    attention_outputs: AttentionOutputs,
    backwards: bool = False,
) -> tuple[Tensor, StepState]:
    """Call `run_step` at each position of the (rows, dim) `inputs`, on the sentences that have not yet ended.

    `keys` and `state` have the batch as their first axis. If `backwards`, each sentence starts at its last token.
    Returns the outputs, packed by `layout`, and the final state of the longest sentences.
    """
    time_major_layout = layout.get_time_major_layout(backwards)
    if time_major_layout.sort_indices is not None:
        keys, state = select_batch_rows((keys, state), time_major_layout.sort_indices)
    outputs, step_outputs, active_count = [], [], layout.batch_size
    with defer_gradients():
        for position, x in enumerate(time_major_layout.split_steps(inputs), layout.start_position):
            if len(x) < active_count:
                active_count = len(x)
                keys, state = select_batch_rows((keys, state), slice(active_count))
            step_outputs.append(AttentionOutputs(attention_outputs.need_weights))
            step_layout = (
                layout
                if layout.is_single_step
                else BatchLayout.create_single_step(active_count, position, layout.device)
            )
            output, state = run_step(x, step_layout, keys, state, step_outputs[-1])
            outputs.append(output)
    attention_outputs.merge_steps(step_outputs, time_major_layout, layout)
    return time_major_layout.concatenate_steps(outputs), state


class RecurrentLayer(nn.Module):
    """A recurrent cell that runs for one step or over complete sentences. `name` identifies LSTMN attention weights."""

    def __init__(self, cell_type: CellType, name: str, input_dim: int, dim: int, backwards: bool = False) -> None:
        super().__init__()
        self.cell = CELLS[cell_type](input_dim, dim)
        self.name = name
        self.backwards = backwards

    def step(
        self, projected: Tensor, state: CellState, attention_outputs: AttentionOutputs
    ) -> tuple[Tensor, CellState]:
        """Return the (batch, dim) output and the new state. `projected` is the input after `cell.project`."""
        state = self.cell(projected, state)
        if attention_outputs.need_weights and isinstance(self.cell, LSTMN):
            attention_outputs.weights[self.name] = self.cell.get_attention_weights(state)[:, None, None]
        return state[0], state

    def forward(
        self, x: Tensor, layout: BatchLayout, state: CellState, attention_outputs: AttentionOutputs
    ) -> tuple[Tensor, CellState]:
        """Return the (rows, dim) outputs for the (rows, input_dim) inputs `x`, and the final state."""
        outputs, state = unroll_steps(
            lambda projected, _layout, _keys, state, attention_outputs: self.step(projected, state, attention_outputs),
            self.cell.project(x),
            layout,
            (),
            state,
            attention_outputs,
            self.backwards,
        )
        if self.backwards and self.name in attention_outputs.weights:
            attention_outputs.weights[self.name] = _reverse_step_weights(attention_outputs.weights[self.name], layout)
        return outputs, state


def _reverse_step_weights(weights: Tensor, layout: BatchLayout) -> Tensor:
    """Reindex the (rows, 1, 1, steps) `weights` of a right-to-left layer from steps to source positions."""
    steps = layout.lengths[:, None] - 1 - layout.step_positions  # (batch, max_length); negative at padding
    steps = layout.pack_rows(steps[:, None].expand(-1, layout.max_length, -1))[:, None, None]
    return torch.where(steps >= 0, weights.gather(-1, steps.clamp(min=0)), 0)
