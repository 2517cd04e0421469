"""Subword segmentation of a pretrained model, by the library that its tokenizer files are written for."""

__lazy_modules__ = ["tokenizers"]

from collections.abc import Mapping
from typing import Protocol

import tokenizers
from sentencepiece import SentencePieceProcessor

from nmt.tokenization.pieces import SPACE_MARKER


class Segmenter(Protocol):
    def encode(self, text: str) -> list[int]:
        """Return the token ids of `text`. The name of a special token in `text` is ordinary text."""

    def normalize(self, text: str) -> str:
        """Return `text` after the model's Unicode normalization."""


class SentencePieceSegmenter:
    """A serialized SentencePiece `model`, whose pieces have the token ids in `id_map`, or else `unk_id`."""

    def __init__(self, model: bytes, id_map: Mapping[str, int], unk_id: int) -> None:
        self._processor = SentencePieceProcessor(model_proto=model)
        self._id_map, self._unk_id = id_map, unk_id

    def encode(self, text: str) -> list[int]:
        return [self._id_map.get(piece, self._unk_id) for piece in self._processor.encode(text, out_type=str)]

    def normalize(self, text: str) -> str:
        return self._processor.normalize(text).replace(SPACE_MARKER, " ")


class JsonSegmenter:
    """A `model` in the format of `tokenizer.json`, without special tokens."""

    def __init__(self, model: bytes) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_buffer(model)

    def encode(self, text: str) -> list[int]:
        # Not `encode_batch`, whose thread pool does not survive a fork.
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def normalize(self, text: str) -> str:
        normalizer = self._tokenizer.normalizer
        return normalizer.normalize_str(text).replace(SPACE_MARKER, " ") if normalizer else text
