"""The decoders under test. Each module has an `Engine` class, constructed from the job and a scratch directory."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

LENGTH_PENALTY = 1.0
MAX_LENGTH_RATIO = 3
MAX_LENGTH_MARGIN = 10


class TranslationEngine(Protocol):
    search_space: dict[str, list[Any]]
    """Candidate values of each keyword of `translate`. The first values are used for single sentences."""

    def translate(self, lines: list[str], beam: int, **settings: Any) -> list[str]: ...


def get_length_limit(source_length: int) -> int:
    return MAX_LENGTH_RATIO * source_length + MAX_LENGTH_MARGIN


def split_into_batches(sources: Sequence[Sequence[Any]], batch_tokens: int) -> Iterator[list[int]]:
    """Indices of `sources`, longest first, in batches of at most `batch_tokens` tokens with padding."""
    batch: list[int] = []
    for index in sorted(range(len(sources)), key=lambda index: -len(sources[index])):
        if batch and (len(batch) + 1) * len(sources[batch[0]]) > batch_tokens:
            yield batch
            batch = []
        batch.append(index)
    yield batch
