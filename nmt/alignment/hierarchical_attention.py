"""Conversion of forced-decoding attention to the `StructuredAttention` of each input type."""

from itertools import pairwise

import numpy as np

from nmt.alignment.attention_extraction import ForcedDecodingAttention
from nmt.inputs import (
    CharacterInput,
    DocumentInput,
    EncoderInput,
    ImageInput,
    InputType,
    QuestionAnsweringInput,
    SentenceWithContextInput,
    TokenIds,
    to_encoder_input,
)
from nmt.inputs.images import is_feature_file, parse_image_path
from nmt.tokenization import SPACE_MARKER, Tokenizer
from nmt.visualization.hierarchical_attention import (
    DocumentAttention,
    HierarchicalAttention,
    ImageAttention,
    StructuredAttention,
)


def build_structured_attention(
    input_type: InputType, attention: ForcedDecodingAttention, pair: tuple[str, str], tokenizer: Tokenizer
) -> StructuredAttention | None:
    """Return the labeled `attention` for the two texts in `pair`, or None for a sentence without context."""
    source = to_encoder_input(attention.source)
    match input_type:
        case SentenceWithContextInput() if source.context:
            return _build_context_attention(source, attention, tokenizer)
        case CharacterInput():
            return _build_character_attention(source, attention, tokenizer)
        case DocumentInput():
            return _build_document_attention(source, attention, tokenizer, pair[1])
        case QuestionAnsweringInput():
            story = [[f"{SPACE_MARKER}(nothing)"], *map(tokenizer.convert_ids_to_tokens, source.context)]
            hop_weights = attention.hierarchical_weights["hops"][:, : len(story)]
            labels = [f"hop {hop}" for hop in range(1, len(hop_weights) + 1)]
            caption = f"{tokenizer.decode(list(source.token_ids))} → {pair[1]}"
            return DocumentAttention(labels, story, hop_weights, None, caption)
        case ImageInput():
            return _build_image_attention(input_type.grid, attention, tokenizer, pair[0])
    return None


def _get_tokens_with_eos(token_ids: TokenIds, tokenizer: Tokenizer) -> list[str]:
    return tokenizer.convert_ids_to_tokens([*token_ids, tokenizer.special_ids.eos])


def _build_context_attention(
    source: EncoderInput, attention: ForcedDecodingAttention, tokenizer: Tokenizer
) -> HierarchicalAttention:
    queries = _get_tokens_with_eos(source.token_ids, tokenizer)
    sentences = [_get_tokens_with_eos(token_ids, tokenizer) for token_ids in source.context]
    sentence_weights, token_weights = (
        attention.hierarchical_weights[name][: len(queries), : len(sentences)] for name in ("sentences", "words")
    )
    joint_weights = np.hstack(
        [
            sentence_weights[:, [index]] * token_weights[:, index, : len(tokens)]
            for index, tokens in enumerate(sentences)
        ]
    )
    labels = [f"{distance} back" for distance in range(len(sentences), 0, -1)]
    return HierarchicalAttention(("Sentences", "Tokens"), queries, labels, sentences, sentence_weights, joint_weights)


def _build_character_attention(
    source: EncoderInput, attention: ForcedDecodingAttention, tokenizer: Tokenizer
) -> HierarchicalAttention:
    queries, characters = _get_tokens_with_eos(attention.target, tokenizer), [*map(list, source.words), ["¶"]]
    offsets = np.cumsum([0, *map(len, characters)])
    character_weights = attention.hierarchical_weights["memory"][: len(queries), len(source) + 1 :][:, : offsets[-1]]
    word_weights, words = np.add.reduceat(character_weights, offsets[:-1], axis=1), [*source.words, "</s>"]
    return HierarchicalAttention(("Words", "Characters"), queries, words, characters, word_weights, character_weights)


def _build_document_attention(
    source: EncoderInput, attention: ForcedDecodingAttention, tokenizer: Tokenizer, answer: str
) -> DocumentAttention:
    """Return the attention at the step that predicts the first token of `answer`."""
    group_indices = source.get_group_indices()
    sentence_indices = np.array([*group_indices, max(group_indices, default=0)])
    weights, tokens = attention.last_layer_weights[0], _get_tokens_with_eos(source.token_ids, tokenizer)
    sentence_weights, offsets = np.bincount(sentence_indices, weights), np.cumsum([0, *np.bincount(sentence_indices)])
    sentences = [tokens[start:end] for start, end in pairwise(offsets)]
    token_weights = weights / sentence_weights[sentence_indices].clip(1e-30)
    return DocumentAttention(["weight"], sentences, sentence_weights[None], token_weights, f"→ {answer}")


def _build_image_attention(
    grid_size: int, attention: ForcedDecodingAttention, tokenizer: Tokenizer, source_line: str
) -> ImageAttention:
    """Return the attention of each word's first token, which largely determines the word's other tokens."""
    tokens, path = tokenizer.convert_ids_to_tokens(attention.target), parse_image_path(source_line)
    word_starts = [index for index, token in enumerate(tokens) if not index or token.startswith(SPACE_MARKER)]
    words = [tokenizer.decode(attention.target[start:end]) for start, end in pairwise([*word_starts, len(tokens)])]
    weights = attention.last_layer_weights[word_starts].reshape(-1, grid_size, grid_size)
    return ImageAttention(words, weights, None if is_feature_file(path) else path)
