"""CTranslate2 in fp16, on the exported model. Its process never imports torch."""

from pathlib import Path

import ctranslate2

from benchmarks.gpu.engines import LENGTH_PENALTY, get_length_limit, split_into_batches
from benchmarks.gpu.engines.export import export_model, tokenize_lines
from benchmarks.gpu.files import Record


class Engine:
    def __init__(self, job: Record, directory: Path) -> None:
        self.search_space = {"batch_tokens": [8192, 4096, 16384, 32768], "inter_threads": [1, 2, 4]}
        model_directory = directory / "model"
        self.tokenizer = export_model(job["model"], model_directory)
        self.translators = {
            inter_threads: ctranslate2.Translator(
                str(model_directory),
                device=job["device"],
                compute_type="float16" if job["device"] == "cuda" else "float32",
                inter_threads=inter_threads,
                intra_threads=1,
                max_queued_batches=-1,
            )
            for inter_threads in self.search_space["inter_threads"]
        }

    def translate(self, lines: list[str], beam: int, batch_tokens: int, inter_threads: int) -> list[str]:
        sources = tokenize_lines(self.tokenizer, lines, str)
        futures = {}
        for indices in split_into_batches(sources, batch_tokens):  # one call for each, with its own length limit
            results = self.translators[inter_threads].translate_batch(
                [sources[index] for index in indices],
                beam_size=beam,
                length_penalty=LENGTH_PENALTY,
                max_decoding_length=get_length_limit(len(sources[indices[0]])),
                asynchronous=True,
            )
            futures.update(zip(indices, results, strict=True))
        texts = {
            index: self.tokenizer.decode(future.result().hypotheses[0][: get_length_limit(len(sources[index]))])
            for index, future in futures.items()
        }
        return [texts[index] for index in range(len(lines))]
