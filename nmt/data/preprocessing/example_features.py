"""The per-example features for cleaning and holding out. They are stored on disk and loaded one column at a time."""

import math
import os
import weakref
from collections.abc import Iterable
from itertools import batched

import numpy as np

from nmt.data.cache import create_temporary_file
from nmt.data.corpus import EXAMPLES_PER_BLOCK
from nmt.data.example import Example
from nmt.text import is_blank, normalize_whitespace

FEATURE_DTYPE = np.dtype(
    [
        ("corpus", np.uint32),
        ("blank", bool),
        ("ratio", np.float32),  # log(target length / source length)
        ("pair", np.int64),  # the hashes differ between processes, so they are only compared for equality
        ("source", np.int64),
        ("target", np.int64),
        ("document", np.int64),  # the source hash if the example has no document id
    ]
)
_LENGTH_SMOOTHING_BYTES = 10  # added to both lengths, since the length ratio of very short texts has a high variance
_ROWS_PER_CHUNK = 1024
_PARTITION_COUNT = 16  # sorting one partition of the hashes at a time bounds peak memory


class ExampleFeatureTable:
    """A temporary file with one `FEATURE_DTYPE` row per item of `examples`."""

    def __init__(self, examples: Iterable[Example]) -> None:
        blocks = batched(map(_compute_features, examples), EXAMPLES_PER_BLOCK)
        self._file = create_temporary_file(np.array(list(block), FEATURE_DTYPE).tobytes() for block in blocks)
        weakref.finalize(self, self._file.close)
        self.row_count = self._file.seek(0, os.SEEK_END) // FEATURE_DTYPE.itemsize

    def load_feature(self, name: str, row_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the column `name` for the rows where `row_mask` is true, by default for all rows."""
        row_mask = np.ones(self.row_count, bool) if row_mask is None else row_mask
        values, offset = np.empty(np.count_nonzero(row_mask), FEATURE_DTYPE[name]), 0
        self._file.seek(0)
        for start in range(0, self.row_count, _ROWS_PER_CHUNK):
            chunk = np.frombuffer(self._file.read(_ROWS_PER_CHUNK * FEATURE_DTYPE.itemsize), FEATURE_DTYPE)[name]
            chunk = chunk[row_mask[start : start + _ROWS_PER_CHUNK]]
            values[offset : offset + len(chunk)] = chunk
            offset += len(chunk)
        return values


def hash_sentence(text: str) -> int:
    """Return a hash of `text` that ignores case, whitespace and Unicode normalization form."""
    return _hash_casefolded(normalize_whitespace(text))


def find_first_occurrences(values: np.ndarray) -> np.ndarray:
    """Return, for each item of `values`, the index of the first equal item."""
    first_indices, partitions = np.empty(len(values), np.uint32), values.astype(np.uint8) % _PARTITION_COUNT
    for partition in range(_PARTITION_COUNT):
        indices = np.flatnonzero(partitions == partition)
        _, unique_indices, inverse = np.unique(values[indices], return_index=True, return_inverse=True)
        first_indices[indices] = indices[unique_indices][inverse]
    return first_indices


def is_first_occurrence(first_indices: np.ndarray) -> np.ndarray:
    """Return the mask of first occurrences. `first_indices` is the result of `find_first_occurrences`."""
    return first_indices == np.arange(len(first_indices), dtype=first_indices.dtype)


def compute_membership_mask(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return `np.isin(values, members)`, computed in chunks because `np.isin` sorts a copy of `values`."""
    return np.concatenate([np.isin(chunk, members) for chunk in np.array_split(values, _PARTITION_COUNT)])


def _compute_features(example: Example) -> tuple[int, bool, float, int, int, int, int]:
    source, target = normalize_whitespace(example.source), normalize_whitespace(example.target)
    # UTF-8 lengths are comparable across scripts: a Chinese character has both more bytes and more information.
    ratio = (len(target.encode()) + _LENGTH_SMOOTHING_BYTES) / (len(source.encode()) + _LENGTH_SMOOTHING_BYTES)
    source_hash = _hash_casefolded(source)
    return (
        example.corpus_index,
        is_blank(source) or is_blank(target),
        math.log(ratio),
        hash((source, target, example.context)),  # an equal pair with a different context is not a duplicate
        source_hash,
        _hash_casefolded(target),
        hash((example.corpus_index, example.document_id)) if example.document_id else source_hash,
    )


def _hash_casefolded(normalized_text: str) -> int:
    return hash(normalized_text.casefold().replace(" ", ""))
