"""Encoder input types: token ids, token ids with document context or structure, and images.

An encoder's config selects an `InputType`, which converts each `str` or `SourceText` to a `Source`. Batching, search
and scoring use only the length and the token ids of a `Source`. Only the encoder reads its side inputs.
"""

from nmt.inputs.document_context import DocumentContextTracker, SourceText, get_context, get_text
from nmt.inputs.encoder_input import EncoderInput, Source, TokenIds, get_token_ids, to_encoder_input, truncate_input
from nmt.inputs.images import ImageInput
from nmt.inputs.input_types import (
    SENTENCE_INPUT,
    CharacterInput,
    DocumentInput,
    InputType,
    QuestionAnsweringInput,
    SentenceWithContextInput,
)

__all__ = [
    "SENTENCE_INPUT",
    "CharacterInput",
    "DocumentContextTracker",
    "DocumentInput",
    "EncoderInput",
    "ImageInput",
    "InputType",
    "QuestionAnsweringInput",
    "SentenceWithContextInput",
    "Source",
    "SourceText",
    "TokenIds",
    "get_context",
    "get_text",
    "get_token_ids",
    "to_encoder_input",
    "truncate_input",
]
