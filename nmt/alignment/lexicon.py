"""A translation lexicon of word stems, estimated from a corpus without gold links.

A small model aligns rare words poorly, whereas counts need only a few occurrences. The expected counts come from the
agreement of the HMM's two directions (Liang et al., 2006).
"""

import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

import numpy as np
import regex

from nmt.alignment.count_table import HashedCountTable
from nmt.alignment.hmm import run_forward_backward
from nmt.text.words import split_word_strings

STEM_LENGTH = 5  # in characters
SMOOTHING = 30.0  # the pseudo-count of uninformative links for each stem
IDENTICAL_STEM_PRIOR = 1.0  # the pseudo-count of links between equal stems, which aligns unseen names and numbers
MIN_STEM_COUNT = 10_000.0  # added to the total stem count, so that the prior applies in an empty lexicon
EM_ITERATIONS, SOFT_EM_ITERATIONS, MIN_PAIRS_PER_ITERATION = 7, 2, 2000
AGREEMENT_EXPONENT = 0.75  # a link's count is (forward * backward) ** this; 1 would allow only one link per word
MIN_LINK_PROBABILITY, MIN_COUNT = 0.01, 0.05
PAIRS_PER_BLOCK = 5000  # limits the number of links in memory

StemPair = tuple[np.ndarray, np.ndarray]


def hash_stems(words: Iterable[str]) -> np.ndarray:
    """Return a uint32 hash of the first `STEM_LENGTH` characters of each word, ignoring case, accents and width."""
    return np.fromiter(map(_hash_stem, words), np.uint32)


@lru_cache(maxsize=2**18)
def _hash_stem(word: str) -> int:
    normalized_word = regex.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word.casefold()))
    return zlib.crc32(normalized_word[:STEM_LENGTH].encode(errors="replace"))


class Lexicon(NamedTuple):
    """The field names are tensor names in `aligner.safetensors`."""

    pairs: HashedCountTable  # link counts by pair of source stem and target stem
    source_links: HashedCountTable  # link counts by stem
    target_links: HashedCountTable
    source_seen: HashedCountTable  # occurrence counts by stem
    target_seen: HashedCountTable

    @classmethod
    def create_empty(cls) -> "Lexicon":
        return cls(*(HashedCountTable.from_entries([]) for _ in cls._fields))

    def fit_counts(self, pairs: Sequence[tuple[str, str]]) -> "Lexicon":
        """Return this lexicon plus the expected counts of `pairs`, which must be shuffled.

        Each iteration of expectation maximization uses twice as many pairs as the previous one.
        """
        corpus = [
            (hash_stems(split_word_strings(source)), hash_stems(split_word_strings(target))) for source, target in pairs
        ]
        corpus = [(source, target) for source, target in corpus if len(source) and len(target)]
        lexicon = self
        for iteration in range(EM_ITERATIONS):
            pair_count = max(len(corpus) >> (EM_ITERATIONS - 1 - iteration), MIN_PAIRS_PER_ITERATION)
            start = pair_count if 2 * pair_count <= len(corpus) else 0  # unseen pairs do not reinforce spurious links
            exponent = 0.5 if iteration < SOFT_EM_ITERATIONS else AGREEMENT_EXPONENT
            lexicon = self._add_expected_counts(lexicon, corpus[start : start + pair_count], exponent)
        return lexicon

    def compute_likelihood_ratios(
        self, source_stems: np.ndarray, target_stems: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return p(target | source) / p(target) and p(source | target) / p(source), both of shape (target, source)."""
        prior_counts = np.float32(IDENTICAL_STEM_PRIOR) * (source_stems == target_stems[:, None])
        link_counts = self.pairs[_hash_stem_pairs(source_stems, target_stems[:, None])] + prior_counts
        source_scales = _compute_inverse_frequency(self.source_seen, source_stems)
        target_scales = _compute_inverse_frequency(self.target_seen, target_stems)
        forward = (link_counts * target_scales[:, None] + SMOOTHING) / (self.source_links[source_stems] + SMOOTHING)
        backward = (link_counts * source_scales + SMOOTHING) / (self.target_links[target_stems] + SMOOTHING)[:, None]
        return forward, backward

    def _add_expected_counts(self, estimate: "Lexicon", corpus: Sequence[StemPair], exponent: float) -> "Lexicon":
        """Return this lexicon plus the link counts of `corpus` under the lexicon `estimate`."""
        lexicon = self
        for block in batched(corpus, PAIRS_PER_BLOCK):
            entries_by_table = zip(*(estimate._count_links(*pair, exponent) for pair in block), strict=True)
            lexicon = Lexicon._make(
                HashedCountTable.from_entries([(table.keys, table.values), *entries])
                for table, entries in zip(lexicon, entries_by_table, strict=True)
            )
        return lexicon._replace(pairs=lexicon.pairs.filter_by_min_count(MIN_COUNT))

    def _count_links(
        self, source_stems: np.ndarray, target_stems: np.ndarray, exponent: float
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the `(keys, values)` that one sentence pair adds to each table, in field order."""
        forward, backward = self.compute_likelihood_ratios(source_stems, target_stems)
        agreement = run_forward_backward(forward) * run_forward_backward(backward.T).T
        rows, columns = np.nonzero(agreement > MIN_LINK_PROBABILITY ** (1 / exponent))
        link_counts = agreement[rows, columns] ** exponent
        return [
            (_hash_stem_pairs(source_stems[columns], target_stems[rows]), link_counts),
            (source_stems, np.bincount(columns, link_counts, len(source_stems))),
            (target_stems, np.bincount(rows, link_counts, len(target_stems))),
            (source_stems, np.ones(len(source_stems))),
            (target_stems, np.ones(len(target_stems))),
        ]


def _hash_stem_pairs(source_stems: np.ndarray, target_stems: np.ndarray) -> np.ndarray:
    return source_stems * np.uint32(0x9E3779B1) + target_stems  # modulo 2 ** 32


def _compute_inverse_frequency(occurrence_counts: HashedCountTable, stems: np.ndarray) -> np.ndarray:
    return (occurrence_counts.total + MIN_STEM_COUNT) / (occurrence_counts[stems] + 1)
