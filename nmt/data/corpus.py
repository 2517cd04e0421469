"""The corpus protocol, its in-memory implementation, and corpus fingerprints."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Protocol, Self

from nmt.data.example import Example, SentencePair
from nmt.inputs.document_context import SourceText

EXAMPLES_PER_BLOCK = 4000  # large enough to saturate the tokenizer's threads


class Subcorpus(NamedTuple):
    """A contiguous range of examples with the same sampling weight and language pair."""

    pair_count: int
    weight: float
    """The expected number of occurrences of each example per epoch, after scaling for `data.replay_share`."""
    source_lang: str
    target_lang: str


class ParallelCorpus(Protocol):
    """A re-iterable collection of examples, in memory or on disk."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Example]: ...

    def get_fingerprint(self) -> str: ...

    @property
    def subcorpora(self) -> list[Subcorpus]: ...


@dataclass(frozen=True)
class InMemoryCorpus:
    """A `ParallelCorpus` backed by the list `examples`."""

    examples: list[Example]

    @classmethod
    def from_pairs(cls, pairs: Iterable[SentencePair]) -> Self:
        """Return a corpus of the `(source, target)` tuples in `pairs`, without languages or context."""
        return cls([Example(source, target) for source, target in pairs])

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.examples)

    @cached_property
    def sources(self) -> list[str]:
        return [example.source for example in self.examples]

    @cached_property
    def targets(self) -> list[str]:
        return [example.target for example in self.examples]

    @cached_property
    def source_texts(self) -> list[SourceText]:
        """The sources with their document context, for `Translator.translate` and `Translator.score`."""
        return [example.source_text for example in self.examples]

    def get_fingerprint(self) -> str:
        return compute_fingerprint(self)

    @property
    def subcorpora(self) -> list[Subcorpus]:
        groups = groupby(self.examples, attrgetter("weight", "source_lang", "target_lang"))
        return [Subcorpus(len(list(examples)), *key) for key, examples in groups]


def compute_fingerprint(examples: Iterable[Example]) -> str:
    """Return the SHA-256 of the source, target and context of `examples`, in order and independent of file format.

    Checkpoints store this value, so its definition must not change.
    """
    digest = hashlib.sha256()
    for example in examples:
        source, target = example.source, example.target
        digest.update(f"{len(source)} {len(target)} {source}{target}".encode())
        if example.context:
            digest.update(json.dumps(example.context).encode())
    return digest.hexdigest()
