"""Tests of the translation benchmark's statistics, scheduling, caching and CTranslate2 adapter."""

import math
import random
import sys
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from baselines.process import BenchmarkError
from baselines.translation import command, report, runner, tuning
from baselines.translation.engines.common import split_into_batches
from baselines.translation.job import Job, JobResult
from baselines.translation.prepare import write_vocabulary_map
from baselines.translation.speedup import SystemResult, compute_speedup, format_range
from baselines.translation.worker import time_translation

from nmt.interop import convert
from nmt.storage.model_directory import load_model


def create_result(round_seconds, bleu=30.0, uses_vmap=False, name=""):
    timings = [[seconds] for seconds in round_seconds]
    return SystemResult(name=name, round_timings=timings, bleu=bleu, tokens_per_line=1, uses_vmap=uses_vmap)


def create_job(engine="nmt", model_directory="", **overrides):
    search = {"beam": 2, "length_penalty": 1.0, "max_length_ratio": 3.0, "max_length_margin": 10}
    inputs = {"lines": ["A dog runs.", "Two men sing."], "warmup_lines": ["Hello."], "measures_latency": False}
    return Job(
        engine=engine, python=sys.executable, model_directory=str(model_directory), **search | inputs | overrides
    )


@pytest.mark.parametrize(("bleu", "expected"), [(31, True), (29.9, True), (29.89, False)])
def test_speedup_reports_whether_bleu_is_within_tolerance(bleu, expected):
    speedup = compute_speedup(create_result([1], bleu), [create_result([2], 30.1)])
    assert (speedup.ratio, speedup.is_bleu_within_tolerance) == (2, expected)


@pytest.mark.parametrize(("seconds", "bleu", "expected_ratio"), [(3, 29.8, 3), (3, 29.7, 4), (5, 30, 4)])
def test_vmap_baseline_is_selected_only_if_faster_and_within_bleu_tolerance(seconds, bleu, expected_ratio):
    baselines = [create_result([4]), create_result([seconds], bleu, uses_vmap=True)]
    assert compute_speedup(create_result([1]), baselines).ratio == expected_ratio


def test_int8_mode_is_compared_with_the_baseline_without_vmap():
    results = [
        create_result([1], name="default"),
        create_result([2], name=runner.INT8_SYSTEM),
        create_result([6], name="full"),
        create_result([4], uses_vmap=True, name="vmap"),
    ]
    engines = "nmt", "nmt", "ctranslate2", "ctranslate2"
    jobs = {result.name: create_job(engine) for result, engine in zip(results, engines, strict=True)}
    rows = [row[1:4] for row in report.build_speedup_rows("case", jobs, results)]
    assert rows == [["default", "vmap", "4.00"], [runner.INT8_SYSTEM, "full", "3.00"]]


def test_ratio_range_and_percentiles():
    speedup = compute_speedup(create_result([1, 2, 10]), [create_result([4, 3, 5])])
    assert format_range(speedup.round_ratios, ".1f", speedup.ratio) == "2.0 (0.5 to 4.0)"
    result = replace(create_result([]), round_timings=[random.Random(0).sample(range(1, 201), 200)])
    assert (result.compute_percentiles(50), result.compute_percentiles(99)) == ([100], [198])


def test_warmup_is_not_timed():
    calls = []

    def translate_lines(lines):
        calls.append(lines)
        return [line.upper() for line in lines]

    result = time_translation(create_job(measures_latency=True), translate_lines)
    assert calls == [["Hello."], ["A dog runs."], ["Two men sing."]]
    assert (len(result.call_seconds), result.translations) == (2, ["A DOG RUNS.", "TWO MEN SING."])


def test_engine_order_rotates_and_only_complete_rounds_are_cached(training_result, tmp_path, monkeypatch):
    call_order = []

    def run_fake_worker(self, work_directory):
        call_order.append(self.engine)
        if len(call_order) == 4:
            raise KeyboardInterrupt
        return JobResult(call_seconds=[len(call_order)], translations=self.lines)

    monkeypatch.setattr(Job, "run_worker", run_fake_worker)
    plan = runner.TranslationPlan(
        corpora_directory=tmp_path,
        model_paths=[],
        work_directory=tmp_path,
        interpreters={},
        round_count=3,
        max_lines=None,
    )
    jobs, references = {engine: create_job(engine, training_result.output) for engine in "ab"}, create_job().lines
    with pytest.raises(KeyboardInterrupt):
        runner.run_case(plan, "case", jobs, references)
    results = runner.run_case(plan, "case", jobs, references)
    assert "".join(call_order) == "ab" + "ba" + "ba" + "ab"
    assert [result.compute_percentiles(50) for result in results] == [[1, 6, 7], [2, 5, 8]]

    monkeypatch.setattr(runner, "compute_fingerprint", lambda model_directory: "modified")
    assert runner.run_case(plan, "case", jobs, references)[0].compute_percentiles(50) == [9, 12, 13]


def test_tuning_remeasures_the_best_candidates():
    timings = {(1, 8): [9], (2, 8): [5, 5], (2, 32): [3, 3], (2, 64): [2.5, 4]}

    def measure_seconds(settings, timeout):
        return timings[settings["threads"], settings["batch"]].pop(0)

    search_space = {"threads": [1, 2], "batch": [8, 32, 64]}
    assert tuning.find_fastest_settings(search_space, measure_seconds) == {"threads": 2, "batch": 32}
    assert not any(timings.values())


def test_ctranslate2_worker_preserves_line_order_and_times_out(training_result, tmp_path):
    pytest.importorskip("ctranslate2")
    convert(training_result.output, tmp_path, "ctranslate2")
    settings = {name: values[0] for name, values in tuning.get_search_space("ctranslate2", False).items()}
    job = create_job("ctranslate2", tmp_path, settings=settings | {"batch": (1, "lines")}, timeout=600)
    forward, backward = (replace(job, lines=lines).run_worker(tmp_path) for lines in (job.lines, job.lines[::-1]))
    assert forward.translations == backward.translations[::-1] != backward.translations
    assert replace(job, lines=job.lines * 5000, timeout=0.01).run_worker(tmp_path).call_seconds == [math.inf]


@pytest.mark.parametrize(("batch_size", "unit"), [(7, "lines"), (40, "tokens"), (1, "tokens")])
def test_batches_contain_each_sentence_once_in_descending_length(batch_size, unit):
    sentences = [[0] * length for length in random.Random(0).choices(range(1, 20), k=50)]
    batches = list(split_into_batches(sentences, batch_size, unit))
    indices = [index for batch in batches for index in batch]
    assert sorted(indices) == list(range(50))
    assert [sentences[index] for index in indices] == sorted(sentences, reverse=True)
    for batch in batches:
        assert len(batch) == 1 or len(batch) * (len(sentences[batch[0]]) + 1 if unit == "tokens" else 1) <= batch_size


def test_ctranslate2_generates_only_tokens_in_the_vocabulary_map(training_result, tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    convert(training_result.output, tmp_path, "ctranslate2")
    tokenizer = load_model(training_result.output).tokenizer
    (source,) = tokenizer.encode(["A dog runs."])
    by_source = np.zeros((len(tokenizer), 3), int)
    by_source[source[0], :2], by_source[5] = (300, 301), (310, 311, 312)
    write_vocabulary_map(SimpleNamespace(common=np.array([3, 320]), by_source=by_source), tmp_path)
    (result,) = ctranslate2.Translator(str(tmp_path)).translate_batch(
        [tokenizer.convert_ids_to_tokens(source)], use_vmap=True, beam_size=50, num_hypotheses=50, max_decoding_length=2
    )
    generated_tokens = {token for hypothesis in result.hypotheses for token in hypothesis} - {"<pad>", "<unk>", "<s>"}
    assert generated_tokens == set(tokenizer.convert_ids_to_tokens([*source, 300, 301, 320]))


def test_stream_lines_are_distinct_and_counted():
    sentences = [f"a b {index % 7} c d {index % 11}" for index in range(100)]
    lines = list(command.generate_distinct_lines(sentences))
    assert len(lines) == len(set(lines)) == 7 * 11
    echo_command = [sys.executable, "-uc", "import sys\nfor line in sys.stdin: print(line, end='')"]
    intervals = command.measure_stream(echo_command, iter(lines), 50)
    assert [interval.line_count for interval in intervals] == list(range(5, 51, 5))
    assert min(interval.resident_bytes for interval in intervals) > 2**20
    with pytest.raises(BenchmarkError, match="after 1 of 50 lines"):
        command.measure_stream([sys.executable, "-c", "print(input())"], islice(lines, 50), 50)
