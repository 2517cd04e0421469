"""Evaluates weights on the validation set, with the code path of `nmt-translate` and `nmt-evaluate`."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from nmt.data import Example, InMemoryCorpus
from nmt.data.example_encoding import encode_examples
from nmt.evaluation import Scorer
from nmt.formats.inline_codes import strip_inline_codes
from nmt.inputs.encoder_input import truncate_input
from nmt.models import Seq2Seq
from nmt.tokenization import Tokenizer
from nmt.training.config import RunConfig
from nmt.translation import Translator
from nmt.translation.scoring import compute_token_log_probs

MAX_LOSS = 700  # above it, the perplexity overflows a float


class Validator:
    def __init__(self, config: RunConfig, tokenizer: Tokenizer, corpus: InMemoryCorpus, device: torch.device) -> None:
        self.corpus = corpus
        self.beam = config.training.validation_beam
        self.scorer = Scorer([corpus.targets], config.data.target_lang)
        model = Seq2Seq.build_uninitialized(config.model, len(tokenizer), tokenizer.special_ids).to(device)
        self.translator = Translator(model, tokenizer, config.model_metadata)

    def evaluate_weights(self, weights: Mapping[str, Tensor]) -> dict[str, float] | None:
        """Return the loss, perplexity, BLEU and exact match of `weights`, or None if they have diverged."""
        previous_translator = self.translator
        previous_translator.model.load_state_dict(weights)
        # A translator caches the weights of its first call, so each validation needs a new one.
        self.translator = Translator(
            previous_translator.model, previous_translator.tokenizer, previous_translator.metadata
        )
        loss = compute_mean_loss(self.translator, self.corpus)
        if not loss < MAX_LOSS:  # also true for NaN
            return None
        translations = self.translator.translate(self.corpus.source_texts, beam=self.beam, n_best=1, mode="exact")
        texts = [translation.text for translation in translations]
        scores = {
            "bleu": self.scorer.compute_bleu(texts),
            "exact_match": self.scorer.compute_exact_match_statistics(texts).compute_score(),
        }
        return {"loss": loss, "perplexity": math.exp(loss), **scores}


def compute_mean_loss(translator: Translator, corpus: InMemoryCorpus) -> float:
    """Return the cross-entropy per target token of `translator` on `corpus`, truncated to `max_length`."""
    model, tokenizer, metadata = translator.model, translator.tokenizer, translator.metadata
    examples = [_strip_example(example) for example in corpus]
    encoded = encode_examples(examples, tokenizer, model.config.input_type)
    sources, targets = [[truncate_input(ids, metadata.max_length) for ids in side] for side in encoded]
    return -float(torch.cat(compute_token_log_probs([model], sources, targets)).mean())


def _strip_example(example: Example) -> Example:
    """Return `example` without inline codes, which the training data does not contain either."""
    source, target, *context = map(strip_inline_codes, (*example.pair, *example.context))
    return example._replace(source=source, target=target, context=tuple(context))
