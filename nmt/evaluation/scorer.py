"""Corpus BLEU and chrF (sacreBLEU, with a language-specific tokenizer), and exact-match accuracy."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nmt.errors import UserError
from nmt.text import get_base_language, normalize_whitespace, uses_spaces
from nmt.text.languages import is_written_with_spaces

if TYPE_CHECKING:
    from sacrebleu.metrics import BLEU, CHRF

logger = logging.getLogger(__name__)

METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF", "exact_match": "exact match"}
MECAB_LANGUAGES = {"ja", "ko"}


@dataclass(frozen=True)
class Scores:
    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str
    exact_match: float | None = None
    """The percentage of lines that equal a reference. None in model directories that do not store it."""


@dataclass(frozen=True, eq=False)
class NgramStatistics:
    """Per-sentence n-gram counts, the sufficient statistics of `metric` for any subset of the sentences."""

    metric: BLEU | CHRF
    counts: np.ndarray  # (sentences, statistics)

    def __len__(self) -> int:
        return len(self.counts)

    def compute_score(self, sentence_weights: np.ndarray | None = None) -> float:
        """Return the corpus score with sentence i counted `sentence_weights[i]` times (default: once)."""
        totals = self.counts.sum(axis=0) if sentence_weights is None else sentence_weights @ self.counts
        return float(self.metric._compute_score_from_stats(totals.tolist()).score)

    @property
    def signature(self) -> str:
        return str(self.metric.get_signature())


@dataclass(frozen=True, eq=False)
class ExactMatchStatistics:
    """Per-sentence exact-match flags, with the same interface as `NgramStatistics`."""

    is_match: np.ndarray  # (sentences,)

    def __len__(self) -> int:
        return len(self.is_match)

    def compute_score(self, sentence_weights: np.ndarray | None = None) -> float:
        return 100 * float(np.average(self.is_match, weights=sentence_weights))


class Scorer:
    """Scores detokenized hypotheses in language `lang` against `references`, which has one list per reference set."""

    def __init__(self, references: Sequence[Sequence[str]], lang: str) -> None:
        _check_references(references)
        self._references = references
        self._bleu = _build_bleu(references, lang)

    def compute_bleu(self, hypotheses: Sequence[str]) -> float:
        return self.compute_bleu_statistics(hypotheses).compute_score()

    def score(self, hypotheses: Sequence[str]) -> Scores:
        bleu, chrf = self.compute_bleu_statistics(hypotheses), self.compute_chrf_statistics(hypotheses)
        exact_match = self.compute_exact_match_statistics(hypotheses).compute_score()
        return Scores(bleu.compute_score(), chrf.compute_score(), bleu.signature, chrf.signature, exact_match)

    def compute_bleu_statistics(self, hypotheses: Sequence[str]) -> NgramStatistics:
        return self._extract_statistics(self._bleu, hypotheses)

    def compute_chrf_statistics(self, hypotheses: Sequence[str]) -> NgramStatistics:
        return self._extract_statistics(self._chrf, hypotheses)

    def compute_exact_match_statistics(self, hypotheses: Sequence[str]) -> ExactMatchStatistics:
        """Return whether each of `hypotheses` equals a reference after whitespace and Unicode (NFC) normalization."""
        self._check_hypothesis_count(hypotheses)
        rows = zip(hypotheses, *self._references, strict=True)
        return ExactMatchStatistics(
            np.array(
                [normalize_whitespace(line) in map(normalize_whitespace, references) for line, *references in rows]
            )
        )

    @cached_property
    def _chrf(self) -> CHRF:
        """The chrF metric, built lazily because validation needs only BLEU."""
        from sacrebleu.metrics import CHRF

        return CHRF(references=self._references)

    def _extract_statistics(self, metric: BLEU | CHRF, hypotheses: Sequence[str]) -> NgramStatistics:
        self._check_hypothesis_count(hypotheses)
        # sacreBLEU has no public API for the per-sentence statistics that its bootstrap uses.
        return NgramStatistics(metric, np.array(metric._extract_corpus_statistics(hypotheses, None), dtype=float))

    def _check_hypothesis_count(self, hypotheses: Sequence[str]) -> None:
        reference_count = len(self._references[0])
        if len(hypotheses) != reference_count:  # sacreBLEU would silently truncate to the shorter list
            raise UserError(
                f"hypotheses must have one translation per reference, but got {len(hypotheses)} translations "
                f"against {reference_count} references."
            )


def _check_references(references: Sequence[Sequence[str]]) -> None:
    if any(isinstance(lines, str) for lines in references):
        raise UserError("references must contain one list per reference set, but contains a str. Pass [references].")
    sentence_counts = [len(lines) for lines in references]
    if not any(sentence_counts):
        raise UserError("references must contain at least one sentence, but no references were passed.")
    if len(set(sentence_counts)) > 1:
        raise UserError(
            f"All sets in references must have equal sentence counts, but the counts are {sentence_counts}."
        )


def _build_bleu(references: Sequence[Sequence[str]], lang: str) -> BLEU:
    from sacrebleu.metrics import BLEU

    def build_metric(tokenizer: str) -> BLEU:
        # `force` suppresses a warning about lines that end in " .", which undertrained models produce.
        return BLEU(tokenize=tokenizer, force=True, references=references)

    base_language = get_base_language(lang)
    if base_language == "zh":
        return build_metric("zh")
    if base_language in MECAB_LANGUAGES:
        try:
            return build_metric(f"{base_language}-mecab")
        except RuntimeError:
            logger.warning(
                "BLEU for %s counts characters. For MeCab tokenization: pip install 'sacrebleu[%s]'",
                lang,
                base_language,
            )
            return build_metric("char")
    if not uses_spaces(lang):
        logger.warning("BLEU for %s counts characters, because sacreBLEU has no word tokenizer for it.", lang)
        return build_metric("char")
    if not is_written_with_spaces(references[0]):
        logger.warning(
            "BLEU tokenizes language '%s' at spaces, but the script of the references has no word spacing. "
            "Specify the ISO 639 language code, such as zh, ja or th.",
            lang,
        )
    return build_metric("13a")
