"""Reading `data.train`, `data.replay`, `data.valid` or `data.test` as a stream of examples."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from typing import Any

from nmt.data.config import DataConfig
from nmt.data.example import Example, make_example
from nmt.data.readers.corpus_source import CorpusSource
from nmt.data.readers.resolution import resolve_corpus_sources
from nmt.errors import UserError
from nmt.formats.inline_codes import strip_inline_codes
from nmt.inputs.document_context import DocumentContextTracker
from nmt.io.files import hash_file
from nmt.text import is_blank

logger = logging.getLogger(__name__)

_DATASET_SPLITS = {"train": "train", "replay": "train", "valid": "validation", "test": "test"}


class CorpusReader:
    """Iterates over the unfiltered examples of `data.<key>`. Its error messages start with that key.

    with_documents: whether to read the document ids that a corpus's `documents` names
    context_size:   the maximum number of preceding source lines in `Example.context`; above 0, implies `with_documents`
    """

    def __init__(self, config: DataConfig, key: str, with_documents: bool = False, context_size: int = 0) -> None:
        self._key, self._context_size, self._source_directory = key, context_size, config.source_folder
        self.untranslated_count = 0
        """The number of untranslated or unconfirmed units that the last pass skipped."""
        with_documents |= context_size > 0
        with self._prefix_errors_with_key():
            self.sources = resolve_corpus_sources(getattr(config, key), config, _DATASET_SPLITS[key], with_documents)

    def __iter__(self) -> Iterator[Example]:
        yield from self.read_examples()
        if self.untranslated_count:
            logger.info(f"Skipped {self.untranslated_count:,} untranslated or unconfirmed units of data.{self._key}.")

    def read_examples(self, first_corpus_index: int = 0, strip_codes: bool = False) -> Iterator[Example]:
        """Return the examples of `sources`, indexed from `first_corpus_index`. `strip_codes` removes inline codes."""
        examples = self._read_without_context(first_corpus_index, strip_codes)
        return _attach_context(examples, self._context_size) if self._context_size else examples

    def compute_cache_key(self) -> list[Any] | None:
        """Return the values that determine the examples, or None if a source cannot be hashed, such as a pipe."""
        with self._prefix_errors_with_key():
            if not all(source.files and all(file.is_file() for file in source.files) for source in self.sources):
                return None
            return [self._source_directory, *map(_compute_source_key, self.sources)]

    def _read_without_context(self, first_corpus_index: int, strip_codes: bool) -> Iterator[Example]:
        unit_count, has_text, self.untranslated_count = 0, False, 0
        with self._prefix_errors_with_key():
            for corpus_index, corpus in enumerate(self.sources, first_corpus_index):
                (source_lang, target_lang), weight = corpus.languages, corpus.weight
                strips_codes = strip_codes and corpus.has_inline_codes
                for unit in corpus.read_units():
                    unit_count += 1
                    if unit is None:
                        self.untranslated_count += 1
                        continue
                    source, target, document_id = unit
                    has_text = has_text or not (is_blank(source) or is_blank(target))
                    if self._source_directory and not is_blank(source):
                        source = os.path.join(self._source_directory, source.strip())  # noqa: PTH118 (pathlib is slower)
                    if strips_codes:
                        source, target = strip_inline_codes(source), strip_inline_codes(target)
                    yield make_example(
                        (source, target, source_lang, target_lang, weight, (), document_id, corpus_index)
                    )
            if not unit_count:
                raise UserError("the corpus contains no sentence pairs. Check that its files are not empty.")
            if not has_text:
                hint = " To read unconfirmed XLIFF targets, write {path: FILE, include_unconfirmed: true}."
                raise UserError(
                    f"all {unit_count:,} pairs have a blank side or are untranslated. Check the files and data.columns."
                    + hint * any(corpus.has_inline_codes for corpus in self.sources)
                )

    @contextmanager
    def _prefix_errors_with_key(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"data.{self._key}: {error}") from error
        except OSError as error:
            raise UserError(f"data.{self._key}: Cannot read {error.filename}: {error.strerror}.") from error


def _attach_context(examples: Iterable[Example], context_size: int) -> Iterator[Example]:
    """Yield `examples` with up to `context_size` preceding sources of the same document as their context.

    A document ends at a blank source and where `document_id` or `corpus_index` changes. An example without a
    `document_id` has no context.
    """
    for (_, document_id), document in groupby(examples, attrgetter("corpus_index", "document_id")):
        tracker = DocumentContextTracker(context_size if document_id else 0)
        for example in document:
            yield example._replace(context=tracker.follow(example.source).context)


def _compute_source_key(source: CorpusSource) -> list[Any]:
    file_keys = [(file.suffix, hash_file(file)) for file in source.files]  # the suffix selects the decompressor
    return [source.settings, source.languages, source.weight, file_keys]
