"""The nmt engine. `job.settings` are passed to `Translator.translate`."""

import nmt
from baselines.translation.engines.common import TranslateFunction
from baselines.translation.job import Job


def load_engine(job: Job) -> TranslateFunction:
    translator = nmt.Translator.load(job.model_directory, "cpu")
    return lambda lines: [result.text for result in translator.translate(lines, beam=job.beam, **job.settings)]
