"""Spooling examples to a temporary file, so that the corpus files are read once for any number of passes."""

import marshal
import weakref
from collections.abc import Iterable, Iterator
from itertools import batched, chain

from nmt.data.cache import create_temporary_file
from nmt.data.corpus import EXAMPLES_PER_BLOCK
from nmt.data.example import Example, make_example

_HEADER_BYTES = 8  # each block is preceded by its size in bytes


class SpooledExamples:
    """Consumes `examples` once, and supports any number of concurrent iterators over them."""

    def __init__(self, examples: Iterable[Example]) -> None:
        # A block is stored by column, which is faster to load than one tuple per example.
        blocks = (marshal.dumps(list(zip(*block, strict=True))) for block in batched(examples, EXAMPLES_PER_BLOCK))
        self._file = create_temporary_file(len(block).to_bytes(_HEADER_BYTES) + block for block in blocks)
        weakref.finalize(self, self._file.close)

    def __iter__(self) -> Iterator[Example]:
        return map(make_example, chain.from_iterable(self._iterate_blocks()))

    def _iterate_blocks(self) -> Iterator[Iterable[tuple[object, ...]]]:
        offset = 0
        while True:
            self._file.seek(offset)  # another iterator may have changed the file position
            if not (byte_count := int.from_bytes(self._file.read(_HEADER_BYTES))):
                return
            offset += _HEADER_BYTES + byte_count
            yield zip(*marshal.loads(self._file.read(byte_count)), strict=True)
