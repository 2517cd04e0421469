"""Batching of sentences by length, with the results restored to input order."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import chain

from nmt.ops.threads import WorkerPool


def map_batches[Result](
    function: Callable[[list[int]], Iterable[Result]],
    lengths: Sequence[int],
    batch_tokens: int,
    pool: WorkerPool | None = None,
) -> list[Result]:
    """Return one result per entry of `lengths`, in order. `function` maps a batch's indices to a result per index.

    The batches run in `pool`, or by default in the calling thread.
    """

    def run_batch(indices: list[int]) -> list[Result]:
        return list(function(indices))

    batches = list(batch_by_length(lengths, batch_tokens))
    batch_results = pool.map(run_batch, batches) if pool else map(run_batch, batches)
    results_by_index = dict(zip(chain(*batches), chain(*batch_results), strict=True))
    return [results_by_index[index] for index in range(len(lengths))]


def map_pair_batches[Source: Sized, Target: Sized, Result](
    function: Callable[[Sequence[Source], Sequence[Target]], Iterable[Result]],
    sources: Sequence[Source],
    targets: Sequence[Target],
    batch_tokens: int,
) -> list[Result]:
    """Return one result per sentence pair, in order. `function` takes the `sources` and `targets` of one batch."""
    lengths = [max(len(source), len(target)) for source, target in zip(sources, targets, strict=True)]
    return map_batches(
        lambda batch: function([sources[i] for i in batch], [targets[i] for i in batch]), lengths, batch_tokens
    )


def batch_by_length(lengths: Sequence[int], batch_tokens: int) -> Iterator[list[int]]:
    """Yield batches of indices into `lengths`, longest first. Each has one sentence, or `batch_tokens` at most.

    The token count includes padding and one EOS per sentence.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if batch and (len(batch) + 1) * (lengths[batch[0]] + 1) > batch_tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
