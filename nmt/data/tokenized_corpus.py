"""The cached tokenizer of a corpus, and its cached token ids on disk.

The file is a sequence of blocks. A block holds its example count, three lengths per example, and then the source ids,
target ids and text of each example. The text is stored only for input types with side inputs, whose sources are
encoded again for each batch.
"""

import hashlib
import json
import weakref
from array import array
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nmt.data.cache import open_cached_file
from nmt.data.corpus import EXAMPLES_PER_BLOCK, ParallelCorpus
from nmt.data.example import Example
from nmt.data.example_encoding import encode_examples, encode_sources
from nmt.inputs import SENTENCE_INPUT, InputType
from nmt.inputs.encoder_input import Source, get_token_ids
from nmt.tokenization import SentencePieceTokenizer, Tokenizer, TokenizerConfig, get_language_prefixes

ENTRY_DTYPE = np.dtype([("offset", np.int64), ("source", np.int32), ("target", np.int32), ("text", np.int32)])
"""The index entry of an example: its file offset, its source and target token counts, and its text size in bytes."""
MAX_IN_MEMORY_BYTES = 10_000_000  # a smaller corpus is trained for many epochs, so its encoded sources are memoized


def train_tokenizer(
    corpus: ParallelCorpus, config: TokenizerConfig, input_type: InputType = SENTENCE_INPUT
) -> Tokenizer:
    """Return a tokenizer trained on `corpus`, or its cached copy. Sources are used only if `input_type` is text."""

    def generate_content() -> Iterator[bytes]:
        pairs = map(attrgetter("source", "target"), corpus)
        texts = chain.from_iterable(pairs) if input_type.is_text else (target for _, target in pairs)
        yield SentencePieceTokenizer.train(texts, config).model

    key = ["tokenizer", corpus.get_fingerprint(), config.model_dump(mode="json"), input_type.is_text]
    with open_cached_file(key, generate_content()) as file:
        return SentencePieceTokenizer(file.read())


class TokenizedCorpus:
    """Random access to the token ids of `corpus`, language prefixes included, by `ENTRY_DTYPE` index entries."""

    def __init__(self, corpus: ParallelCorpus, tokenizer: Tokenizer, input_type: InputType = SENTENCE_INPUT) -> None:
        self._tokenizer, self._input_type = tokenizer, input_type
        self._has_side_inputs = input_type != SENTENCE_INPUT
        self._id_dtype = np.min_scalar_type(len(tokenizer))
        self._file = open_cached_file(self._compute_cache_key(corpus), self._encode_blocks(corpus))
        weakref.finalize(self, self._file.close)
        self.block_offsets: list[int] = []
        """The file offset of each block."""
        self.block_start_indices: list[int] = []
        """The index of the first example of each block."""
        self.subcorpora = corpus.subcorpora
        self.samples_per_epoch = sum(subcorpus.pair_count * subcorpus.weight for subcorpus in self.subcorpora)
        self.pair_count = self.target_token_count = 0
        offset = self._file.tell()
        while self.pair_count < len(corpus):
            self.block_offsets.append(offset)
            self.block_start_indices.append(self.pair_count)
            entries = self.read_block_entries(offset)
            self.pair_count += len(entries)
            self.target_token_count += int(entries["target"].sum())
            last_offset, source_length, target_length, text_bytes = entries[-1].item()
            offset = last_offset + (source_length + target_length) * self._id_dtype.itemsize + text_bytes
        self._memoizes_sources = offset <= MAX_IN_MEMORY_BYTES
        self._sources_by_offset: dict[int, Source] = {}

    def read_block_entries(self, block_offset: int) -> np.ndarray:
        """Return an `ENTRY_DTYPE` array with one entry per example of the block at `block_offset`."""
        example_count = self._read_array(block_offset, 1, np.int32)
        lengths = self._read_array(block_offset + example_count.nbytes, 3 * example_count.item(), np.int32)
        lengths = lengths.reshape(-1, 3)
        entries = np.empty(example_count.item(), ENTRY_DTYPE)
        entries["source"], entries["target"], entries["text"] = lengths.T
        byte_counts = lengths @ np.array([self._id_dtype.itemsize, self._id_dtype.itemsize, 1])
        entries["offset"] = block_offset + example_count.nbytes + lengths.nbytes + byte_counts.cumsum() - byte_counts
        return entries

    def __getitem__(self, entries: np.ndarray) -> tuple[list[Source], list[np.ndarray]]:
        """Return the tokenized sources and the target ids of the examples that `entries` index."""
        sources: list[Source] = []
        targets, pending_examples = [], {}
        for offset, source_length, target_length, text_bytes in entries.tolist():
            token_ids = self._read_array(offset, source_length + target_length, self._id_dtype).astype(np.int32)
            sources.append(token_ids[:source_length])
            targets.append(token_ids[source_length:])
            if text_bytes and offset not in self._sources_by_offset:
                pending_examples[offset] = _deserialize_source(self._file.read(text_bytes))
        if not self._has_side_inputs:
            return sources, targets
        sources_by_offset = self._sources_by_offset if self._memoizes_sources else {}
        encoded = encode_sources(pending_examples.values(), self._tokenizer, self._input_type)
        sources_by_offset.update(zip(pending_examples, encoded, strict=True))
        return [sources_by_offset[offset] for offset in entries["offset"].tolist()], targets

    def _compute_cache_key(self, corpus: ParallelCorpus) -> list[Any]:
        """Return the values that determine the file. Languages are listed because the fingerprint excludes them."""
        tokenizer = self._tokenizer
        languages = []
        for subcorpus in corpus.subcorpora:
            language_pair = subcorpus.source_lang, subcorpus.target_lang
            prefixes = get_language_prefixes(tokenizer, *language_pair)
            languages.append([subcorpus.pair_count, language_pair, prefixes])
        tokenizer_hash = hashlib.sha256(tokenizer.model).hexdigest()
        return ["ids", corpus.get_fingerprint(), tokenizer_hash, repr(self._input_type), languages]

    def _read_array(self, offset: int, item_count: int, dtype: DTypeLike) -> np.ndarray:
        # With mmap, each page that a batch accessed would remain in the resident set of the process.
        self._file.seek(offset)
        return np.frombuffer(self._file.read(item_count * np.dtype(dtype).itemsize), dtype, item_count)

    def _encode_blocks(self, corpus: ParallelCorpus) -> Iterator[bytes]:
        type_code = self._id_dtype.char
        for examples in batched(corpus, EXAMPLES_PER_BLOCK):
            sources, targets = encode_examples(examples, self._tokenizer, self._input_type)
            texts = list(map(_serialize_source, examples)) if self._has_side_inputs else [b""] * len(examples)
            lengths = np.array([list(map(len, column)) for column in (sources, targets, texts)], np.int32)
            yield np.int32(len(examples)).tobytes() + lengths.T.tobytes()
            source_ids: Iterable[Any] = map(get_token_ids, sources) if self._has_side_inputs else sources
            records = zip(source_ids, targets, texts, strict=True)
            yield b"".join([array(type_code, [*source, *target]).tobytes() + text for source, target, text in records])


def _serialize_source(example: Example) -> bytes:
    """Return the fields of `example` that `encode_sources` reads, as JSON."""
    return json.dumps([example.source, example.source_lang, example.target_lang, *example.context]).encode()


def _deserialize_source(serialized: bytes) -> Example:
    source, source_lang, target_lang, *context = json.loads(serialized)
    return Example(source, "", source_lang, target_lang, context=tuple(context))
