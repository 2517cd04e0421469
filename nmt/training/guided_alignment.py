"""Guided alignment (Chen et al., 2016): word alignments as the supervision target of one attention head."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from nmt.alignment.links import check_link_range, parse_links
from nmt.alignment.token_offsets import TokenOffsetMapper
from nmt.data.config import DataConfig
from nmt.data.example import Example
from nmt.data.example_encoding import encode_examples, get_language_prefixes
from nmt.data.readers.corpus_reader import CorpusReader
from nmt.errors import UserError
from nmt.inputs.encoder_input import Source, get_token_ids
from nmt.text import read_lines
from nmt.text.words import build_membership_matrix, split_words
from nmt.tokenization import Tokenizer


class GuidedAlignmentTargets:
    """Alignment links keyed by a pair's token ids, so that lookups survive filtering, splitting and shuffling."""

    def __init__(self, path: Path, weight: float, data: DataConfig, tokenizer: Tokenizer) -> None:
        self._offset_mapper, self._weight = TokenOffsetMapper(tokenizer), weight
        self._links_by_hash: dict[int, tuple[Example, np.ndarray]] = {}
        for line_number, (example, line) in enumerate(
            zip_longest(CorpusReader(data, "train"), read_lines(path, data.encoding)), 1
        ):
            if example is None or line is None:
                if not "".join(line if example is None else example.pair).strip():  # a trailing blank line
                    continue
                mismatch = "continues after the last pair" if example is None else f"ends before pair {line_number:,}"
                raise UserError(f"training.links: {path} {mismatch} of data.train. It must have one line per pair.")
            location = f"training.links: {path}, line {line_number}"
            if links := parse_links(line, location).sure:
                check_link_range(links, len(split_words(example.source)), len(split_words(example.target)), location)
                (source,), (target,) = encode_examples([example], tokenizer)
                self._links_by_hash[_hash_pair(source, target)] = example, np.array(sorted(links), dtype=np.int32)
        if not self._links_by_hash:
            raise UserError(f"training.links: {path} contains no links. Expected `SOURCE-TARGET` word index pairs.")

    def build_targets(
        self, sources: Sequence[Source], targets: Sequence[Source], shape: tuple[int, int, int]
    ) -> np.ndarray:
        """Return weighted attention targets of `shape` (batch, target, source). Unaligned tokens have zero rows."""
        attention_targets = np.zeros(shape, np.float32)
        for pair_targets, source, target in zip(attention_targets, sources, targets, strict=False):
            if entry := self._links_by_hash.get(_hash_pair(source, target)):
                example, links = entry
                prefixes = get_language_prefixes(
                    self._offset_mapper.tokenizer, example.source_lang, example.target_lang
                )
                columns, rows = (
                    build_membership_matrix(
                        split_words(text), self._offset_mapper.get_token_spans(text, list(get_token_ids(side)), prefix)
                    )[indices]
                    for text, side, prefix, indices in zip(
                        example.pair, (source, target), prefixes, links.T, strict=True
                    )
                )
                pair_targets[: len(target), : len(source)] = rows.T @ columns
        return self._weight * attention_targets / np.maximum(attention_targets.sum(axis=2, keepdims=True), 1)


def _hash_pair(source: Source, target: Source) -> int:
    return hash(tuple(np.asarray(get_token_ids(side), np.int32).tobytes() for side in (source, target)))
