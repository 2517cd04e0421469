"""Measures one SYSTEM on DIRECTORY/job.json: warms up, creates `READY_FILE`, and starts when `START_FILE` exists."""

import json
import statistics
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from sacrebleu import BLEU

from benchmarks.gpu.engines import TranslationEngine
from benchmarks.gpu.files import Record, append_record
from benchmarks.gpu.process import POLL_SECONDS

READY_FILE, START_FILE, RESULTS_FILE = "ready", "start", "results.jsonl"
ROWS = {"beam-4": 4, "greedy": 1, "latency": 4}  # beam sizes
ENGINES: dict[str, tuple[str, dict[str, Any]]] = {  # module and constructor keywords
    "nmt": ("nmt", {}),
    "nmt-plain": ("nmt", {"split_sentences": False, "protect": "none"}),  # only the work that the baselines do
    "ctranslate2": ("ctranslate2", {}),
    "eole": ("eole", {}),
}


def get_initial_settings(engine: TranslationEngine) -> Record:
    return {key: values[0] for key, values in engine.search_space.items()}


def time_translation(engine: TranslationEngine, lines: list[str], beam: int, settings: Record) -> tuple[float, list]:
    start_time = time.perf_counter()
    translations = engine.translate(lines, beam, **settings)
    return time.perf_counter() - start_time, translations


def tune_settings(engine: TranslationEngine, lines: list[str], beam: int) -> tuple[Record, list[Record]]:
    """The fastest settings found by varying one key at a time, and every trial."""
    best, trials = get_initial_settings(engine), []
    for key, values in engine.search_space.items():
        for settings in [best | {key: value} for value in values]:
            if all(trial["settings"] != settings for trial in trials):
                try:
                    trials.append({"settings": settings, "seconds": time_translation(engine, lines, beam, settings)[0]})
                except RuntimeError as error:  # out of memory at a large batch size
                    trials.append({"settings": settings, "error": str(error)})
        best = min(trials, key=lambda trial: trial.get("seconds", float("inf")))["settings"]
    return best, trials


def measure_throughput(engine: TranslationEngine, job: Record, beam: int) -> Record:
    settings, trials = tune_settings(engine, job["lines"], beam)
    passes = [time_translation(engine, job["lines"], beam, settings) for _ in range(job["repetitions"])]
    durations, translations = [seconds for seconds, _ in passes], passes[-1][1]
    hypotheses = [translations[index] for index, _ in job["references"]]
    bleu = BLEU(trg_lang=job["target_lang"]).corpus_score(hypotheses, [[text for _, text in job["references"]]])
    return {
        "lines_per_second": len(translations) / statistics.median(durations),
        "bleu": bleu.score,
        "output_characters": sum(map(len, translations)),
        "settings": " ".join(f"{key}={value}" for key, value in settings.items()),
        "durations": durations,
        "trials": trials,
    }


def measure_latency(engine: TranslationEngine, lines: list[str], beam: int) -> Record:
    milliseconds = [1000 * time_translation(engine, [line], beam, get_initial_settings(engine))[0] for line in lines]
    return {"median_ms": statistics.median(milliseconds), "p99_ms": float(np.percentile(milliseconds, 99))}


def main() -> None:
    (module, keywords), directory = ENGINES[sys.argv[1]], Path(sys.argv[2])
    job = json.loads((directory / "job.json").read_text())
    engine = import_module(f"benchmarks.gpu.engines.{module}").Engine(job, directory, **keywords)
    for row in job["rows"]:
        if row == "latency":
            measure_latency(engine, job["latency_warmup_lines"], ROWS[row])
        else:
            engine.translate(job["lines"], ROWS[row], **get_initial_settings(engine))
    (directory / READY_FILE).touch()
    while not (directory / START_FILE).exists():
        time.sleep(POLL_SECONDS)
    for row in job["rows"]:
        if row == "latency":
            result = measure_latency(engine, job["latency_lines"], ROWS[row])
        else:
            result = measure_throughput(engine, job, ROWS[row])
        append_record(directory / RESULTS_FILE, result)


if __name__ == "__main__":
    main()
