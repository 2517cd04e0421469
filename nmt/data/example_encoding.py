"""Conversion of examples to token ids. Training data receives its language prefixes only here."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter

from nmt.data.example import Example
from nmt.inputs import SENTENCE_INPUT, InputType
from nmt.inputs.encoder_input import Source
from nmt.tokenization import Tokenizer, get_language_prefixes

_get_language_pair = attrgetter("source_lang", "target_lang")


def encode_examples(
    examples: Sequence[Example], tokenizer: Tokenizer, input_type: InputType = SENTENCE_INPUT
) -> tuple[list[Source], list[list[int]]]:
    """Return the tokenized sources and the target ids of `examples`, with language prefixes and without BOS or EOS."""
    return encode_sources(examples, tokenizer, input_type), _encode_targets(examples, tokenizer)


def encode_sources(examples: Iterable[Example], tokenizer: Tokenizer, input_type: InputType) -> list[Source]:
    """Return the source of each example as `input_type` encodes it. A sentence starts with its source prefix."""
    sources: list[Source] = []
    for (source_lang, target_lang), iterator in groupby(examples, _get_language_pair):
        group = list(iterator)
        texts = [example.source for example in group]
        if input_type.is_sentence:
            prefix, _ = get_language_prefixes(tokenizer, source_lang, target_lang)
            token_ids = tokenizer.encode(texts, "source", prefix)
            source_texts = [example.source_text for example in group] if input_type.context_line_count else texts
            sources += input_type.build_inputs(token_ids, source_texts, tokenizer)
        else:
            sources += input_type.encode_texts(texts, tokenizer, source_lang)
    return sources


def _encode_targets(examples: Iterable[Example], tokenizer: Tokenizer) -> list[list[int]]:
    targets: list[list[int]] = []
    for language_pair, group in groupby(examples, _get_language_pair):
        _, prefix = get_language_prefixes(tokenizer, *language_pair)
        targets += tokenizer.encode([example.target for example in group], "target", prefix)
    return targets
