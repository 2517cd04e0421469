"""A batch layout whose shapes do not depend on the sentence lengths, for `torch.compile` and CUDA graphs."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from nmt.ops.batch_layout import BatchLayout, TimeMajorLayout, _RowPermutation, compute_position_angles


class StaticLayout(BatchLayout):
    """A `BatchLayout` whose index tensors are computed on the device from `lengths`, with no host synchronization.

    One captured graph therefore serves every batch that fits the three fixed sizes. The host-side arrays of the base
    class do not exist.

    lengths:    (batch,) token counts; zeros at the end pad the batch
    row_count:  packed rows; must exceed `lengths.sum()`. The remaining rows are padding, and receive no gradient
    max_length: columns of the padded view; at least `lengths.max()`
    """

    is_static = True

    def __init__(self, lengths: Tensor, row_count: int, max_length: int) -> None:
        self.device, self.start_position, self.batch_size, self.max_length = lengths.device, 0, len(lengths), max_length
        self.row_count = self.token_count = row_count
        self.is_unpadded = self.is_single_step = False
        self._cache = {}
        self.lengths = lengths
        self.row_offsets = pad(lengths.cumsum(0), (1, 0)).int()
        """(batch + 1,) the first row of each sentence, then the first padding row."""
        row_indices = torch.arange(row_count, device=self.device, dtype=torch.int32)
        self.sentence_indices = torch.searchsorted(self.row_offsets[1:], row_indices, right=True)
        self.row_mask = self.sentence_indices < self.batch_size
        self.positions = (row_indices - self.row_offsets[self.sentence_indices]).long() * self.row_mask

    @cached_property
    def mask(self) -> Tensor:
        return self.step_positions < self.lengths[:, None]

    @cached_property
    def gather_index_tensor(self) -> Tensor:
        return torch.where(self.mask, self.row_offsets[:-1, None] + self.step_positions, -1)

    def get_rotary_tables(self, frequency_count: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        def compute_tables() -> tuple[Tensor, Tensor]:
            angles = compute_position_angles(self.positions, 2 * frequency_count, dtype)
            return angles.cos(), angles.sin()

        return self.get_or_compute(("rotary", frequency_count, dtype), compute_tables)

    def get_r_drop_permutation(self) -> _RowPermutation:
        assert self.row_mask is not None
        row_indices, parity = torch.arange(self.row_count, device=self.device), self.sentence_indices % 2
        interleaved = self.row_offsets[self.sentence_indices - parity] + 2 * self.positions + parity
        destinations = torch.where(self.row_mask, interleaved, row_indices)
        return _StaticPermutation(_invert_indices(destinations, self.row_count), self.row_count)

    def get_time_major_layout(self, backwards: bool = False) -> TimeMajorLayout:
        return self.get_or_compute(("time_major", backwards), lambda: _StaticTimeMajorLayout(self, backwards))

    def get_or_compute(self, key: Hashable, compute_value: Callable[[], Any]) -> Any:
        # In a compiled layer, a cache hit and a cache miss would each need their own compilation.
        return compute_value() if torch.compiler.is_compiling() else super().get_or_compute(key, compute_value)

    def _get_padding_permutation(self, head_count: int) -> _RowPermutation:
        def build_permutation() -> _RowPermutation:
            table = self.gather_index_tensor[:, None]
            head_indices = torch.arange(head_count, device=self.device)[:, None]
            indices = torch.where(table >= 0, table * head_count + head_indices, -1)
            return _StaticPermutation(indices.flatten(), self.row_count * head_count)

        return self.get_or_compute(("padding", head_count), build_permutation)


class _StaticTimeMajorLayout(TimeMajorLayout):
    """Every time step has the whole batch. In both directions, a sentence's padding comes after its tokens."""

    def __init__(self, layout: StaticLayout, backwards: bool) -> None:
        table = layout.gather_index_tensor
        if backwards:
            table = torch.where(layout.mask, layout.row_offsets[1:, None] - 1 - layout.step_positions, -1)
        self.sort_indices, self._batch_sizes = None, [layout.batch_size] * layout.max_length
        self._permutation = _StaticPermutation(table.T.flatten(), layout.row_count)


class _StaticPermutation(_RowPermutation):
    """Selects row `indices[i]` of `source_row_count` rows as row i, or zeros where the index is -1."""

    def __init__(self, indices: Tensor, source_row_count: int) -> None:
        inverse = _invert_indices(indices, source_row_count)
        self._forward_indices, self._inverse_indices = ((rows.clamp(min=0), rows < 0) for rows in (indices, inverse))


def _invert_indices(indices: Tensor, size: int) -> Tensor:
    """Return (size,) the position of each value in `indices`, or -1 for a value that does not occur."""
    positions = torch.arange(len(indices), device=indices.device)
    return positions.new_full((size + 1,), -1).scatter_(0, indices + 1, positions)[1:]
