"""A table of counts whose keys are 32-bit hashes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from nmt.ops.kernels.jit import jit_nogil


class HashedCountTable:
    """Maps the sorted, distinct uint32 `keys` to the float32 `values`. Both attribute names are tensor names."""

    def __init__(self, keys: np.ndarray, values: np.ndarray) -> None:
        self.keys, self.values = keys, values

    @classmethod
    def from_entries(cls, entries: Sequence[tuple[np.ndarray, np.ndarray]]) -> Self:
        """Return the table of the `(keys, values)` arrays in `entries`, with the values of equal keys summed."""
        empty_entry = np.zeros(0, np.uint32), np.zeros(0, np.float32)
        keys, values = (np.concatenate(column) for column in zip(empty_entry, *entries, strict=True))
        keys, inverse_indices = np.unique(keys, return_inverse=True)
        return cls(keys, np.bincount(inverse_indices, values).astype(np.float32))

    def filter_by_min_count(self, min_count: float) -> "HashedCountTable":
        """Return the table without the entries whose value is below `min_count`."""
        mask = self.values >= min_count
        return HashedCountTable(self.keys[mask], self.values[mask])

    def __getitem__(self, keys: np.ndarray) -> np.ndarray:
        """Return the count of each of `keys`, which is 0 for a missing key."""
        return _look_up_counts(self.keys, self.values, self._bucket_offsets, keys.ravel()).reshape(keys.shape)

    @cached_property
    def total(self) -> float:
        return float(self.values.sum())

    @cached_property
    def _bucket_offsets(self) -> np.ndarray:
        """The index in `keys` at which each bucket starts. Hashes are uniform, so a bucket has about one key."""
        bucket_count = len(self.keys) + 1
        bucket_indices = self.keys.astype(np.int64) * bucket_count >> 32
        return np.searchsorted(bucket_indices, np.arange(bucket_count + 1)).astype(np.int32)


@jit_nogil
def _look_up_counts(
    keys: np.ndarray, values: np.ndarray, bucket_offsets: np.ndarray, query_keys: np.ndarray
) -> np.ndarray:
    counts = np.zeros(len(query_keys), np.float32)
    for query_index in range(len(query_keys)):
        bucket = np.int64(query_keys[query_index]) * (len(bucket_offsets) - 1) >> 32
        for key_index in range(bucket_offsets[bucket], bucket_offsets[bucket + 1]):
            if keys[key_index] == query_keys[query_index]:
                counts[query_index] = values[key_index]
    return counts
