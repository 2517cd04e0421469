"""Run a large input through the pipeline in chunks, so that text processing overlaps with decoding on a GPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise

MIN_CHUNK_LINES = 4096  # smaller chunks leave the GPU's batches underfilled
MAX_CONCURRENT_CHUNKS = 2  # one is decoded while the other is preprocessed or postprocessed


def map_chunks[Line, Result](
    process_chunk: Callable[[Sequence[Line], int], list[Result]], lines: Sequence[Line], first_line: int
) -> list[Result]:
    """Concatenate the results of `process_chunk(chunk, number of its first line)` over equal chunks of `lines`.

    An input of fewer than `2 * MIN_CHUNK_LINES` lines is one chunk, which runs on the calling thread. If chunks fail,
    the exception of the earliest is raised, and the chunks that have not started are canceled.
    """
    chunk_count = len(lines) // MIN_CHUNK_LINES
    if chunk_count < 2:
        return process_chunk(lines, first_line)
    boundaries = [index * len(lines) // chunk_count for index in range(chunk_count + 1)]
    chunks = [lines[start:end] for start, end in pairwise(boundaries)]
    first_lines = [first_line + start for start in boundaries[:-1]]
    with ThreadPoolExecutor(MAX_CONCURRENT_CHUNKS, "nmt-pipeline") as executor:
        return list(chain.from_iterable(executor.map(process_chunk, chunks, first_lines)))
