"""The shared code of the examples: corpus files and cached training runs in one output directory."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nmt
from nmt.io.files import write_text
from nmt.text import read_lines


@dataclass(frozen=True)
class Experiment:
    directory: Path
    corpora_directory: Path
    base_model: Path | None

    def write_split(self, split: str, extensions: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Write column `i` of `rows` to the file `{split}.{extensions[i]}`."""
        for extension, column in zip(extensions, zip(*rows, strict=True), strict=True):
            write_text(self.directory / f"{split}.{extension}", "".join(f"{line}\n" for line in column))

    def read_file(self, name: str) -> list[str]:
        return list(read_lines(self.directory / name))

    def get_data_overrides(
        self, source_lang: str, target_lang: str, splits: Sequence[str] = ("train", "valid", "test")
    ) -> dict[str, Any]:
        paths = {f"data.{split}": self.directory / split for split in splits}
        return {"data.source_lang": source_lang, "data.target_lang": target_lang, **paths}

    def train_model(self, name: str, preset: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Train `preset` with `overrides` unless the run `name` has finished, and return its result.json."""
        result_path = self.directory / name / "result.json"
        if not result_path.exists():
            nmt.train(preset, {"output": result_path.parent, "training.validations": 1, **overrides})
        return json.loads(result_path.read_bytes())

    def load_translator(self, name: str) -> nmt.Translator:
        return nmt.Translator.load(self.directory / name)

    def read_test_translations(self, name: str) -> list[str]:
        return self.read_file(f"{name}/private/test-translations.txt")

    def save_heatmap(self, name: str, lines: Sequence[str]) -> None:
        """Translate `lines` with the run `name`, and save the heatmap of the last line to heatmap.png."""
        alignment = self.load_translator(name).translate(lines, alignments=True)[-1].segments[-1].alignment
        alignment.save(self.directory / "heatmap.png")


def compute_percentage(matches: Iterable[bool]) -> float:
    matches = list(matches)
    return round(100 * sum(matches) / len(matches), 1)
