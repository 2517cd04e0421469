"""The interface between the sequence generator and a decoding backend."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from nmt.inputs import Source
from nmt.search import Hypothesis, SearchConfig
from nmt.search.constraints import LexicalConstraint


class TokenMasks(NamedTuple):
    """The properties of the target vocabulary that every search needs."""

    suppressed_ids: Sequence[int]
    """Token ids that are never generated."""
    is_visible: np.ndarray
    """(vocabulary,) whether a token adds text. A hypothesis needs one such token before EOS."""


class DecodingBatch(NamedTuple):
    """`seeds` and `constraints` are either empty or have one entry per source."""

    sources: Sequence[Source]
    seeds: Sequence[Sequence[int]] = ()
    """Required for sampling: the seed of each source's random number generator."""
    constraints: Sequence[Sequence[LexicalConstraint]] = ()
    """The terms that each source's hypotheses must contain."""
    is_word_boundary: np.ndarray | None = None
    """Required with constraints: (vocabulary,) whether a token ends the preceding word."""

    def select_rows(self, indices: Sequence[int]) -> "DecodingBatch":
        """Return the batch of the sources at `indices`."""

        def select_entries[Entry](entries: Sequence[Entry]) -> list[Entry]:
            return [entries[index] for index in indices] if entries else []

        return DecodingBatch(
            select_entries(self.sources),
            select_entries(self.seeds),
            select_entries(self.constraints),
            self.is_word_boundary,
        )


class DecodingOptions(NamedTuple):
    config: SearchConfig
    pruning_margin: float = math.inf
    """A hypothesis is pruned if its log-probability is more than this below the best of its sentence."""
    target_prefix: tuple[int, ...] = ()
    """Token ids that the decoder reads after BOS and before the first search step, such as a language token.

    They may be suppressed ids. They count toward neither a hypothesis's ids, log-probability, coverage nor length.
    """


class DecodingBackend(Protocol):
    """Decodes batches with a fixed model or ensemble. Implementations are thread-safe."""

    @property
    def max_batch_tokens(self) -> int:
        """The limit on padded source tokens times the beam size in one batch."""

    @property
    def worker_count(self) -> int:
        """The number of batches to decode concurrently. With 1, they run on the calling thread."""

    def generate(self, batch: DecodingBatch, options: DecodingOptions) -> list[list[Hypothesis]]:
        """Return up to `n_best` hypotheses per source, best first; when sampling, return one sample per source.

        The list is empty for a source that has no hypothesis with a finite score.
        """
