"""Calibration of an imported model on the bundled sample: its lossy optimizations, and its alignment heads.

A trained model gets both from its own data. An imported model has none, so each is measured on first use, against the
model's own fp32 translations, and stored in `CALIBRATION_FILE`.
"""

import json
import logging
import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import Any

from nmt.backends.optimizations import InferenceProfile, parse_optimizations
from nmt.errors import UserError
from nmt.io.files import write_text
from nmt.models import Seq2Seq
from nmt.storage.metadata import DecodingConfig
from nmt.storage.model_directory import WEIGHTS_FILE
from nmt.storage.tensor_file import read_stored_checksum
from nmt.text.languages import LanguagePair
from nmt.tokenization import Tokenizer, get_language_prefixes
from nmt.translation.generator import SequenceGenerator
from nmt.translation.samples import load_sample_sentences

logger = logging.getLogger(__name__)

CALIBRATION_FILE = "calibration.json"
CANDIDATE_MODES = "int8+pruning", "int8"  # fastest first
SAMPLE_SIZE = 16  # sentences in one measurement
MAX_BATCH_COUNT = 4  # measurements of one mode
# The mean fp32 log-probability per token that a mode may lose. For t5-small, this is about 0.3 BLEU.
MAX_SCORE_LOSS = 0.009


def enable_calibration(model_directory: Path) -> None:
    """Mark the model in `model_directory` as imported, so that it is calibrated on first use."""
    write_text(model_directory / CALIBRATION_FILE, "{}\n")


class CalibrationCache:
    """The measurements in the `CALIBRATION_FILE` of `model_directory`, valid for its current weights. Thread-safe."""

    def __init__(self, model_directory: Path) -> None:
        self._path, self._lock = model_directory / CALIBRATION_FILE, threading.Lock()
        self._checksum = read_stored_checksum(model_directory / WEIGHTS_FILE)
        self._results: dict[str, Any] = {}

    @classmethod
    def open(cls, name: str | Path, model_directory: Path) -> "CalibrationCache | None":
        """Return the cache of the model `name`, which resolves to `model_directory`, or None if it is not imported."""
        is_converted = Path(name).expanduser().resolve() != model_directory.resolve()
        return cls(model_directory) if is_converted or (model_directory / CALIBRATION_FILE).is_file() else None

    def get_or_compute[Result](self, key: str, compute: Callable[[], Result]) -> Result:
        """Return the result stored under `key`, or else store and return the JSON-serializable `compute()`."""
        with self._lock:
            if key not in self._results:
                self._results |= self._read_results()
            if key not in self._results:
                self._results[key] = compute()
                self._write_results()
            return self._results[key]

    def _read_results(self) -> dict[str, Any]:
        """Return the stored results. A missing, corrupt or outdated file has none."""
        try:
            record = json.loads(self._path.read_bytes())
            return dict(record["results"]) if record["weights_sha256"] == self._checksum else {}
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def _write_results(self) -> None:
        results = self._read_results() | self._results  # another process may have added a result
        try:
            write_text(self._path, json.dumps({"weights_sha256": self._checksum, "results": results}) + "\n")
        except (UserError, OSError) as error:
            logger.warning(f"{error} The next process will repeat the measurement.")


class SampleDecoder:
    """Translates and scores sentences of `language_pair` with `model`, without segmentation or masking."""

    def __init__(self, model: Seq2Seq, tokenizer: Tokenizer, language_pair: LanguagePair) -> None:
        self._tokenizer = tokenizer
        self._source_prefix, self._target_prefix = get_language_prefixes(tokenizer, *language_pair)
        # A separate generator, so that the packed weights of each measured mode are released with this object.
        self._generator = SequenceGenerator([model], tokenizer, InferenceProfile(), is_private=True)

    def encode_sources(self, sentences: Sequence[str]) -> list[list[int]]:
        return self._tokenizer.encode(sentences, "source", self._source_prefix)

    def generate_targets(self, sentences: Sequence[str], config: DecodingConfig, mode: str) -> list[list[int]]:
        """Return the ids of the best translation of each of `sentences` in `mode`; they are empty if it has none."""
        n_best_lists = self._generator.generate_hypotheses(
            self.encode_sources(sentences),
            config.model_copy(update={"mode": mode, "n_best": 1}),
            target_prefix=self._target_prefix,
            source_prefix_length=len(self._source_prefix or ()),
        )
        return [hypotheses[0].ids if hypotheses else [] for hypotheses in n_best_lists]

    def compute_score_losses(
        self, sentences: Sequence[str], exact_targets: Sequence[list[int]], targets: Sequence[list[int]]
    ) -> list[float]:
        """Return, per sentence, the fp32 log-probability per token that `targets` lose against `exact_targets`.

        Unlike an n-gram overlap, this ignores a different choice between equally good translations. A gain counts as
        no loss, so that it cannot offset one.
        """
        losses = [0.0] * len(targets)
        indices = [index for index, target in enumerate(targets) if target != exact_targets[index]]
        sources = self.encode_sources([sentences[index] for index in indices])
        exact_log_probs, log_probs = (
            self._generator.score_tokens(sources, [side[index] for index in indices], self._target_prefix)
            for side in (exact_targets, targets)
        )
        for index, exact_row, row in zip(indices, exact_log_probs, log_probs, strict=True):
            losses[index] = max(float(exact_row.mean() - row.mean()), 0.0)
        return losses


def select_mode(model: Seq2Seq, tokenizer: Tokenizer, language_pair: LanguagePair, config: DecodingConfig) -> str:
    """Return the first of `CANDIDATE_MODES` that loses at most `MAX_SCORE_LOSS` on the sample, or else `exact`."""
    batches = list(batched(load_sample_sentences(language_pair[0]), SAMPLE_SIZE))[:MAX_BATCH_COUNT]
    if not batches:
        logger.info(
            f"Using fp32: there is no sample text to check int8 on for the source language {language_pair[0]!r}. "
            "Set --source-lang, or validate int8 on your own corpus with nmt-convert --to nmt --valid CORPUS."
        )
        return "exact"
    logger.info("Checking int8 against fp32 on sample sentences (once per language pair)...")
    decoder = SampleDecoder(model, tokenizer, language_pair)
    generate_targets = cache(lambda batch, mode: decoder.generate_targets(batch, config, mode))

    def measure_loss(mode: str) -> float:
        """Return the mean loss of `mode`. Further batches are added only while it is close to `MAX_SCORE_LOSS`."""
        losses: list[float] = []
        for batch in batches:
            losses += decoder.compute_score_losses(
                batch, generate_targets(batch, "exact"), generate_targets(batch, mode)
            )
            if not MAX_SCORE_LOSS / 2 < fmean(losses) <= 3 * MAX_SCORE_LOSS:
                break
        return fmean(losses)

    for mode in CANDIDATE_MODES:
        if (config.beam > 1 or "pruning" not in parse_optimizations(mode)) and measure_loss(mode) <= MAX_SCORE_LOSS:
            logger.info(f"Selected mode {mode}. --exact selects fp32.")
            return mode
    logger.info("Selected mode exact: int8 degrades the translations of this model. --mode int8 selects it regardless.")
    return "exact"
