"""Text normalization and piece tables common to all tokenizers."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from typing import Any

from sentencepiece import SentencePieceProcessor

from nmt.text.lines import is_blank
from nmt.tokenization.base import SpecialIds

SPACE_MARKER = "▁"  # SentencePiece's representation of a space
CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_TEXTS_PER_THREAD = 1000
# SentencePiece starts a thread for any list but not for a string, so fewer texts are faster to encode one by one.
_MIN_BATCH_SIZE = 32
# Byte-level BPE writes a printable Latin-1 byte as itself, and the other bytes, in order, as U+0100 and up.
_UNPRINTABLE_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_LEVEL_TABLE = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE_BYTES)}


class PieceVocabulary:
    """Implements the vocabulary attributes of `Tokenizer` from a list of pieces."""

    def __init__(
        self,
        pieces: list[str],
        special_ids: SpecialIds,
        byte_ids: Iterable[int],
        suppressed_ids: Iterable[int],
        control_ids: Iterable[int] = (),
        is_byte_level: bool = False,
    ) -> None:
        """Index `pieces` by id. The byte tokens of ASCII control characters are added to `suppressed_ids`.

        `control_ids` have no text, like `special_ids`. `pieces` are in SentencePiece's notation, or, if
        `is_byte_level`, in that of byte-level BPE.
        """
        self.pieces = pieces
        self.special_ids = special_ids
        self.byte_ids = list(byte_ids)
        non_text_ids = {*special_ids, *control_ids}
        if is_byte_level:
            self.token_bytes = [piece.translate(_BYTE_LEVEL_TABLE).encode("latin-1", "ignore") for piece in pieces]
            self._byte_sequence_ids = set(range(len(pieces))) - non_text_ids
        else:
            self.token_bytes = [piece.replace(SPACE_MARKER, " ").encode() for piece in pieces]
            self._byte_sequence_ids = set(self.byte_ids)
            for token_id in self.byte_ids:
                self.token_bytes[token_id] = bytes([int(pieces[token_id][1:-1], 16)])
        for token_id in non_text_ids:
            self.token_bytes[token_id] = b""
        control_byte_ids = [i for i in self.byte_ids if self.token_bytes[i] < b" " or self.token_bytes[i] == b"\x7f"]
        self.suppressed_ids = [*suppressed_ids, *control_byte_ids]
        self.blank_ids = [
            token_id
            for token_id, token in enumerate(self.token_bytes)
            if is_blank(token.decode(errors="replace")) and token_id not in non_text_ids
        ]

    def convert_ids_to_tokens(self, ids: Sequence[int]) -> list[str]:
        labels: list[str] = []
        for is_byte_group, group in groupby(ids, key=self._byte_sequence_ids.__contains__):
            if is_byte_group:
                labels += _label_byte_sequences([self.token_bytes[i] for i in group])
            else:
                labels += [self.pieces[i] for i in group]
        return labels


def encode_batch(processor: SentencePieceProcessor, texts: list[str], output_type: type) -> list[list[Any]]:
    """Encode `texts` to ids (`output_type` int) or pieces (str), with one thread per 1,000 texts and at most 8."""
    if len(texts) < _MIN_BATCH_SIZE:
        return [processor.encode(text, out_type=output_type) for text in texts]
    thread_count = min(1 + len(texts) // _TEXTS_PER_THREAD, os.cpu_count() or 1, 8)
    return processor.encode(texts, out_type=output_type, num_threads=thread_count)


def convert_to_byte_level(text: str) -> str:
    """Return `text` in the notation of byte-level BPE, which has one character per byte."""
    return text.encode().decode("latin-1").translate({byte: char for char, byte in _BYTE_LEVEL_TABLE.items()})


def normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC, with control characters replaced by spaces."""
    return unicodedata.normalize("NFC", CONTROL_CHARACTERS.sub(" ", text))


def decode_single_line(data: bytes) -> str:
    """Decode `data` as UTF-8, dropping invalid bytes and collapsing spaces and control characters to one space."""
    return " ".join(filter(None, CONTROL_CHARACTERS.sub(" ", data.decode(errors="ignore")).split(" ")))


def _label_byte_sequences(tokens: Sequence[bytes]) -> list[str]:
    """Return a label for each of the consecutive `tokens`: the characters that it contains a byte of.

    Control characters and invalid UTF-8 are labeled `<0xNN>`, and a space `SPACE_MARKER`.
    """
    byte_labels = []  # (character index, label) of each byte
    for index, char in enumerate(b"".join(tokens).decode(errors="surrogateescape")):
        for byte in char.encode(errors="surrogateescape"):
            label = f"<0x{byte:02X}>" if CONTROL_CHARACTERS.match(char) else char.replace(" ", SPACE_MARKER)
            byte_labels.append((index, label))
    iterator = iter(byte_labels)
    return ["".join(label for _, label in dict.fromkeys(islice(iterator, len(token)))) for token in tokens]
