"""The layout of a batch of variable-length sentences.

Tokens are packed, sentence after sentence, into one (rows, dim) matrix, so that no layer computes on padding.
Attention and convolution use a padded (batch, max_length, dim) view; recurrent layers use a time-major order.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

ROW_MULTIPLE = 64


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`. The copy to a GPU goes through pinned memory, so it does not block."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def compute_position_angles(positions: Tensor, dim: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return the (positions, dim / 2) angles position / 10000^(2i / dim) of sinusoidal and rotary embeddings."""
    return positions[:, None] / 10000 ** (torch.arange(0, dim, 2, dtype=dtype, device=positions.device) / dim)


class BatchLayout:
    """The sequence lengths of a batch, with conversions between packed rows and the padded view.

    start_position:  the position of each sentence's first token; nonzero in incremental decoding
    pad_to_multiple: round `max_length` and `row_count` up, because oneDNN compiles and caches a bf16 kernel per shape.
                     The trailing padding rows belong to no sentence and receive no gradient
    """

    is_static = False
    """Whether this is a `StaticLayout`, which has no arrays on the host."""
    row_mask: Tensor | None = None
    """(rows,) True at non-padding tokens, if only the device has their count. `token_count` is then `row_count`."""

    def __init__(
        self,
        sequence_lengths: Sequence[int] | np.ndarray,
        device: torch.device,
        start_position: int = 0,
        pad_to_multiple: bool = False,
    ) -> None:
        self.sequence_lengths = np.asarray(sequence_lengths)
        self.device = device
        self.start_position = start_position
        self.batch_size = len(self.sequence_lengths)
        self.pad_to_multiple = pad_to_multiple
        self.max_length = round_up(int(self.sequence_lengths.max()), 4 if pad_to_multiple else 1)
        self.token_count = int(self.sequence_lengths.sum())
        self.row_count = round_up(self.token_count, ROW_MULTIPLE if pad_to_multiple else 1)
        self.is_unpadded = self.row_count == self.token_count == self.batch_size * self.max_length
        self.is_single_step = self.is_unpadded and self.max_length == 1
        self._cache: dict[Hashable, Any] = {}

    @classmethod
    def create_single_step(cls, batch_size: int, position: int, device: torch.device) -> "BatchLayout":
        return cls(np.ones(batch_size, dtype=np.int64), device, start_position=position)

    @cached_property
    def lengths(self) -> Tensor:
        """Return `sequence_lengths` as a (batch,) tensor on the device."""
        return self.copy_to_device(self.sequence_lengths)

    @cached_property
    def cumulative_lengths(self) -> np.ndarray:
        """Return the (batch + 1,) offsets of each sentence's first row, followed by `token_count`."""
        return np.concatenate([[0], self.sequence_lengths.cumsum()])

    @cached_property
    def step_positions(self) -> Tensor:
        """Return the (max_length,) token position of each column of the padded view."""
        return torch.arange(self.start_position, self.start_position + self.max_length, device=self.device)

    @cached_property
    def positions(self) -> Tensor:
        """Return the (rows,) position of each token in its sentence."""
        positions = np.zeros(self.row_count, np.int64)
        positions[: self.token_count] = (
            np.arange(self.token_count)
            - self.cumulative_lengths[:-1].repeat(self.sequence_lengths)
            + self.start_position
        )
        return self.copy_to_device(positions)

    @cached_property
    def sentence_indices(self) -> Tensor:
        """Return the (tokens,) sentence index of each token."""
        return self.copy_to_device(np.arange(self.batch_size).repeat(self.sequence_lengths))

    @cached_property
    def mask(self) -> Tensor:
        """Return a (batch, max_length) mask that is True at non-padding tokens."""
        return self.copy_to_device(self.gather_indices >= 0)

    @cached_property
    def gather_indices(self) -> np.ndarray:
        """Return the (batch, max_length) packed row index of each element of the padded view, or -1 at padding."""
        columns = np.arange(self.max_length)
        return np.where(columns < self.sequence_lengths[:, None], self.cumulative_lengths[:-1, None] + columns, -1)

    @cached_property
    def gather_index_tensor(self) -> Tensor:
        """Return `gather_indices` as a tensor on the device."""
        return self.copy_to_device(self.gather_indices)

    def copy_to_device(self, array: np.ndarray) -> Tensor:
        return copy_to_device(array, self.device)

    def pad_rows(self, rows: Tensor) -> Tensor:
        """Convert packed `rows` (rows, ...) to (batch, max_length, ...), with zeros at padding."""
        padded_rows = rows if self.is_unpadded else self._get_padding_permutation(1).forward(rows)
        return padded_rows.unflatten(0, (self.batch_size, self.max_length))

    def pack_rows(self, padded: Tensor) -> Tensor:
        """Convert `padded` (batch, max_length, ...) to packed (rows, ...)."""
        padded_rows = padded.flatten(0, 1)
        return padded_rows if self.is_unpadded else self._get_padding_permutation(1).backward(padded_rows)

    def split_heads(self, rows: Tensor, head_count: int) -> Tensor:
        """Convert `rows` (rows, heads * dim) to (batch, heads, max_length, dim), padded and transposed in one copy."""
        if self.is_unpadded:
            return rows.view(self.batch_size, self.max_length, head_count, -1).transpose(1, 2)
        padded_rows = self._get_padding_permutation(head_count).forward(rows.reshape(self.row_count * head_count, -1))
        return padded_rows.view(self.batch_size, head_count, self.max_length, -1)

    def merge_heads(self, padded: Tensor) -> Tensor:
        """Convert `padded` (batch, heads, max_length, dim) to packed (rows, heads * dim)."""
        if self.is_unpadded:
            return padded.transpose(1, 2).reshape(self.row_count, -1)
        return self._get_padding_permutation(padded.size(1)).backward(padded.flatten(0, 2)).view(self.row_count, -1)

    def get_rotary_tables(self, frequency_count: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the cosines and sines of position / 10000^(i / frequency_count), each (rows, frequency_count)."""

        def compute_tables() -> tuple[Tensor, Tensor]:
            angles = compute_position_angles(self.step_positions, 2 * frequency_count, dtype)
            cos, sin = (
                self.pack_rows(table.expand(self.batch_size, -1, -1)).contiguous()
                for table in (angles.cos(), angles.sin())
            )
            return cos, sin

        return self.get_or_compute(("rotary", frequency_count, dtype), compute_tables)

    def get_r_drop_permutation(self) -> "_RowPermutation":
        """Return the permutation that interleaves the tokens of sentences 2i and 2i + 1, which are an R-Drop pair."""
        indices = np.stack([self.gather_indices[::2], self.gather_indices[1::2]], axis=-1).ravel()
        return _RowPermutation(
            np.concatenate([indices[indices >= 0], np.arange(self.token_count, self.row_count)]), self.row_count, self
        )

    def get_time_major_layout(self, backwards: bool = False) -> "TimeMajorLayout":
        return self.get_or_compute(("time_major", backwards), lambda: TimeMajorLayout(self, backwards))

    def get_or_compute[Value](self, key: Hashable, compute_value: Callable[[], Value]) -> Value:
        """Return the value cached under `key`, calling `compute_value` on a miss. All layers share this cache."""
        if key not in self._cache:
            self._cache[key] = compute_value()
        return self._cache[key]

    def _get_padding_permutation(self, head_count: int) -> "_RowPermutation":
        def build_permutation() -> _RowPermutation:
            row_indices = self.gather_indices[:, None, :]
            indices = np.where(row_indices >= 0, row_indices * head_count + np.arange(head_count)[:, None], -1)
            return _RowPermutation(indices.ravel(), self.row_count * head_count, self)

        return self.get_or_compute(("padding", head_count), build_permutation)


class TimeMajorLayout:
    """Orders packed rows by time step, longest sentence first, so that the batch size decreases as sentences end."""

    def __init__(self, layout: BatchLayout, backwards: bool) -> None:
        self.sort_indices: Tensor | None = None  # None if the sentences are already sorted.
        self._permutation: _RowPermutation | None = None
        self._batch_sizes = [layout.batch_size]
        if layout.is_single_step:
            return
        order = np.argsort(-layout.sequence_lengths, kind="stable")
        row_indices, lengths = layout.gather_indices[order], layout.sequence_lengths[order, None]
        if backwards:
            row_indices = np.where(
                row_indices >= 0, row_indices[:, :1] + lengths - 1 - np.arange(layout.max_length), -1
            )
        if (order != np.arange(layout.batch_size)).any():
            self.sort_indices = layout.copy_to_device(order)
        active_counts = (row_indices[:, : lengths.max()] >= 0).sum(axis=0).tolist()
        self._batch_sizes = [
            min(round_up(active_count, 8 if layout.pad_to_multiple else 1), layout.batch_size)
            for active_count in active_counts
        ]
        indices = np.concatenate(
            [row_indices[:active_count, step] for step, active_count in enumerate(self._batch_sizes)]
        )
        self._permutation = _RowPermutation(indices, layout.row_count, layout)

    def split_steps(self, rows: Tensor) -> Sequence[Tensor]:
        """Split packed `rows` (rows, ...) into one (active sentences, ...) tensor per time step."""
        return self._permutation.forward(rows).split(self._batch_sizes) if self._permutation else [rows]

    def concatenate_steps(self, steps: list[Tensor]) -> Tensor:
        return self._permutation.backward(torch.cat(steps)) if self._permutation else steps[0]


class _RowPermutation:
    """A row permutation and its inverse. Output row i is input row `indices[i]`, or zeros if that is -1."""

    def __init__(self, indices: np.ndarray, source_row_count: int, layout: BatchLayout) -> None:
        valid_positions = np.flatnonzero(indices >= 0)
        inverse = np.full(source_row_count, -1)
        inverse[indices[valid_positions]] = valid_positions
        self._forward_indices, self._inverse_indices = (
            (layout.copy_to_device(row_indices.clip(min=0)), layout.copy_to_device(np.flatnonzero(row_indices < 0)))
            for row_indices in (indices, inverse)
        )

    def forward(self, rows: Tensor) -> Tensor:
        return _PermuteRowsFunction.apply(rows, self._forward_indices, self._inverse_indices)

    def backward(self, rows: Tensor) -> Tensor:
        return _PermuteRowsFunction.apply(rows, self._inverse_indices, self._forward_indices)


class _PermuteRowsFunction(torch.autograd.Function):
    """Permutes rows. The backward pass is a gather by the inverse permutation, much faster than a scatter-add."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, forward_indices: tuple[Tensor, Tensor], inverse_indices: tuple[Tensor, Tensor]
    ) -> Tensor:
        ctx.inverse_indices = inverse_indices
        return _gather_rows(rows, *forward_indices)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _gather_rows(gradient, *ctx.inverse_indices), None, None


def _gather_rows(rows: Tensor, indices: Tensor, zero_rows: Tensor) -> Tensor:
    """Return `rows[indices]`, with zeros in the output rows that `zero_rows` (indices or a boolean mask) selects."""
    selected = rows.contiguous().index_select(0, indices)
    if zero_rows.dtype == torch.bool:
        return selected.masked_fill_(zero_rows.view(-1, *[1] * (rows.dim() - 1)), 0)
    return selected.index_fill_(0, zero_rows, 0)
