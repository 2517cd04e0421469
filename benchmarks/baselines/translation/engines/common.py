"""The tokenization, length-sorted batching and process pool that the baseline engines share."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence

from sentencepiece import SentencePieceProcessor

from baselines.translation.job import Job

TranslateFunction = Callable[[list[str]], list[str]]


def load_tokenizer(job: Job) -> SentencePieceProcessor:
    """Load the model's tokenizer with one thread, since starting more on each call costs more than it saves."""
    return SentencePieceProcessor(model_file=f"{job.model_directory}/tokenizer.model", num_threads=1)


def split_into_batches(sentences: Sequence[Sequence], batch_size: int, unit: str) -> Iterator[list[int]]:
    """Yield batches of indices into `sentences`, longest first to balance the load of the workers.

    `unit` is the unit of `batch_size`: "lines", or "tokens" including padding.
    """
    sorted_indices = sorted(range(len(sentences)), key=lambda index: -len(sentences[index]))
    start = 0
    while start < len(sorted_indices):
        line_count = (
            batch_size if unit == "lines" else max(1, batch_size // (len(sentences[sorted_indices[start]]) + 1))
        )
        yield sorted_indices[start : start + line_count]
        start += line_count


def create_batched_translator(
    job: Job, translate_batch: Callable[[list[list[int]]], list[list[int]]]
) -> TranslateFunction:
    """Return a function that tokenizes lines and distributes their batches over processes running `translate_batch`."""
    global _translate_batch
    _translate_batch, tokenizer = translate_batch, load_tokenizer(job)
    process_count, _ = job.settings["workers"]
    map_batches = multiprocessing.get_context("fork").Pool(process_count).imap if process_count > 1 else map

    def translate_lines(lines: list[str]) -> list[str]:
        sources = tokenizer.encode(lines)
        index_batches = list(split_into_batches(sources, *job.settings["batch"]))
        results = map_batches(_run_batch, [[sources[index] for index in group] for group in index_batches])
        outputs = {
            index: ids for pair in zip(index_batches, results, strict=True) for index, ids in zip(*pair, strict=True)
        }
        return [tokenizer.decode(outputs[index]) for index in range(len(lines))]

    return translate_lines


_translate_batch: Callable[[list[list[int]]], list[list[int]]]  # not picklable; inherited through fork


def _run_batch(sources: list[list[int]]) -> list[list[int]]:
    return _translate_batch(sources)
