"""A conversion replaces only an earlier conversion to the same format."""

import json
import shutil
from pathlib import Path

import pytest

from nmt.errors import UserError
from nmt.interop import convert

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"


@pytest.fixture
def input_directories(tmp_path):
    """Return an input model directory for each output format."""
    pytest.importorskip("ctranslate2")
    model = shutil.copytree(FIXTURES / "imported", tmp_path / "input")
    convert(model, tmp_path / "marian", "transformers")
    return {"nmt": tmp_path / "marian", "transformers": model, "ctranslate2": model}


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_trained_model(output_directory, input_directories, to):
    shutil.copytree(FIXTURES / "marian", output_directory, ignore=shutil.ignore_patterns("checkpoint*"))


def create_pretrained_model(output_directory, input_directories, to):
    config = shutil.copytree(input_directories["nmt"], output_directory) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"transformers_version": "5.0.0"}))


def create_project_files(output_directory, input_directories, to):
    output_directory.mkdir()
    for name in ("config.json", "tokenizer.model"):
        (output_directory / name).write_text('{"port": 8080}')


def create_symlink(output_directory, input_directories, to):
    convert(input_directories[to], output_directory, to)
    weights = output_directory / ("model.bin" if to == "ctranslate2" else "model.safetensors")
    weights.rename(target := output_directory.with_name("target"))
    weights.symlink_to(target)
    with target.open("ab") as file:
        file.write(b" ")


@pytest.mark.parametrize("to", ["nmt", "transformers", "ctranslate2"])
@pytest.mark.parametrize(
    "create_output", [create_trained_model, create_pretrained_model, create_project_files, create_symlink]
)
def test_overwrite_does_not_replace_other_files(input_directories, tmp_path, to, create_output):
    create_output(tmp_path / "output", input_directories, to)
    expected_files = read_files(tmp_path)
    with pytest.raises(UserError, match=r"Name another output directory\.$"):
        convert(input_directories[to], tmp_path / "output", to, overwrite=True)
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize("to", ["nmt", "transformers", "ctranslate2"])
def test_overwrite_replaces_an_earlier_conversion(input_directories, tmp_path, to):
    convert(FIXTURES / "marian", tmp_path / "other", "transformers")
    convert(tmp_path / "other" if to == "nmt" else FIXTURES / "marian", output_directory := tmp_path / "output", to)
    (output_directory / "notes.txt").write_text("notes")
    with pytest.raises(UserError, match="add --overwrite"):
        convert(input_directories[to], output_directory, to)
    convert(input_directories[to], output_directory, to, overwrite=True)
    convert(input_directories[to], tmp_path / "expected", to)
    for file in (tmp_path / "expected").iterdir():
        assert (output_directory / file.name).stat().st_size == file.stat().st_size
    assert (output_directory / "notes.txt").read_text() == "notes"


def test_an_export_into_the_input_directory_rewrites_none_of_its_files(tmp_path):
    pytest.importorskip("ctranslate2")
    model = shutil.copytree(FIXTURES / "marian", tmp_path / "model")
    inodes = {path: path.stat().st_ino for path in model.iterdir()}
    convert(model, model, "ctranslate2", overwrite=True)
    assert (model / "model.bin").exists() and {path: path.stat().st_ino for path in inodes} == inodes
