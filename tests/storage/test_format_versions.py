"""A run written in each released format still loads, translates, aligns and resumes. See fixtures/README.md."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors

import nmt
from nmt.config.generated import CHECKPOINT_FILE
from nmt.errors import UserError
from nmt.models import DECODERS, ENCODERS
from nmt.storage.migrations import FORMAT_VERSION, MIGRATIONS, migrate_header
from nmt.storage.model_directory import WEIGHTS_FILE
from nmt.storage.tensor_file import load_tensors, read_stored_header, save_tensors
from nmt.training import load_config
from nmt.training.checkpoint import Checkpoint
from nmt.training.run_files import METRICS_FILE

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED_RESUMED = "expected-resumed.json"


def list_runs_containing(name):
    return [path.parent.relative_to(FIXTURES).as_posix() for path in sorted(FIXTURES.glob(f"format-*/*/{name}"))]


def read_format_version(path):
    return int(safetensors.safe_open(path, "pt").metadata()["format_version"])


@pytest.mark.parametrize("name", [WEIGHTS_FILE, CHECKPOINT_FILE])
def test_each_version_has_a_fixture(name):
    actual = {
        (Path(run_name).parent.name, read_format_version(FIXTURES / run_name / name))
        for run_name in list_runs_containing(name)
    }
    assert actual == {(f"format-{version}", version) for version in range(1, FORMAT_VERSION + 1)}


@pytest.mark.parametrize("file_name", [WEIGHTS_FILE, CHECKPOINT_FILE])
@pytest.mark.parametrize(("component", "registry"), [("encoder", ENCODERS), ("decoder", DECODERS)])
def test_each_registered_type_has_a_fixture(component, registry, file_name):
    section = "info" if file_name == WEIGHTS_FILE else "config"
    headers = [read_stored_header(FIXTURES / run_name / file_name) for run_name in list_runs_containing(file_name)]
    fixture_types = {header[section]["model"][component]["type"] for header in headers}
    assert fixture_types == {name for name in registry if registry[name].__module__.startswith("nmt.")}


def test_migrated_checkpoints_have_the_keys_of_a_new_checkpoint(training_result):
    expected = read_stored_header(training_result.output / CHECKPOINT_FILE)
    for run_name in list_runs_containing(CHECKPOINT_FILE):
        header = read_stored_header(FIXTURES / run_name / CHECKPOINT_FILE)
        assert (header.keys(), header["fingerprints"].keys()) == (expected.keys(), expected["fingerprints"].keys())
        assert header["progress"]["batch_tokens"] == header["config"]["training"]["batch_tokens"]
        assert migrate_header(header, CHECKPOINT_FILE, 1) == header


def test_migrations_are_ordered_by_version():
    versions = [migration.max_version for migration in MIGRATIONS]
    assert versions == sorted(versions) and versions[-1] <= FORMAT_VERSION


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def read_expected(run_name):
    """Return the fields of `expected.jsonl` in `run_name`, each as a list with one value per line."""
    records = read_jsonl(FIXTURES / run_name / "expected.jsonl")
    return {key_offset: [record[key_offset] for record in records] for key_offset in records[0]}


@pytest.mark.parametrize("run_name", list_runs_containing(WEIGHTS_FILE))
def test_legacy_model_reproduces_its_translations(run_name, monkeypatch):
    monkeypatch.chdir((FIXTURES / run_name).parent)  # image paths are relative to it
    expected, translator = read_expected(run_name), nmt.Translator.load(FIXTURES / run_name, "cpu")
    translations = translator.translate(expected["source"], mode="exact")
    assert [translation.text for translation in translations] == expected["text"]
    assert [translation.score for translation in translations] == pytest.approx(expected["score"], abs=1e-4)
    if "target" in expected:
        log_probs = [score.log_prob for score in translator.score(expected["source"], expected["target"])]
        assert log_probs == pytest.approx(expected["target_log_prob"], abs=1e-3)


@pytest.mark.parametrize("run_name", list_runs_containing("aligner.safetensors"))
def test_an_old_aligner_gives_the_same_link_probabilities(run_name):
    expected = read_expected(run_name)
    pairs = list(zip(expected["source"], expected["target"], strict=True))
    alignments = nmt.Aligner.load(FIXTURES / run_name, device="cpu").align(pairs)
    for alignment, probabilities in zip(alignments, expected["link_probabilities"], strict=True):
        np.testing.assert_allclose(alignment.probabilities, probabilities, atol=1e-3)


def test_an_old_shortlist_and_its_mode_are_used():
    expected = read_expected("format-2/shortlist")
    translator = nmt.Translator.load(FIXTURES / "format-2/shortlist", "cpu")
    assert translator.resolve_decoding_config().mode == "shortlist+pruning"
    translations = translator.translate(expected["source"], mode="shortlist")
    assert [translation.text for translation in translations] == expected["shortlist_text"]
    assert [translation.score for translation in translations] == pytest.approx(expected["shortlist_score"], abs=1e-4)
    assert expected["shortlist_score"] != pytest.approx(expected["score"], abs=1e-2)


@pytest.mark.parametrize("run_name", list_runs_containing(EXPECTED_RESUMED))
def test_an_old_run_resumes_to_the_same_validation_loss(run_name, tmp_path, monkeypatch):
    """The loss depends on the checkpoint's weights, optimizer state, step and random state."""
    version, name = run_name.split("/")
    monkeypatch.chdir(shutil.copytree(FIXTURES / version, tmp_path / "old"))
    expected, old_metrics = json.loads(Path(name, EXPECTED_RESUMED).read_bytes()), read_jsonl(Path(name, METRICS_FILE))
    assert nmt.train(Path(name, "config.yaml"), {"training.steps": expected["steps"]}).steps == expected["steps"]
    old_validations, validations = (
        [record for record in metrics if record["event"] == "valid"]
        for metrics in (old_metrics, read_jsonl(Path(name, METRICS_FILE)))
    )
    assert validations[: len(old_validations)] == old_validations
    losses = {record["weights"]: record["loss"] for record in validations if record["step"] == expected["steps"]}
    assert losses == pytest.approx(expected["validation_losses"], abs=2e-4)


def test_an_old_checkpoint_keeps_the_batch_count_of_its_two_processes():
    checkpoint = Checkpoint.load(FIXTURES / "format-2/memory")
    assert (checkpoint.batches_per_update, checkpoint.config.training.accumulation) == (2, 1)


@pytest.mark.parametrize(
    "run_name", sorted({*list_runs_containing(CHECKPOINT_FILE)} - {*list_runs_containing(EXPECTED_RESUMED)})
)
def test_an_old_run_resumes(run_name, tmp_path, monkeypatch):
    version, preset = run_name.split("/")
    monkeypatch.chdir(shutil.copytree(FIXTURES / version, tmp_path / "old"))
    for steps in (22, 24):
        assert nmt.train(Path(preset, "config.yaml"), {"training.steps": steps, "model.dropout": "auto"}).steps == steps
    run = load_config(Path(preset, "config.yaml"))
    expected_hyperparameters = (0.2, 1, 0) if version == "format-1" else ("auto",) * 3
    assert (run.model.dropout, run.training.adam_factor, run.training.r_drop) == expected_hyperparameters


@pytest.mark.parametrize("run_name", ["format-1/transformer", "format-2/marian"])
def test_flipped_bit_in_the_version_is_reported_as_corruption(run_name, tmp_path):
    original_bytes, path = (FIXTURES / run_name / CHECKPOINT_FILE).read_bytes(), tmp_path / CHECKPOINT_FILE
    key_offset = original_bytes.index(b'"format_version":"')
    for offset in (key_offset + 1, key_offset + len('"format_version":"')):
        for bit in range(8):
            path.write_bytes(
                original_bytes[:offset] + bytes([original_bytes[offset] ^ 1 << bit]) + original_bytes[offset + 1 :]
            )
            with pytest.raises(UserError, match="is corrupt"):
                load_tensors(path, "")


def test_newer_format_version_raises_an_upgrade_error(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("nmt.storage.tensor_file.FORMAT_VERSION", FORMAT_VERSION + 1)
        save_tensors(tmp_path / WEIGHTS_FILE, {}, {})
    with pytest.raises(UserError, match=rf"version {FORMAT_VERSION + 1}.*Upgrade"):
        load_tensors(tmp_path / WEIGHTS_FILE, "")


def test_no_fixture_contains_an_absolute_path():
    absolute_path = re.compile(rb"""["' ](/[\w.-]{3,}){2}""")
    assert [path for path in FIXTURES.rglob("*") if path.is_file() and absolute_path.search(path.read_bytes())] == []
