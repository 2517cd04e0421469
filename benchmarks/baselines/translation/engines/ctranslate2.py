"""The CTranslate2 engine, in int8."""

import sys

import ctranslate2

from baselines.translation.engines.common import TranslateFunction, load_tokenizer, split_into_batches
from baselines.translation.job import Job


def load_engine(job: Job) -> TranslateFunction:
    inter_threads, intra_threads = job.settings["workers"]
    translator = ctranslate2.Translator(
        job.model_directory,
        compute_type="int8",
        inter_threads=inter_threads,
        intra_threads=intra_threads,
        max_queued_batches=-1,
    )
    tokenizer = load_tokenizer(job)
    assert "torch" not in sys.modules, "torch must not be imported: its OpenMP runtime slows CTranslate2"

    def translate_lines(lines: list[str]) -> list[str]:
        sources = tokenizer.encode(lines, out_type=str)
        futures = {}
        for indices in split_into_batches(sources, *job.settings["batch"]):  # one call each, with its own length limit
            results = translator.translate_batch(
                [sources[index] for index in indices],
                beam_size=job.beam,
                length_penalty=job.length_penalty,
                max_decoding_length=job.get_max_length(len(sources[indices[0]])),
                use_vmap=job.settings["use_vmap"],
                asynchronous=True,
            )
            futures.update(zip(indices, results, strict=True))
        outputs = {index: tokenizer.decode(future.result().hypotheses[0]) for index, future in futures.items()}
        return [outputs[index] for index in range(len(lines))]

    return translate_lines
