"""Tokenizers: conversion between text and token ids."""

from nmt.tokenization.archive import open_archive
from nmt.tokenization.base import SIDES, Side, SpecialIds, Tokenizer, get_language_prefixes
from nmt.tokenization.conversion import TOKENIZER_FILES, convert_tokenizer
from nmt.tokenization.marian_tokenizer import MarianTokenizer
from nmt.tokenization.pieces import CONTROL_CHARACTERS, SPACE_MARKER
from nmt.tokenization.pretrained_tokenizer import PRETRAINED_VOCABULARY_FILE, PretrainedTokenizer
from nmt.tokenization.sentencepiece_tokenizer import SentencePieceTokenizer, TokenizerConfig

__all__ = [
    "CONTROL_CHARACTERS",
    "SIDES",
    "SPACE_MARKER",
    "TOKENIZER_FILES",
    "MarianTokenizer",
    "PretrainedTokenizer",
    "SentencePieceTokenizer",
    "Side",
    "SpecialIds",
    "Tokenizer",
    "TokenizerConfig",
    "convert_tokenizer",
    "get_language_prefixes",
    "read_tokenizer",
]


def read_tokenizer(model: bytes) -> Tokenizer:
    """Deserialize `model`, the `Tokenizer.model` of any implementation."""
    if not model.startswith(b"PK"):  # the signature of a zip archive
        return SentencePieceTokenizer(model)
    with open_archive(model) as archive:
        is_marian = PRETRAINED_VOCABULARY_FILE not in archive.namelist()
    return MarianTokenizer(model) if is_marian else PretrainedTokenizer(model)
