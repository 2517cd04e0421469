"""Greedy decoding of plain sentences to token ids, and the teacher-forced logits of the result."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from nmt.data import Example
from nmt.data.example_encoding import encode_sources, get_language_prefixes
from nmt.inputs import Source
from nmt.models import Seq2Seq, TokenBatch
from nmt.translation import Translator


def decode_greedily(
    translator: Translator, sentences: Iterable[str], **search: float
) -> tuple[list[Source], list[list[int]]]:
    """Return the ids of `sentences` and of their fp32 translations, with prefixes. `search` overrides settings."""
    tokenizer, metadata = translator.tokenizer, translator.metadata
    examples = [Example(sentence, "", *metadata.language_pair) for sentence in sentences]
    sources = encode_sources(examples, tokenizer, metadata.model.input_type)
    _, prefix = get_language_prefixes(tokenizer, *metadata.language_pair)
    config = translator.resolve_decoding_config(beam=1, n_best=1, mode="exact", **search)
    n_best_lists = translator.generator.generate_hypotheses(sources, config, target_prefix=prefix)
    targets = [[*prefix, *(hypotheses[0].ids if hypotheses else ())] for hypotheses in n_best_lists]
    return sources, targets


def compute_forced_logits(model: Seq2Seq, sources: Sequence[Source], targets: Sequence[Source]) -> Tensor:
    """Return the (tokens, vocab) fp32 logits of `model` at each token and EOS of `targets`."""
    source, target = (TokenBatch.pack(side, model.special_ids, model.device) for side in (sources, targets))
    return model.compute_logits(model(source, target)[: target.layout.token_count]).float()
