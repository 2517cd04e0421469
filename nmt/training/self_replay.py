"""Replay without the base model's corpus: distillation from the base model on random words of its vocabulary.

A vocabulary reflects the domain that it was trained on, and its ids are roughly in order of frequency. Sequences of its
words are not sentences, but they suffice to imitate a model (Krishna et al., 2020), given its full distributions.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nmt.models import Seq2Seq
from nmt.text import uses_spaces
from nmt.training.greedy_decoding import compute_forced_logits, decode_greedily
from nmt.translation import Translator

MIN_WORDS, MAX_WORDS = 6, 15  # in a source
BATCH_TOKENS_PER_SOURCE = 32  # a replay batch then has about half as many target tokens as a training batch
MAX_SOURCES = 128  # bounds the memory of the logits
ZIPF_OFFSET = 30
CALIBRATION_BATCHES, CALIBRATION_BATCH_SIZE = 12, 32
TARGET_WORD_WEIGHT = 0.05  # not 0, since some words belong to both languages
SEARCH_LIMITS = {"max_length_ratio": 1.5, "max_length_margin": 10}


class SelfReplay:
    """Computes the replay loss for the `base_translator` of a run with batches of `batch_tokens`."""

    def __init__(self, base_translator: Translator, batch_tokens: int) -> None:
        self._translator, tokenizer = base_translator, base_translator.tokenizer
        self._source_count = min(-(-batch_tokens // BATCH_TOKENS_PER_SOURCE), MAX_SOURCES)
        has_spaces = uses_spaces(base_translator.metadata.source_lang)
        self._separator, self._final_punctuation = (" ", ".") if has_spaces else ("", "。")
        excluded_ids = {*tokenizer.byte_ids, *tokenizer.blank_ids, *tokenizer.suppressed_ids}
        token_ids = [index for index, text in enumerate(tokenizer.token_bytes) if text and index not in excluded_ids]
        word_ids = [index for index in token_ids if tokenizer.token_bytes[index].startswith(b" ")]
        word_ids = word_ids if has_spaces and word_ids else token_ids
        self._words = np.array([tokenizer.token_bytes[index].decode(errors="ignore").strip() for index in word_ids])
        self._word_weights = 1 / (np.arange(len(word_ids)) + ZIPF_OFFSET)
        # In a shared vocabulary, the words of the target language are those that the model tends to generate.
        generation_ratios = self._estimate_target_frequencies()[word_ids] / self._word_weights
        self._word_weights *= np.where(generation_ratios < np.median(generation_ratios), 1, TARGET_WORD_WEIGHT)

    def compute_loss(self, model: Seq2Seq, seed: Sequence[int]) -> Tensor:
        """Return the KL divergence per token of `model` from the base model, on the sources that `seed` determines."""
        batch = decode_greedily(self._translator, self.generate_sources(self._source_count, seed), **SEARCH_LIMITS)
        with torch.no_grad():
            base_log_probs = compute_forced_logits(self._base_model, *batch).log_softmax(1)
        log_probs = compute_forced_logits(model, *batch).log_softmax(1)
        return torch.nn.functional.kl_div(log_probs, base_log_probs, reduction="batchmean", log_target=True)

    def generate_sources(self, source_count: int, seed: Sequence[int]) -> list[str]:
        """Return `source_count` sequences of random words."""
        rng = np.random.default_rng(seed)
        words = rng.choice(self._words, (source_count, MAX_WORDS), p=self._word_weights / self._word_weights.sum())
        lengths = rng.integers(MIN_WORDS, MAX_WORDS, source_count, endpoint=True)
        return [
            self._separator.join(row[:length]) + self._final_punctuation
            for row, length in zip(words.tolist(), lengths, strict=True)
        ]

    @property
    def _base_model(self) -> Seq2Seq:
        return self._translator.generator.get_read_only_model()

    @torch.no_grad()
    def _estimate_target_frequencies(self) -> np.ndarray:
        """Return the (vocab,) expected count of each token in the base model's translations of random sources."""
        counts = np.zeros(len(self._translator.tokenizer))
        for index in range(CALIBRATION_BATCHES):
            sentences = self.generate_sources(CALIBRATION_BATCH_SIZE, [index])
            batch = decode_greedily(self._translator, sentences, **SEARCH_LIMITS)
            counts += compute_forced_logits(self._base_model, *batch).softmax(1).sum(0).cpu().numpy()
        return counts
