import csv
import json
from pathlib import Path

import pytest

import nmt
from nmt.cli.compare import main
from nmt.data import load_splits
from nmt.experiments import comparison, training
from nmt.experiments.sweep import build_sweep

SCORE = "model.decoder.attention.score"
WINDOW = "model.decoder.attention.window"


def test_sweep_axes_define_systems_and_seeds_define_runs():
    runs = build_sweep(["luong-global"], {SCORE: ["dot", "general"], "seed": [1, 2]})
    actual = [(run.system, run.config.model.decoder.attention.score.type, run.config.seed) for run in runs]
    assert sorted(actual) == [
        (f"luong-global score={score}", score, seed) for score in ("dot", "general") for seed in (1, 2)
    ]


def test_sweep_over_config_sections_inherits_unspecified_keys(tmp_path):
    config_file = tmp_path / "mine.yaml"
    config_file.write_text(
        "extends: luong-local-p\nseed: [1, 2]\nmodel.decoder.attention: [none, {hops: 2, score: dot}]"
    )
    no_attention_run, multi_hop_run = build_sweep([config_file], {"seed": 5})
    assert (no_attention_run.system, multi_hop_run.system) == ("mine attention=none", "mine hops=2 score=dot")
    assert (multi_hop_run.config.model.decoder.attention.window.type, multi_hop_run.config.seed) == ("local-p", 5)


@pytest.mark.parametrize(
    "overrides",
    [
        {WINDOW: ["local-m", "local-p"], f"{WINDOW}.half_width": 3},
        {f"{WINDOW}.half_width": 3, WINDOW: ["local-m", "local-p"]},
        {WINDOW: {"type": ["local-m", "local-p"], "half_width": 3}},
    ],
)
def test_swept_component_keeps_its_options(overrides):
    actual = [
        (run.system, run.config.model.decoder.attention.window.half_width)
        for run in build_sweep(["bahdanau"], overrides)
    ]
    assert actual == [("bahdanau window=local-m", 3), ("bahdanau window=local-p", 3)]


def test_system_names_are_unique():
    runs = build_sweep(["transformer"], {"model": [{"encoder.layers": 1}, {"decoder.layers": 1}]})
    assert [run.system for run in runs] == ["transformer encoder.layers=1", "transformer decoder.layers=1"]


@pytest.mark.parametrize("frozen_modules", [["encoder", "decoder"], [["encoder", "decoder"], ["encoder"]]])
def test_freeze_list_is_a_single_value(frozen_modules):
    runs = build_sweep(["transformer"], {"training.init_from": "parent", "training.freeze": frozen_modules})
    assert [run.config.training.freeze for run in runs] == (
        frozen_modules if isinstance(frozen_modules[0], list) else [frozen_modules]
    )


def test_system_names_have_no_absolute_path(tmp_path):
    configs = [tmp_path / directory / "mine.yaml" for directory in ("a", "b")]
    for config, preset in zip(configs, ("rnn", "bahdanau"), strict=True):
        config.parent.mkdir()
        config.write_text(f"extends: {preset}")
    assert [run.system for run in build_sweep(configs, {})] == ["a/mine.yaml", "b/mine.yaml"]
    assert [run.system for run in build_sweep(configs[:1] * 2, {})] == ["mine"]
    base_models = [tmp_path / "a" / "model", str(tmp_path / "b" / "model"), tmp_path / "other"]
    names = [run.system for run in build_sweep(["transformer"], {"training.init_from": base_models})]
    assert names == [f"transformer init_from={suffix}" for suffix in ("a/model", "b/model", "other")]


@pytest.mark.parametrize("extension", ["md", "csv", "json", "html"])
def test_a_report_never_replaces_an_input_file(tmp_path, extension):
    corpus = tmp_path / f"comparison.{extension}"
    corpus.write_text("en,de\ndog,Hund\n")
    settings = {"output": tmp_path, "data.train": corpus, "data.source_lang": "en", "data.target_lang": "de"}
    with pytest.raises(nmt.UserError, match=f"comparison.{extension} is not a report"):
        nmt.compare(["rnn"], settings)
    assert list(tmp_path.iterdir()) == [corpus] and corpus.read_text() == "en,de\ndog,Hund\n"


def test_an_earlier_report_that_is_an_input_is_not_replaced(tmp_path):
    (report := tmp_path / "comparison.csv").write_text("system,seeds,bleu,chrf\nrnn,1,20,40\n")
    settings = {"output": tmp_path, "data.train": report, "data.source_lang": "en", "data.target_lang": "de"}
    with pytest.raises(nmt.UserError, match=r"data\.train is .* would overwrite"):
        nmt.compare(["rnn"], settings)


@pytest.mark.parametrize(("preset", "released_digest"), [("transformer", "45f7b02ec4"), ("luong-global", "e9165f626e")])
def test_run_directory_of_a_released_version_is_reused(tmp_path, preset, released_digest):
    (run,) = build_sweep([preset], {"training.steps": 4, "training.device": "cpu"})
    (run_directory := tmp_path / f"any-name-{released_digest}").mkdir()
    splits = load_splits(run.config.data, run.config.model.input_type)
    assert comparison._assign_output_directory(run, tmp_path, splits).config.output == str(run_directory)


def test_run_executes_its_snapshot_of_the_plugin_source(tmp_path, monkeypatch, capsys):
    plugin, planned_runs = tmp_path / "plugin.py", []
    for version in ("old", "new"):
        plugin.write_text(f"print('{version}')")
        planned_runs += build_sweep(["rnn"], {"plugins": [str(plugin)], "output": tmp_path})
    splits = load_splits(planned_runs[0].config.data)
    runs = [comparison._assign_output_directory(run, tmp_path, splits) for run in planned_runs]
    assert runs[0].config.output != runs[1].config.output
    capsys.readouterr()
    monkeypatch.setattr(training, "run_training", lambda config, start_time: print("train"))
    training.train_unfinished_runs(runs, jobs=1)
    assert capsys.readouterr().out.split() == ["old", "train", "new", "train"]


def test_time_limit_with_parallel_jobs_raises():
    with pytest.raises(nmt.UserError, match="equal compute time"):
        nmt.compare(["rnn", "bahdanau"], {"training.minutes": 1}, jobs=2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"training.steps": [1, 2]}, "differ in training.steps"),
        ({"tokenizer.vocab_size": [400, 500]}, "differ in tokenizer"),
        ({SCORE: ["dot", "dott"]}, "score=dott: .*Did you mean 'dot'"),
        ({"seed": []}, "between 1 and"),
    ],
)
def test_invalid_sweep_raises_before_training(overrides, message):
    with pytest.raises(nmt.UserError, match=message):
        build_sweep(["bahdanau"], overrides)


def test_command_trains_writes_reports_and_reuses_runs(short_run_overrides, capsys, tmp_path):
    output_directory = Path(short_run_overrides["output"])
    settings = [f"{key}={value}" for key, value in (short_run_overrides | {"training.steps": 4}).items()]

    def get_model_timestamps():
        return {path: path.stat().st_mtime_ns for path in output_directory.glob("*/model.safetensors")}

    assert main(["luong-global", *settings, "model.decoder.attention=[none,{score: dot}]", "seed=[1,2]"]) == 0
    assert "luong-global score=dot" in capsys.readouterr().out
    with (output_directory / "comparison.csv").open(encoding="utf-8-sig") as csv_file:
        rows = list(csv.DictReader(csv_file))
    assert [(row["seeds"], row["updates"]) for row in rows] == [("2", "4")] * 2
    chrf_scores = [
        json.loads(path.read_bytes())["scores"]["chrf"] for path in output_directory.glob("*dot*/result.json")
    ]
    assert float(rows[1]["chrf"]) == pytest.approx(sum(chrf_scores) / 2, abs=1e-3)
    assert len({path.read_bytes() for path in output_directory.glob("*/tokenizer.model")}) == 1

    systems = json.loads((output_directory / "comparison.json").read_bytes())["systems"]
    assert sorted(run["chrf"] for run in systems[1]["runs"]) == pytest.approx(sorted(chrf_scores), abs=1e-3)
    assert not any(str(tmp_path) in path.read_text("utf-8") for path in output_directory.glob("comparison.*"))
    assert (output_directory / "comparison.html").stat().st_mode & 0o077 == 0  # it quotes a sentence of the corpus

    initial_timestamps = get_model_timestamps()
    assert main(["luong-global", *settings, f"{SCORE}=dot", "--figures", str(tmp_path / "figures")]) == 0
    assert get_model_timestamps() == initial_timestamps  # it is the same run under another name
    names = ["1-luong-global", "bleu-by-sentence-length", "validation-bleu", "validation-loss"]
    assert sorted(path.name for path in tmp_path.glob("figures/*")) == [f"{name}.pdf" for name in names]
    (tmp_path / "train.de").write_bytes((tmp_path / "train.de").read_bytes().replace(b"Hund", b"Katze"))
    assert main(["luong-global", *settings, f"{SCORE}=dot", "seed=[1,2]", "--jobs", "2"]) == 0
    assert len(get_model_timestamps()) == 6 and initial_timestamps.items() <= get_model_timestamps().items()
