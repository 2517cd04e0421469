"""Drift: how far the translations of a fine-tuned model have moved from those of its base model."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nmt.evaluation import Scorer
from nmt.formats.inline_codes import strip_inline_codes
from nmt.models import Seq2Seq
from nmt.ops.length_batching import batch_by_length
from nmt.text import is_blank
from nmt.training.greedy_decoding import compute_forced_logits, decode_greedily
from nmt.translation import Translator
from nmt.translation.samples import load_sample_sentences

MIN_CONFIDENCE = 0.5  # below this probability, another token is often as good a translation
MAX_VALIDATION_SENTENCES, MAX_VALIDATION_CHARACTERS = 100, 200
BATCH_TOKENS = 256  # bounds the memory of the logits


@dataclass(frozen=True)
class DriftReport:
    text: str
    """`general` for the bundled sample, or `validation` if the source language has none."""
    sentence_count: int
    changed_tokens: float
    """The percentage of the base model's confident tokens that the model no longer predicts. It is 0 before."""
    chrf: float
    """The chrF of the model's greedy translations against the base model's. It is 100 before."""

    def describe(self) -> str:
        """Return a sentence with the values before and after fine-tuning, and the text that they were measured on."""
        text = "general sentences" if self.text == "general" else "validation sources (the language has no sample)"
        return (
            f"Drift on {self.sentence_count} {text}: changed tokens 0.0% before and {self.changed_tokens:.1f}% after, "
            f"chrF against the base model 100.0 before and {self.chrf:.1f} after."
        )


class DriftProbe:
    """The translations of `base_translator` that drift is measured on. It keeps no reference to the model.

    Their sources are the bundled sample or, for a language without one, the first `validation_sources`.
    """

    def __init__(self, base_translator: Translator, validation_sources: Sequence[str]) -> None:
        sample = load_sample_sentences(base_translator.metadata.source_lang)
        self.is_general = bool(sample)
        fallback = [text for text in validation_sources if not is_blank(text)][:MAX_VALIDATION_SENTENCES]
        self._sentences = sample or [strip_inline_codes(text)[:MAX_VALIDATION_CHARACTERS] for text in fallback]
        self._pairs = decode_greedily(base_translator, self._sentences)
        probabilities, self._base_ids = self._predict_tokens(base_translator.generator.get_read_only_model())
        self._is_confident = probabilities > MIN_CONFIDENCE

    def measure_drift(self, model: Seq2Seq) -> float:
        """Return the percentage of the base model's confident tokens that are not the argmax of `model`."""
        is_changed = self._predict_tokens(model)[1] != self._base_ids
        return 100 * int((is_changed & self._is_confident).sum()) / max(int(self._is_confident.sum()), 1)

    def build_report(self, translator: Translator) -> DriftReport:
        """Return the drift of the fine-tuned `translator`."""
        references, hypotheses = (
            [translator.tokenizer.decode(ids) for ids in targets]
            for _, targets in (self._pairs, decode_greedily(translator, self._sentences))
        )
        chrf = 100.0
        if hypotheses != references:  # chrF is 0 for equal texts that are empty
            scorer = Scorer([[text or "." for text in references]], translator.metadata.target_lang)
            chrf = scorer.compute_chrf_statistics(hypotheses).compute_score()
        drift = self.measure_drift(translator.generator.get_read_only_model())
        return DriftReport("general" if self.is_general else "validation", len(self._sentences), drift, chrf)

    @torch.inference_mode()
    def _predict_tokens(self, model: Seq2Seq) -> tuple[Tensor, Tensor]:
        """Return the probability and the id of the most probable token of `model`, at each forced target position."""
        sources, targets = self._pairs
        predictions = [
            compute_forced_logits(model, [sources[i] for i in batch], [targets[i] for i in batch]).softmax(1).max(1)
            for batch in batch_by_length(list(map(len, targets)), BATCH_TOKENS)
        ]
        probabilities, token_ids = (torch.cat(column).cpu() for column in zip(*predictions, strict=True))
        return probabilities, token_ids
