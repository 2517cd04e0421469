"""The filtered training examples. They are streamed from disk, and only on a cache miss."""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from nmt.data.cache import create_temporary_file, open_cached_file
from nmt.data.config import DataConfig
from nmt.data.corpus import InMemoryCorpus, Subcorpus
from nmt.data.example import Example
from nmt.data.preprocessing.corpus_statistics import CorpusStatistics, compute_corpus_statistics
from nmt.data.readers.corpus_reader import CorpusReader
from nmt.data.spool import SpooledExamples
from nmt.errors import UserError
from nmt.inputs import SENTENCE_INPUT, InputType


class TrainingSet:
    """A `ParallelCorpus` of `data.train` and `data.replay`, without the dropped and the held-out examples."""

    def __init__(self, config: DataConfig, input_type: InputType = SENTENCE_INPUT) -> None:
        if (
            config.cleaning and not input_type.is_sentence
        ):  # the length of a label or caption is unrelated to its source
            config = config.model_copy(update={"cleaning": config.cleaning.model_copy(update={"length_ratio": None})})
        self._config, context_size = config, input_type.context_line_count
        holds_out_documents = not config.valid and config.held_out.by == "document"
        self._readers = [CorpusReader(config, "train", holds_out_documents, context_size)]
        if config.replay:
            self._readers.append(CorpusReader(config, "replay", context_size=context_size))
        self.sources = [source for reader in self._readers for source in reader.sources]
        self._first_replay_index = len(self._readers[0].sources)
        self._reader_cache_keys = self._compute_cache_keys()
        self.evaluation_sets = {
            key: InMemoryCorpus(list(CorpusReader(config, key, context_size=context_size)))
            for key in ("valid", "test")
            if getattr(config, key)
        }
        """The configured evaluation sets by key. `statistics.overlaps` counts their overlap with this set."""
        self.statistics = self._load_statistics(context_size)

    def __len__(self) -> int:
        return sum(self.statistics.subcorpus_sizes)

    def __iter__(self) -> Iterator[Example]:
        training_mask = np.unpackbits(np.frombuffer(self.statistics.training_mask, np.uint8))
        return compress(self._unfiltered_examples, training_mask.data)

    def get_fingerprint(self) -> str:
        return self.statistics.fingerprint

    @property
    def subcorpora(self) -> list[Subcorpus]:
        """One `Subcorpus` per item of `sources`. Replay weights are scaled to `data.replay_share` of an epoch."""
        subcorpora = [
            Subcorpus(pair_count, source.weight, *source.languages)
            for pair_count, source in zip(self.statistics.subcorpus_sizes, self.sources, strict=True)
        ]
        train, replay = subcorpora[: self._first_replay_index], subcorpora[self._first_replay_index :]
        train_samples, replay_samples = (
            sum(subcorpus.pair_count * subcorpus.weight for subcorpus in group) for group in (train, replay)
        )
        replay_fraction = self._config.replay_share
        scale = train_samples * replay_fraction / (1 - replay_fraction) / (replay_samples or 1)
        return train + [subcorpus._replace(weight=subcorpus.weight * scale) for subcorpus in replay]

    def _load_statistics(self, context_size: int) -> CorpusStatistics:
        """Return the cached statistics, or compute them. Those of a corpus without a cache key are not stored."""

        def generate_content() -> Iterator[bytes]:
            statistics = compute_corpus_statistics(
                self._unfiltered_examples,
                self._config,
                len(self.sources),
                self._first_replay_index,
                self.evaluation_sets,
            )
            untranslated_count = sum(reader.untranslated_count for reader in self._readers)
            yield statistics._replace(untranslated_count=untranslated_count).to_bytes()

        settings = self._config.model_dump(mode="json", include={"cleaning", "held_out"}) | {"context": context_size}
        fingerprints = {name: corpus.get_fingerprint() for name, corpus in self.evaluation_sets.items()}
        key, content = ["statistics", self._reader_cache_keys, settings, fingerprints], generate_content()
        with open_cached_file(key, content) if all(self._reader_cache_keys) else create_temporary_file(content) as file:
            return CorpusStatistics.load(file)

    def _compute_cache_keys(self) -> list[Any]:
        return [reader.compute_cache_key() for reader in self._readers]

    @cached_property
    def _unfiltered_examples(self) -> SpooledExamples:
        return SpooledExamples(self._read_examples())

    def _read_examples(self) -> Iterator[Example]:
        for reader, first_index in zip(self._readers, (0, self._first_replay_index), strict=False):
            # Translation removes inline codes from the model's input, so training does too.
            yield from reader.read_examples(first_index, strip_codes=True)
        if self._compute_cache_keys() != self._reader_cache_keys:
            raise UserError("data.train: the corpus files changed while they were being read. Restart the command.")
