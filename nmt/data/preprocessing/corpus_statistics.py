"""The cached result of filtering and splitting the training data. With it, start-up does not read the corpus."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, NamedTuple, Self

import numpy as np

from nmt.data.config import DataConfig
from nmt.data.corpus import InMemoryCorpus, compute_fingerprint
from nmt.data.example import Example, SentencePair
from nmt.data.preprocessing.cleaning import ExampleStatus, filter_examples
from nmt.data.preprocessing.example_features import ExampleFeatureTable, compute_membership_mask, hash_sentence
from nmt.data.preprocessing.holdout import MAX_HELD_OUT, select_held_out_sets
from nmt.errors import UserError
from nmt.formats.inline_codes import strip_inline_codes
from nmt.text import is_blank

MAX_REPORTED_PAIRS = 20
MAX_REPORTED_CHARACTERS = 300


class CorpusStatistics(NamedTuple):
    status_counts: dict[str, int]  # by `ExampleStatus` name
    held_out_examples: dict[str, list[Example]]  # by split key: `valid`, then `test`
    dropped_pairs: dict[str, list[SentencePair]]  # the first `MAX_REPORTED_PAIRS`, by `ExampleStatus` name
    subcorpus_sizes: list[int]  # the training example count of each corpus
    grouping: str  # the name of the grouping that `select_held_out_sets` used
    overlaps: dict[str, tuple[int, int]]  # `count_overlap` of each configured evaluation set with the training set
    fingerprint: str
    training_mask: bytes  # one bit per example, set if its status is TRAIN
    untranslated_count: int = 0

    def to_bytes(self) -> bytes:
        return json.dumps(self._asdict() | {"training_mask": None}).encode() + b"\n" + zlib.compress(self.training_mask)

    @classmethod
    def load(cls, file: IO[bytes]) -> Self:
        """Read the output of `to_bytes` from `file`."""
        fields = json.loads(file.readline())
        held_out_examples = {
            key: [example._replace(context=tuple(example.context)) for example in map(Example._make, rows)]
            for key, rows in fields["held_out_examples"].items()
        }
        return cls(**fields | {"held_out_examples": held_out_examples, "training_mask": zlib.decompress(file.read())})


def compute_corpus_statistics(
    examples: Iterable[Example],
    config: DataConfig,
    corpus_count: int,
    first_replay_index: int,
    evaluation_sets: Mapping[str, InMemoryCorpus],
) -> CorpusStatistics:
    """Filter and split `examples` in two passes. Corpora from `first_replay_index` on are never held out."""
    features = ExampleFeatureTable(examples)
    statuses = filter_examples(features, config.cleaning)
    eligible_mask = (statuses == ExampleStatus.TRAIN) & (features.load_feature("corpus") < first_replay_index)
    if not eligible_mask.any():
        raise UserError("data.train: every pair has a blank source or target. Check the files and data.columns.")
    splits = [ExampleStatus.VALID]
    if config.held_out.test and not config.test:
        splits.append(ExampleStatus.TEST)
    grouping = ""
    if not config.valid:
        grouping = select_held_out_sets(features, statuses, eligible_mask, splits, config.held_out.by)
    training_mask = statuses == ExampleStatus.TRAIN
    held_out: dict[int, list[Example]] = {split: [] for split in splits}
    dropped_pairs: dict[str, list[SentencePair]] = defaultdict(list)
    fingerprint = compute_fingerprint(_partition_examples(examples, statuses, held_out, dropped_pairs))
    return CorpusStatistics(
        status_counts={status.name: int(np.count_nonzero(statuses == status)) for status in ExampleStatus},
        held_out_examples={split.name.lower(): held_out[split] for split in splits if held_out[split]},
        dropped_pairs=dropped_pairs,
        subcorpus_sizes=np.bincount(features.load_feature("corpus", training_mask), minlength=corpus_count).tolist(),
        grouping=grouping,
        overlaps={
            key: _count_training_overlap(features, training_mask, corpus) for key, corpus in evaluation_sets.items()
        },
        fingerprint=fingerprint,
        training_mask=np.packbits(training_mask).tobytes(),
    )


def _partition_examples(
    examples: Iterable[Example],
    statuses: np.ndarray,
    held_out: dict[int, list[Example]],
    dropped_pairs: dict[str, list[SentencePair]],
) -> Iterator[Example]:
    """Yield the training examples, and append the others to `held_out` or `dropped_pairs`, up to their limits."""
    for example, status in zip(examples, statuses.data, strict=True):
        if not status:  # TRAIN
            yield example
        elif status in held_out:
            if len(held_out[status]) < MAX_HELD_OUT:
                held_out[status].append(example)
        elif len(pairs := dropped_pairs[ExampleStatus(status).name]) < MAX_REPORTED_PAIRS:
            pairs.append((example.source[:MAX_REPORTED_CHARACTERS], example.target[:MAX_REPORTED_CHARACTERS]))


def _count_training_overlap(
    features: ExampleFeatureTable, training_mask: np.ndarray, corpus: InMemoryCorpus
) -> tuple[int, int]:
    """Return `count_overlap` of `corpus` with the rows of `features` in `training_mask`.

    Each pair is compared with and without inline codes, since they are stripped from TMX and XLIFF training data.
    """
    variants = [
        [
            (hash_sentence(source), hash_sentence(target))
            for source, target in (example.pair, map(strip_inline_codes, example.pair))
        ]
        for example in corpus
        if not is_blank(example.source)
    ]
    source_hashes = np.array([source for pair in variants for source, _ in pair])
    overlap_mask = training_mask & compute_membership_mask(features.load_feature("source"), source_hashes)
    sources, targets = (features.load_feature(side, overlap_mask).tolist() for side in ("source", "target"))
    training_sources = set(sources)
    pair_hashes = [original if original[0] in training_sources else stripped for original, stripped in variants]
    return count_overlap(pair_hashes, set(zip(sources, targets, strict=True)))


def hash_pairs(corpus: InMemoryCorpus) -> list[tuple[int, int]]:
    """Return `(source_hash, target_hash)` for each example of `corpus` whose source is not blank."""
    examples = (example for example in corpus if not is_blank(example.source))
    return [(hash_sentence(example.source), hash_sentence(example.target)) for example in examples]


def count_overlap(pair_hashes: list[tuple[int, int]], reference_hashes: set[tuple[int, int]]) -> tuple[int, int]:
    """Return how many of `pair_hashes` match a pair of `reference_hashes` in the source, and how many in both sides."""
    reference_sources = {source for source, _ in reference_hashes}
    source_count = sum(source in reference_sources for source, _ in pair_hashes)
    return source_count, sum(pair in reference_hashes for pair in pair_hashes)
