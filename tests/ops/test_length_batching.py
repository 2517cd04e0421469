import random

import pytest

from nmt.ops.length_batching import batch_by_length, map_batches
from nmt.ops.threads import WorkerPool


def test_batch_by_length_limits_padded_token_count():
    lengths = [3, 500, 4, 9, 3, 20]
    assert list(batch_by_length(lengths, 42)) == [[1], [5, 3], [2, 0, 4]]


@pytest.mark.parametrize(("sentence_count", "worker_count"), [(0, 2), (1, 2), (50, None), (50, 1), (50, 3)])
def test_map_batches_preserves_input_order(sentence_count, worker_count):
    lengths = random.Random(0).choices(range(30), k=sentence_count)
    pool = WorkerPool(worker_count) if worker_count else None
    results = map_batches(lambda batch: (-index for index in batch), lengths, 60, pool)
    assert results == [-index for index in range(sentence_count)]
