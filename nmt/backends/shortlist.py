"""Lexical shortlists, which restrict the output layer to the target tokens that a source is likely to need."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from nmt.inputs import TokenIds
from nmt.ops.kernels.jit import Array, jit_nogil

MIN_COMMON_TOKENS = 1024  # this many of the most frequent target tokens are always in `Shortlist.common`
MAX_TARGETS_PER_TOKEN = 128
MIN_COOCCURRENCE_FRACTION = 0.0003  # of a source token's total co-occurrence count
ROW_PADDING = 0  # fills the rows of `Shortlist.by_source`; part of the file format, whatever the tokenizer's PAD id


class Shortlist(NamedTuple):
    """The field names are tensor names in the model directory."""

    common: np.ndarray  # the token ids that every source allows
    by_source: np.ndarray  # (vocabulary, n) the ids that a source token allows in addition to its own

    @classmethod
    def from_corpus(cls, sources: Sequence[TokenIds], targets: Sequence[TokenIds], vocab_size: int) -> "Shortlist":
        """Map each source token to the rare target tokens that co-occur with it most.

        `common` is the full vocabulary in order of decreasing frequency, for `limit_to_coverage` to truncate.
        """
        (source_ids, source_offsets), (target_ids, target_offsets) = _pack_sequences(sources), _pack_sequences(targets)
        ids_by_frequency = np.argsort(-np.bincount(target_ids, minlength=vocab_size), kind="stable")
        is_rare = np.ones(vocab_size, bool)
        is_rare[ids_by_frequency[:MIN_COMMON_TOKENS]] = is_rare[ROW_PADDING] = False
        lengths = np.diff(source_offsets)
        postings = np.arange(len(sources), dtype=np.int32).repeat(lengths)[source_ids.argsort(kind="stable")]
        posting_offsets = np.bincount(source_ids, minlength=vocab_size).cumsum()[:-1]
        by_source = np.full((vocab_size, MAX_TARGETS_PER_TOKEN), ROW_PADDING, np.int32)
        for source_id, sentence_indices in enumerate(np.split(postings, posting_offsets)):
            counts = _count_cooccurrences(sentence_indices, lengths, target_ids, target_offsets, np.zeros(vocab_size))
            selected_ids = np.flatnonzero(is_rare & (counts > MIN_COOCCURRENCE_FRACTION * counts.sum()))
            selected_ids = selected_ids[np.argsort(-counts[selected_ids], kind="stable")[:MAX_TARGETS_PER_TOKEN]]
            by_source[source_id, : len(selected_ids)] = selected_ids
        return cls(ids_by_frequency, by_source)

    def limit_to_coverage(
        self, sources: Sequence[TokenIds], targets: Sequence[TokenIds], coverage: float, required_ids: Sequence[int]
    ) -> "Shortlist":
        """Truncate `common` to `required_ids` and the shortest prefix that allows `coverage` of the `targets`."""
        ranks = np.argsort(self.common)
        ranks[list(required_ids)] = 0
        sentence_ids, offsets = self._replace(common=self.common[:0]).get_sentence_token_ids(sources)
        required_counts = [
            ranks[np.setdiff1d(np.array(target, int), sentence_ids[start:end])].max(initial=0) + 1
            for target, start, end in zip(targets, offsets[:-1], offsets[1:], strict=True)
        ]
        common_count = max(MIN_COMMON_TOKENS, int(np.quantile(required_counts, coverage, method="higher")))
        return self._replace(common=self.common[ranks[self.common] < common_count])

    def get_sentence_token_ids(
        self, sources: Sequence[TokenIds], pad_to_multiple: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the concatenated ids that each source allows beyond `common`, padded with -1, and their offsets."""
        return _gather_sentence_tokens(*_pack_sequences(sources), *self, pad_to_multiple)


def _pack_sequences(sequences: Sequence[TokenIds]) -> tuple[np.ndarray, np.ndarray]:
    return np.fromiter(chain.from_iterable(sequences), np.int32), np.cumsum([0, *map(len, sequences)])


@jit_nogil
def _count_cooccurrences(
    sentence_indices: Array, source_lengths: Array, target_ids: Array, target_offsets: Array, counts: Array
) -> Array:
    """Add 1 / source length to `counts` for each target token of the sentences at `sentence_indices`."""
    for sentence in sentence_indices:
        weight = 1 / source_lengths[sentence]
        for token_id in target_ids[target_offsets[sentence] : target_offsets[sentence + 1]]:
            counts[token_id] += weight
    return counts


@jit_nogil
def _gather_sentence_tokens(
    source_ids: Array, source_offsets: Array, common: Array, by_source: Array, pad_to_multiple: int
) -> tuple[Array, Array]:
    batch_size = len(source_offsets) - 1
    output_ids = np.empty(len(source_ids) * (by_source.shape[1] + 1) + batch_size * pad_to_multiple, np.int64)
    output_offsets, output_count = np.zeros(batch_size + 1, np.int64), 0
    next_sentences = np.zeros(len(by_source), np.int64)  # by token id, the first sentence that does not allow it yet
    for token_id in common:
        next_sentences[token_id] = batch_size
    for sentence in range(batch_size):
        for source_id in source_ids[source_offsets[sentence] : source_offsets[sentence + 1]]:
            for rank in range(-1, by_source.shape[1]):
                token_id = by_source[source_id, rank] if rank >= 0 else source_id
                if rank >= 0 and token_id == ROW_PADDING:
                    break
                if next_sentences[token_id] <= sentence:
                    output_ids[output_count], next_sentences[token_id] = token_id, sentence + 1
                    output_count += 1
        while output_count % pad_to_multiple:
            output_ids[output_count] = -1
            output_count += 1
        output_offsets[sentence + 1] = output_count
    return output_ids[:output_count], output_offsets
