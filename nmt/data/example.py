"""The record that represents one sentence pair, from the corpus reader to the batch."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from nmt.inputs.document_context import SourceText

SentencePair = tuple[str, str]
"""`(source, target)`."""


class Example(NamedTuple):
    """A source text, its translation and their metadata.

    This is a `NamedTuple` because preprocessing constructs one per pair and per pass, and a frozen dataclass takes
    several times as long to construct.
    """

    source: str
    target: str
    source_lang: str = ""
    target_lang: str = ""
    weight: float = 1.0
    """The configured `weight` of the example's corpus: its expected number of occurrences per epoch."""
    context: tuple[str, ...] = ()
    """The preceding source lines of the document, oldest first."""
    document_id: str = ""
    """Empty if the corpus has no document ids."""
    corpus_index: int = 0
    """The index of the example's corpus in its split. The corpora of `data.replay` follow those of `data.train`."""

    @property
    def pair(self) -> SentencePair:
        return self.source, self.target

    @property
    def source_text(self) -> SourceText:
        return SourceText(self.source, self.context)


make_example: Callable[[Iterable[object]], Example] = partial(tuple.__new__, Example)
"""Return the `Example` with the given values for all fields, like `Example._make` but without a Python-level call."""
