"""The training, validation and test sets of a run."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import filterfalse
from typing import NamedTuple

from nmt.data.config import DataConfig
from nmt.data.corpus import InMemoryCorpus, ParallelCorpus
from nmt.data.preprocessing.corpus_statistics import count_overlap, hash_pairs
from nmt.data.training_set import TrainingSet
from nmt.errors import UserError
from nmt.inputs import SENTENCE_INPUT, InputType
from nmt.text import is_blank

logger = logging.getLogger(__name__)


class SplitOverlap(NamedTuple):
    """The pairs of an evaluation set that also occur in the training set, ignoring case and whitespace."""

    source_count: int
    pair_count: int  # the subset of `source_count` whose target is equal too


@dataclass(frozen=True)
class Splits:
    train: TrainingSet
    valid: InMemoryCorpus
    test: InMemoryCorpus | None
    held_out: dict[str, InMemoryCorpus]
    """The evaluation sets that were held out from `data.train`, by key (`valid` or `test`)."""

    @property
    def evaluation_split(self) -> tuple[str, InMemoryCorpus]:
        """The key and the corpus of the set that the final model is scored on: `test` if it exists, else `valid`."""
        return ("test", self.test) if self.test else ("valid", self.valid)

    @property
    def scored_overlap(self) -> SplitOverlap:
        """The overlap of `evaluation_split` with `train`. It is zero for a held-out set by construction."""
        return SplitOverlap(*self.train.statistics.overlaps.get(self.evaluation_split[0], (0, 0)))


def load_splits(config: DataConfig, input_type: InputType = SENTENCE_INPUT) -> Splits:
    """Read the corpora of `config`. Only training data is filtered, so evaluation scores match published setups."""
    train = TrainingSet(config, input_type)
    statistics = train.statistics
    held_out = {key: InMemoryCorpus(examples) for key, examples in statistics.held_out_examples.items()}
    if statistics.untranslated_count:
        logger.info(
            f"Skipped {statistics.untranslated_count:,} untranslated or unconfirmed units of the training data."
        )
    if held_out:
        purposes = {"valid": "validation", "test": "testing"}
        summary = " and ".join(f"{len(corpus):,} pairs for {purposes[key]}" for key, corpus in held_out.items())
        logger.info(f"Held out {summary}, grouped by {statistics.grouping}.")
    evaluation_sets = train.evaluation_sets | held_out
    _validate_sources(evaluation_sets, input_type)
    _log_overlaps(train, evaluation_sets)
    if input_type.context_line_count:
        _log_missing_context({"train": train} | train.evaluation_sets)
    return Splits(train, evaluation_sets["valid"], evaluation_sets.get("test"), held_out)


def _validate_sources(evaluation_sets: Mapping[str, InMemoryCorpus], input_type: InputType) -> None:
    """Raise `UserError` for a source that `input_type` rejects, so that the error occurs before training."""
    for key, corpus in evaluation_sets.items():
        try:
            for source in filterfalse(is_blank, corpus.sources):
                input_type.validate_text(source)
        except UserError as error:
            raise UserError(f"The {key} set: {error}") from None


def _log_missing_context(corpora: Mapping[str, ParallelCorpus]) -> None:
    for key, corpus in corpora.items():
        if not any(example.context for example in corpus):
            logger.warning(
                f"The model uses document context, but no pair of data.{key} has any. Add a .doc file with the "
                "document id of each line next to the corpus, or set the corpus's `documents` to a column."
            )


def _log_overlaps(train: TrainingSet, evaluation_sets: Mapping[str, InMemoryCorpus]) -> None:
    overlaps = {(key, "training"): counts for key, counts in train.statistics.overlaps.items()}
    if "test" in train.evaluation_sets:
        test_hashes, valid_hashes = hash_pairs(evaluation_sets["test"]), hash_pairs(evaluation_sets["valid"])
        overlaps["test", "validation"] = count_overlap(test_hashes, set(valid_hashes))
    for (key, other_split), (source_count, pair_count) in overlaps.items():
        if source_count:
            logger.warning(
                f"Overlap: {source_count:,} of the {len(evaluation_sets[key]):,} sources of data.{key} are in the "
                f"{other_split} set too, {pair_count:,} of them with the same translation. This inflates its score."
            )
