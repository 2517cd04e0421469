import sys

import pytest

import nmt
from nmt.cli.convert import main
from tests.test_docs import extract_code_blocks

pytest.importorskip("ctranslate2")


def run_convert(model, directory, *extra_arguments):
    return main([str(model), str(directory), "--to", "ctranslate2", *extra_arguments])


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def test_documentation_example_matches_nmt_translations(training_result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_convert(training_result.output, "en-de-ct2") == 0
    example, namespace = extract_code_blocks("docs/converting.md", "python")[-1], {}
    exec(example.replace('"int8"', '"float32"').replace("beam_size=4", "beam_size=1"), namespace)
    expected = nmt.Translator.load(training_result.output, "cpu").translate(
        namespace["sentences"], beam=1, mode="exact"
    )
    assert namespace["translations"] == [translation.text for translation in expected]
    exec(example, namespace)
    assert all(namespace["translations"])


def test_unrelated_files_are_never_overwritten(training_result, tmp_path, capsys):
    user_files = {"config.json": b"mine", "notes.txt": b"mine too"}
    for name, text in user_files.items():
        (tmp_path / name).write_bytes(text)
    assert run_convert(training_result.output, tmp_path) == 1
    assert "already has config.json" in capsys.readouterr().err
    assert read_files(tmp_path) == user_files

    assert run_convert(training_result.output, tmp_path, "--overwrite") == 1
    assert run_convert(training_result.output, tmp_path / "notes.txt", "--overwrite") == 1
    assert read_files(tmp_path) == user_files


def test_missing_model_creates_no_output_directory(tmp_path, capsys):
    assert run_convert(tmp_path / "nowhere", tmp_path / "out") == 1
    assert "is not a directory" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_missing_dependency_error_names_the_extra(training_result, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    monkeypatch.delitem(sys.modules, "nmt.interop.ctranslate2", raising=False)
    assert run_convert(training_result.output, tmp_path) == 1
    assert "[ctranslate2]" in capsys.readouterr().err
