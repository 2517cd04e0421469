"""The self-attention key-value cache of a lowered decoder."""

from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from nmt.backends.cpu.tracing import call_kernel
from nmt.ops import BatchLayout
from nmt.ops.kernels.jit import allocate_aligned_array


class KeyValueCache:
    """Append-only buffers of keys and values. Reordering the beam only updates each hypothesis's list of row indices.

    expected_steps: the number of steps that the initial allocation covers
    """

    def __init__(self, batch_size: int, expected_steps: int) -> None:
        self._ancestor_indices = np.empty((batch_size, 0), np.int64)  # (rows, steps)
        self._buffers: dict[Hashable, np.ndarray] = {}
        self._start_row, self._end_row, self._expected_steps = 0, 0, expected_steps

    def begin_step(self, parent_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (rows,) positions, the (rows, steps) table of buffer rows, and the (rows,) indices into it."""
        self._start_row, self._end_row = self._end_row, self._end_row + len(parent_indices)
        table_rows, position = np.arange(len(parent_indices)), self._ancestor_indices.shape[1]
        columns = self._ancestor_indices.take(parent_indices, 0), table_rows[:, None] + self._start_row
        self._ancestor_indices = np.concatenate(columns, axis=1)
        return np.full(len(parent_indices), position), self._ancestor_indices, table_rows

    def get_buffer(self, name: Hashable, dim: int, table_rows: np.ndarray) -> np.ndarray:
        """Return the (cached rows + len(table_rows), dim) buffer `name`. The current step's rows are uninitialized."""
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < self._end_row:
            capacity = self._end_row + max(self._end_row, len(table_rows) * self._expected_steps)
            new_buffer = allocate_aligned_array(capacity, dim)
            if buffer is not None:
                new_buffer[: self._start_row] = buffer[: self._start_row]
            buffer = self._buffers[name] = new_buffer
        return buffer[: self._end_row]


class StepLayout(BatchLayout):
    """The layout of one decoder step. Everything that varies between steps is a traceable tensor or `kv_cache`."""

    def __init__(self, sentence_indices: Tensor, parent_indices: Tensor, kv_cache: KeyValueCache) -> None:
        super().__init__(np.ones(len(sentence_indices), np.int64), torch.device("cpu"))
        self.sentence_indices, self.kv_cache = sentence_indices, kv_cache
        self.positions, self.ancestor_indices, self.table_row_indices = call_kernel(
            KeyValueCache.begin_step, kv_cache, parent_indices
        )
