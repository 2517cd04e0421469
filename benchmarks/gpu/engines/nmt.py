"""nmt, through its public API."""

from pathlib import Path
from typing import Any

import nmt
from benchmarks.gpu.engines import LENGTH_PENALTY, MAX_LENGTH_MARGIN, MAX_LENGTH_RATIO
from benchmarks.gpu.files import Record


class Engine:
    def __init__(self, job: Record, directory: Path, **options: Any) -> None:
        self.search_space: dict[str, list[Any]] = {}
        self.translator = nmt.Translator.load(job["model"], device=job["device"])
        self.options = {
            "length_penalty": LENGTH_PENALTY,
            "max_length_ratio": MAX_LENGTH_RATIO,
            "max_length_margin": MAX_LENGTH_MARGIN,
            **({"mode": "fp16+pruning"} if job["device"] == "cuda" else {}),
            **options,
            **job["options"],
        }

    def translate(self, lines: list[str], beam: int) -> list[str]:
        return [translation.text for translation in self.translator.translate(lines, beam=beam, **self.options)]
