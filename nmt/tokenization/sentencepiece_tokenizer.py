"""The tokenizer of models trained by nmt: one SentencePiece model with byte fallback, shared by both sides."""

import io
import math
import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from pydantic import Field
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from nmt.config import Config
from nmt.errors import UserError
from nmt.tokenization.base import SIDES, Side, SpecialIds, Tokenizer
from nmt.tokenization.pieces import SPACE_MARKER, PieceVocabulary, decode_single_line, encode_batch, normalize_text

_TRAINED_SPECIAL_IDS = SpecialIds(pad=0, unk=1, bos=2, eos=3)
_RESERVED_TOKEN_COUNT = len(_TRAINED_SPECIAL_IDS) + 256  # special and byte-fallback tokens
_MAX_DEFAULT_VOCAB_SIZE = 32_000
_SAMPLE_CHARACTERS = 8_000_000
_SAMPLE_CHARACTERS_PER_TOKEN = 400  # a large `vocab_size` needs a larger sample
_MAX_CHUNK_CHARACTERS = 1000  # the trainer silently skips any text over 4,192 bytes

# A literal SPACE_MARKER is escaped with Unicode noncharacters, which must then be escaped too.
_ESCAPES = {SPACE_MARKER: "\ufdd0", "\ufdd0": "\ufdd1\ufdd0", "\ufdd1": "\ufdd1\ufdd1"}
_UNESCAPES = {escape: char for char, escape in _ESCAPES.items()}
_ESCAPE_PATTERN, _UNESCAPE_PATTERN = re.compile(f"[{''.join(_ESCAPES)}]"), re.compile("|".join(_UNESCAPES))
_TRAINER_UNK_CHARACTER = "▅"  # the trainer skips any text that contains it


class TokenizerConfig(Config):
    vocab_size: int | None = Field(default=None, ge=300, le=1_000_000)
    """Maximum vocabulary size, including 260 special and byte tokens. The default depends on the corpus size."""
    algorithm: Literal["bpe", "unigram"] = "bpe"
    """SentencePiece subword algorithm."""


class SentencePieceTokenizer(PieceVocabulary, Tokenizer):
    """Subword tokenizer that encodes out-of-vocabulary characters as byte tokens, and therefore never emits UNK."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.side_models = dict.fromkeys(SIDES, model)
        self._processor = processor = SentencePieceProcessor(model_proto=model)
        special_ids = SpecialIds(processor.pad_id(), processor.unk_id(), processor.bos_id(), processor.eos_id())
        ids = list(range(processor.get_piece_size()))
        super().__init__(
            processor.id_to_piece(ids),
            special_ids,
            byte_ids=filter(processor.is_byte, ids),
            suppressed_ids=[special_ids.pad, special_ids.unk, special_ids.bos],
        )

    @classmethod
    def train(cls, texts: Iterable[str], config: TokenizerConfig) -> Self:
        """Train a tokenizer on `texts`, the sentences of both sides. The result is deterministic."""
        max_characters = max(_SAMPLE_CHARACTERS, _SAMPLE_CHARACTERS_PER_TOKEN * (config.vocab_size or 0))
        sample, character_count = _sample_texts(texts, max_characters)
        merge_count = round(2 * math.sqrt(character_count))
        sample = [_normalize_and_escape(text).replace(_TRAINER_UNK_CHARACTER, " ") for text in sample]
        alphabet = set("".join(sample)) | {" "}
        if len(alphabet) == 1:
            raise UserError("Cannot train a tokenizer: `data.train` contains no text. Check the corpus files.")
        min_vocab_size = _RESERVED_TOKEN_COUNT + len(alphabet)
        vocab_size = config.vocab_size or min(min_vocab_size + merge_count, _MAX_DEFAULT_VOCAB_SIZE)
        if min_vocab_size > vocab_size:
            # Reserve a quarter of the learned tokens for merges.
            sample = _keep_frequent_characters(sample, (vocab_size - _RESERVED_TOKEN_COUNT) * 3 // 4)
        return cls(_train_sentencepiece(sample, vocab_size, config.algorithm))

    def encode(
        self, texts: Sequence[str], side: Side = "source", prefix: Sequence[int] | None = None
    ) -> list[list[int]]:
        encoded = encode_batch(self._processor, [_normalize_and_escape(text) for text in texts], int)
        return [[*prefix, *ids] for ids in encoded] if prefix else encoded

    def decode(self, ids: Sequence[int], source: str = "") -> str:
        return _unescape_text(decode_single_line(b"".join([self.token_bytes[i] for i in ids])))

    def normalize(self, text: str, side: Side = "source") -> str:
        return _normalize_and_escape(text)

    def convert_ids_to_tokens(self, ids: Sequence[int]) -> list[str]:
        return list(map(_unescape_text, super().convert_ids_to_tokens(ids)))


def _normalize_and_escape(text: str) -> str:
    return _ESCAPE_PATTERN.sub(lambda match: _ESCAPES[match[0]], normalize_text(text))


def _unescape_text(text: str) -> str:
    return _UNESCAPE_PATTERN.sub(lambda match: _UNESCAPES[match[0]], text)


def _sample_texts(texts: Iterable[str], max_characters: int) -> tuple[list[str], int]:
    """Return a seeded uniform sample of `texts` with at most `max_characters`, and the character count of `texts`."""
    sample: list[tuple[float, str]] = []
    rng, sampling_rate, sample_characters, total_characters = random.Random(0), 1.0, 0, 0
    for text in texts:
        total_characters += len(text)
        if (random_key := rng.random()) < sampling_rate:
            sample.append((random_key, text))
            sample_characters += len(text)
        while sample_characters > max_characters and len(sample) > 1:
            sampling_rate *= 0.9
            sample = [item for item in sample if item[0] < sampling_rate]
            sample_characters = sum(len(text) for _, text in sample)
    return [text for _, text in sample], total_characters


def _keep_frequent_characters(texts: list[str], character_count: int) -> list[str]:
    """Replace all but the `character_count` most frequent characters by tabs, which SentencePiece never merges."""
    frequencies = Counter("".join(texts).replace(" ", "")).most_common()
    replacements = {ord(char): "\t" for char, _ in frequencies[character_count:]}
    return [text.translate(replacements) for text in texts]


def _train_sentencepiece(texts: list[str], vocab_size: int, algorithm: str) -> bytes:
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(
            text[i : i + _MAX_CHUNK_CHARACTERS] for text in texts for i in range(0, len(text), _MAX_CHUNK_CHARACTERS)
        ),
        model_writer=model,
        model_type=algorithm,
        vocab_size=vocab_size,
        hard_vocab_limit=False,  # a small corpus may yield fewer than `vocab_size` tokens
        normalization_rule_name="identity",  # the default rewrites 10² as 102
        character_coverage=1.0,
        byte_fallback=True,
        split_digits=True,  # models copy numbers more reliably digit by digit
        pad_id=_TRAINED_SPECIAL_IDS.pad,
        unk_id=_TRAINED_SPECIAL_IDS.unk,
        bos_id=_TRAINED_SPECIAL_IDS.bos,
        eos_id=_TRAINED_SPECIAL_IDS.eos,
        num_threads=2,  # fixed, because the vocabulary depends on it
        minloglevel=2,
    )
    return model.getvalue()
