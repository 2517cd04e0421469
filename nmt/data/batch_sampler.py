"""Length-bucketed batches with approximately equal token counts."""

import math
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from nmt.data.tokenized_corpus import ENTRY_DTYPE, TokenizedCorpus
from nmt.errors import UserError

LENGTH_JITTER = 0.1  # relative noise on the sort key, so that batch composition differs between epochs
BLOCKS_PER_SHARD = 128


class TokenBatchSampler:
    """An infinite sequence of batches of about `batch_tokens` tokens, determined by `seed` and the batch index.

    Examples with more than `max_length` tokens on either side are excluded. Only the index entries of one shard are in
    memory at a time. A shard consists of every n-th block, so it spans the corpus.
    """

    def __init__(self, corpus: TokenizedCorpus, batch_tokens: int, max_length: int, seed: int) -> None:
        self.corpus, self.max_length, self.seed = corpus, max_length, seed
        oversampling, block_count = max(1, corpus.samples_per_epoch / corpus.pair_count), len(corpus.block_offsets)
        self._shard_count = min(math.ceil(block_count * oversampling / BLOCKS_PER_SHARD), block_count)
        self._shard_batch_counts: list[int] = []
        self.too_long_count = corpus.pair_count
        for shard_index in range(self._shard_count):
            weighted_entries = self._read_shard_entries(shard_index)
            costs = _compute_token_costs(_sample_entries(weighted_entries, np.random.default_rng(0)))
            total_cost, max_cost = int(costs.sum()), int(costs.max(initial=1))
            self._shard_batch_counts.append(min(-(-total_cost // batch_tokens), total_cost // max_cost))
            self.too_long_count -= sum(len(entries) for entries, _ in weighted_entries)
        self.batches_per_epoch = sum(self._shard_batch_counts)
        if not self.batches_per_epoch:
            raise UserError(
                f"No training data: every pair is longer than data.max_length ({max_length} tokens). Increase it."
            )

    def iterate_batches(self, start_index: int) -> Iterator[np.ndarray]:
        """Yield the index entries of each batch from batch `start_index` on. `corpus[entries]` reads the token ids."""
        first_epoch, skip_count = divmod(start_index, self.batches_per_epoch)
        for epoch in count(first_epoch):
            for shard_index in np.random.default_rng([self.seed, epoch]).permutation(self._shard_count).tolist():
                batch_count = self._shard_batch_counts[shard_index]
                if skip_count < batch_count:
                    rng = np.random.default_rng([self.seed, epoch * self._shard_count + shard_index])
                    yield from _split_into_batches(
                        _sample_entries(self._read_shard_entries(shard_index), rng), batch_count, rng
                    )[skip_count:]
                skip_count = max(0, skip_count - batch_count)

    def is_too_long(self, entries: np.ndarray) -> np.ndarray:
        """Return the mask of `entries` whose source or target exceeds `max_length`."""
        return _get_max_side_length(entries) > self.max_length

    def get_too_long_entries(self, max_count: int) -> np.ndarray:
        """Return the first `max_count` index entries of the corpus that exceed `max_length`."""
        blocks = map(self.corpus.read_block_entries, self.corpus.block_offsets)
        too_long_entries = (entry for entries in blocks for entry in entries[self.is_too_long(entries)])
        return np.array(list(islice(too_long_entries, min(max_count, self.too_long_count))), ENTRY_DTYPE)

    def _read_shard_entries(self, shard_index: int) -> list[tuple[np.ndarray, float]]:
        """Return `(entries, weight)` for each subcorpus: its entries in shard `shard_index` within `max_length`."""
        corpus = self.corpus
        end_indices = np.cumsum([subcorpus.pair_count for subcorpus in corpus.subcorpora])[:-1]
        blocks = [
            np.split(
                corpus.read_block_entries(corpus.block_offsets[block_index]),
                np.maximum(end_indices - corpus.block_start_indices[block_index], 0),
            )
            for block_index in range(shard_index, len(corpus.block_offsets), self._shard_count)
        ]
        return [
            (np.concatenate([entries[~self.is_too_long(entries)] for entries in chunks]), subcorpus.weight)
            for subcorpus, chunks in zip(corpus.subcorpora, zip(*blocks, strict=True), strict=True)
        ]


def _sample_entries(weighted_entries: list[tuple[np.ndarray, float]], rng: np.random.Generator) -> np.ndarray:
    """Return the entries of one epoch: each repeated `weight` times, with the fractional part sampled by `rng`.

    The length of the result does not depend on `rng`.
    """
    samples = [
        entries if weight == 1 else np.resize(rng.permutation(entries), math.ceil(len(entries) * weight))
        for entries, weight in weighted_entries
    ]
    return np.concatenate(samples)


def _get_max_side_length(entries: np.ndarray) -> np.ndarray:
    return np.maximum(entries["source"], entries["target"])


def _compute_token_costs(entries: np.ndarray) -> np.ndarray:
    """Return the cost of each entry in tokens: the maximum of its target length with EOS and half its source length."""
    return np.maximum(entries["target"] + 1, entries["source"] // 2)


def _split_into_batches(entries: np.ndarray, batch_count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Partition `entries` into `batch_count` shuffled batches, each sorted by descending target length for RNNs."""
    jitter = rng.uniform(1, 1 + LENGTH_JITTER, len(entries))
    entries = entries[np.argsort(_get_max_side_length(entries) * jitter, kind="stable")]
    cumulative_costs = _compute_token_costs(entries).cumsum(dtype=np.int64)
    batch_indices = np.arange(1, batch_count)
    boundaries = np.searchsorted(cumulative_costs, cumulative_costs[-1] * batch_indices // batch_count, side="right")
    # Make the boundaries strictly increasing: one long example among short ones could leave a batch empty.
    boundaries = np.maximum.accumulate(np.clip(boundaries - batch_indices, 0, len(entries) - batch_count))
    boundaries += batch_indices
    # Round large batches to multiples of 8 examples, which reduces the number of distinct tensor shapes.
    batch_sizes = np.diff(boundaries, prepend=0, append=len(entries))
    boundaries = np.where(np.minimum(batch_sizes[:-1], batch_sizes[1:]) >= 32, (boundaries + 4) // 8 * 8, boundaries)
    batches = [batch[np.argsort(-batch["target"], kind="stable")] for batch in np.split(entries, boundaries)]
    return [batches[index] for index in rng.permutation(batch_count)]
