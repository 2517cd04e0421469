"""The few fixed shapes that training batches are padded to, so that a few CUDA graphs serve a whole run."""

import math
from collections.abc import Sequence

import numpy as np

from nmt.models.static_batch import BatchShape
from nmt.ops.batch_layout import round_up

LENGTH_BUCKET_RATIO = 1.15
SHAPE_MULTIPLES = BatchShape(sentence_count=8, row_count=64, max_length=1)


class BatchShapeTable:
    """Keeps one source shape and one target shape for each length bucket: the smallest that fit all its batches so far.

    A batch holds sentences of similar length and a fixed number of tokens, so batches of one bucket differ little.
    """

    def __init__(self) -> None:
        self._shapes: dict[int, tuple[BatchShape, BatchShape]] = {}

    def fit_batch(
        self, source_lengths: Sequence[int] | np.ndarray, target_lengths: Sequence[int] | np.ndarray
    ) -> tuple[BatchShape, BatchShape]:
        """Return the source and target shapes for a batch with these lengths (without EOS), enlarged if needed."""
        shapes = _compute_min_shape(source_lengths), _compute_min_shape(target_lengths)
        bucket = math.ceil(math.log(max(shape.max_length for shape in shapes), LENGTH_BUCKET_RATIO))
        source_shape, target_shape = (
            BatchShape(*map(max, required, current))
            for required, current in zip(shapes, self._shapes.get(bucket, shapes), strict=True)
        )
        self._shapes[bucket] = source_shape, target_shape
        return source_shape, target_shape


def _compute_min_shape(lengths: Sequence[int] | np.ndarray) -> BatchShape:
    """Return the smallest shape for sentences of `lengths`, with an EOS for each and at least one padding row."""
    sizes = len(lengths), int(np.sum(lengths)) + len(lengths) + 1, int(np.max(lengths)) + 1
    return BatchShape(*map(round_up, sizes, SHAPE_MULTIPLES))
