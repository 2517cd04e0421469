"""The report of dropped training examples. It is built after tokenization, since `data.max_length` counts tokens."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nmt.data.batch_sampler import TokenBatchSampler
from nmt.data.config import DataConfig
from nmt.data.example import SentencePair
from nmt.data.preprocessing.cleaning import ExampleStatus
from nmt.data.preprocessing.corpus_statistics import MAX_REPORTED_CHARACTERS, MAX_REPORTED_PAIRS, CorpusStatistics
from nmt.data.preprocessing.holdout import MAX_HELD_OUT
from nmt.data.readers.corpus_source import CorpusSource
from nmt.errors import UserError
from nmt.inputs.encoder_input import Source, get_token_ids
from nmt.tokenization import Tokenizer


class FilterReason(NamedTuple):
    description: str
    pair_count: int
    examples: list[SentencePair]


class FilterReport:
    """The counts and examples of the pairs that preprocessing (`statistics`) and `sampler` exclude, by reason."""

    def __init__(
        self, config: DataConfig, statistics: CorpusStatistics, sampler: TokenBatchSampler, tokenizer: Tokenizer
    ) -> None:
        def build_reason(description: str, status: ExampleStatus) -> FilterReason:
            pairs = statistics.dropped_pairs.get(status.name, [])
            return FilterReason(description, statistics.status_counts[status.name], pairs)

        def decode_text(encoded: Source) -> str:
            return tokenizer.decode(list(map(int, get_token_ids(encoded))))[:MAX_REPORTED_CHARACTERS]

        self._config, self._statistics, self._sampler = config, statistics, sampler
        sources, targets = sampler.corpus[sampler.get_too_long_entries(MAX_REPORTED_PAIRS)]
        self._too_long = FilterReason(
            f"longer than data.max_length ({config.max_length} tokens)",
            sampler.too_long_count,
            list(zip(map(decode_text, sources), map(decode_text, targets), strict=True)),
        )
        self._mismatched = build_reason(
            "with mismatched lengths (data.cleaning.length_ratio)", ExampleStatus.MISMATCHED
        )
        excess_count = sum(
            statistics.status_counts[key.upper()] - len(examples)
            for key, examples in statistics.held_out_examples.items()
        )
        reasons = [
            build_reason("with a blank side", ExampleStatus.BLANK),
            build_reason("that repeat an earlier one", ExampleStatus.DUPLICATE),
            self._mismatched,
            self._too_long,
            build_reason("that share a sentence with a held-out pair", ExampleStatus.LEAKING),
            FilterReason(f"in a held-out group that exceeds the limit of {MAX_HELD_OUT:,} pairs", excess_count, []),
        ]
        self.reasons = [reason for reason in reasons if reason.pair_count]
        self.trained_pair_count = statistics.status_counts[ExampleStatus.TRAIN.name] - sampler.too_long_count
        """The number of pairs that batches are sampled from: those read, minus the dropped and the held-out pairs."""

    def check_dropped_fraction(self) -> None:
        """Raise `UserError` if the length filters drop more than `data.cleaning.most_dropped` of the pairs.

        That indicates a misaligned corpus or an unsuitable setting more often than noisy data.
        """
        candidate_count = self._statistics.status_counts[ExampleStatus.TRAIN.name] + self._mismatched.pair_count
        reasons = [reason for reason in (self._too_long, self._mismatched) if reason.pair_count]
        dropped_fraction = sum(reason.pair_count for reason in reasons) / candidate_count
        if self._config.cleaning and dropped_fraction > self._config.cleaning.most_dropped:
            details = "".join(
                f"\n  {reason.pair_count:,} {reason.description}, such as {_format_pair(reason.examples[0], 80)}"
                for reason in reasons
            )
            raise UserError(
                f"The length filters would drop {dropped_fraction:.0%} of {candidate_count:,} training pairs:"
                f"{details}\nCheck that sources and targets are aligned. If so, increase the setting above, or "
                f"increase data.cleaning.most_dropped ({self._config.cleaning.most_dropped}) to drop these pairs."
            )

    def format_summary(self) -> str:
        """Return one log line with the number of dropped pairs for each reason."""
        dropped_count = sum(reason.pair_count for reason in self.reasons)
        details = ", ".join(f"{reason.pair_count:,} {reason.description}" for reason in self.reasons)
        return f"Dropped {dropped_count:,} of {sum(self._statistics.status_counts.values()):,} pairs: {details}."

    def format_corpus_mix(self, sources: Sequence[CorpusSource]) -> list[str]:
        """Return one log line per item of `sources`, if there are several. The counts sum to `trained_pair_count`."""
        if len(sources) == 1:
            return []
        pair_counts = self._count_pairs_per_corpus()
        weights = [subcorpus.weight for subcorpus in self._sampler.corpus.subcorpora]
        epoch_size = np.dot(pair_counts, weights)
        return [
            f"{source.name}: {pair_count:,} pairs at weight {weight:.3g}, "
            f"{pair_count * weight / epoch_size:.0%} of an epoch."
            for source, pair_count, weight in zip(sources, pair_counts, weights, strict=True)
        ]

    def format_examples(self) -> str:
        """Return a text with one section per reason: a heading with its count, and its example pairs."""
        sections = (
            [f"# {reason.pair_count:,} {reason.description}", *map(_format_pair, reason.examples), ""]
            for reason in self.reasons
        )
        return "\n".join(line for section in sections for line in section)

    def _count_pairs_per_corpus(self) -> list[int]:
        """Return the number of training pairs of each corpus that do not exceed `data.max_length`."""
        corpus = self._sampler.corpus
        pair_counts = np.array([subcorpus.pair_count for subcorpus in corpus.subcorpora])
        end_indices = pair_counts.cumsum()
        if self._too_long.pair_count:
            for block_offset, start_index in zip(corpus.block_offsets, corpus.block_start_indices, strict=True):
                indices = start_index + np.flatnonzero(
                    self._sampler.is_too_long(corpus.read_block_entries(block_offset))
                )
                np.subtract.at(pair_counts, np.searchsorted(end_indices, indices, side="right"), 1)
        return pair_counts.tolist()


def _format_pair(pair: SentencePair, max_characters: int = MAX_REPORTED_CHARACTERS) -> str:
    """Return both sides of `pair` as JSON strings, so that whitespace is visible and control characters are escaped."""
    return " -> ".join(json.dumps(side[:max_characters], ensure_ascii=False) for side in pair)
