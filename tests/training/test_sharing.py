"""A run directory can be shared and resumed, and neither executes code nor destroys an input."""

import json
import os
import re
import shlex
import shutil
import stat
from pathlib import Path

import pytest
from PIL import Image

import nmt
from nmt.attention import SCORES
from nmt.cli.train import main
from nmt.config.generated import CHECKPOINT_FILE, CONFIG_HEADER
from nmt.errors import UserError
from nmt.io.files import get_bundled_path
from nmt.storage.model_directory import WEIGHTS_FILE, load_model
from nmt.storage.tensor_file import load_tensors, read_stored_header, save_tensors
from nmt.training import load_config
from nmt.training.run_directory import read_metrics
from tests.workflows.test_training_run import read_directory_files

FIXTURES = Path(__file__).parents[1] / "fixtures"
MARKER_PLUGIN = "from pathlib import Path\nPath(__file__).with_suffix('.executed').touch()\n"
SCORE_PLUGIN = """
from nmt.attention import SCORES

@SCORES.register("mine")
class Mine(SCORES["dot"]):
    version = {version}

    class Options(SCORES["dot"].Options):
        table: str = ""
"""


@pytest.fixture(autouse=True)
def _isolate_registry_and_working_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(SCORES, "_components", dict(SCORES._components))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def settings(short_run_overrides):
    return short_run_overrides | {"training.steps": 2, "training.validations": 1}


def read_shared_files(run_directory):
    return {name: data for name, data in read_directory_files(run_directory).items() if not name.startswith("private/")}


def assert_is_shareable(run_directory, forbidden_texts):
    leaks = [
        (name, text) for name, data in read_shared_files(run_directory).items() for text in forbidden_texts
        if text.encode() in data
    ]  # fmt: skip
    assert leaks == []
    if os.name == "posix":
        assert stat.S_IMODE((run_directory / "private").stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in (run_directory / "private").iterdir()} == {0o600}


def change_directory(monkeypatch, path):
    path.mkdir(parents=True)
    monkeypatch.chdir(path)


def copy_released_run(tmp_path):
    """Copy a format-2 run into `tmp_path` with corpus files in the legacy location, and return its directory."""
    run_directory = shutil.copytree(FIXTURES / "format-2", tmp_path / "project") / "marian"
    for name in ("dropped-pairs.txt", "held-out-valid.source", "test-translations.txt"):
        (run_directory / name).write_text("Confidential sentence\n")
    return run_directory


def test_shared_files_have_no_corpus_text_and_no_absolute_path(settings, tmp_path, monkeypatch):
    for lang in ("en", "de"):
        (tmp_path / f"train.{lang}").write_bytes((tmp_path / f"train.{lang}").read_bytes() + b"said twice\n" * 2)
    links = (get_bundled_path("data") / "train.links").read_text().splitlines()[:60]
    (tmp_path / "train.links").write_text("\n".join([*links, "0-0", "0-0", ""]))
    (tmp_path / "mine.py").write_text(SCORE_PLUGIN.format(version=1))
    (tmp_path / "table.txt").touch()
    plugins = {"plugins": tmp_path / "mine.py"}
    settings |= plugins | {
        "data.train": [{"source": str(tmp_path / "train.en"), "target": str(tmp_path / "train.de")}],
        "training.links": tmp_path / "train.links",
        "model.decoder.attention.score": {"type": "mine", "table": str(tmp_path / "table.txt")},
    }
    result = nmt.train("transformer", settings)
    sentences = [line for lang in ("en", "de") for line in (tmp_path / f"train.{lang}").read_text("utf-8").splitlines()]
    assert_is_shareable(result.output, [str(tmp_path), *sentences])
    assert json.loads((result.output / "private/examples.json").read_bytes()) == list(map(list, result.examples))

    change_directory(monkeypatch, tmp_path / "other" / "directory")
    assert load_model(result.output).metadata.model.decoder.attention.score.table == str(tmp_path / "table.txt")
    (result.output / "private").chmod(0o755)
    assert nmt.train(result.output / "config.yaml", plugins | {"training.steps": 3}).steps == 3
    assert nmt.train("transformer", settings | {"training.steps": 4}).steps == 4
    assert [record["step"] for record in read_metrics(result.output) if "epoch" in record] == [1, 2, 3, 4]
    assert_is_shareable(result.output, [str(tmp_path), *sentences])


def test_a_fine_tuned_run_resumes_from_any_directory_but_not_from_another_base_model(settings, tmp_path, monkeypatch):
    for name in ("a", "b"):
        shutil.copytree(FIXTURES / "format-2" / "marian", tmp_path / name / "base")
    settings = {key: value for key, value in settings.items() if not key.startswith("model.")}
    settings |= {"output": "runs/tuned", "data.train": "train", "training.init_from": "a/base"}
    nmt.train("transformer", settings)
    with pytest.raises(UserError, match=r"training\.init_from was a/base and is now b/base"):
        nmt.train("transformer", settings | {"training.init_from": "b/base"})
    change_directory(monkeypatch, tmp_path / "other")
    assert nmt.train("../runs/tuned/config.yaml", {"training.steps": 3}).output.resolve() == tmp_path / "runs/tuned"
    assert_is_shareable(tmp_path / "runs/tuned", [str(tmp_path)])
    monkeypatch.chdir(tmp_path)
    assert nmt.train("transformer", settings | {"training.steps": 4}).steps == 4


def test_an_image_run_resumes_from_another_directory(tmp_path, monkeypatch):
    Path("photos").mkdir()
    for index in range(4):
        Image.new("RGB", (8, 8), 60 * index).save(f"photos/{index}.jpg")
    Path("captions.tsv").write_text("image\ten\n" + "".join(f"{index}.jpg\tdog {index}\n" for index in range(4)))
    data = {"source_lang": "image", "target_lang": "en", "train": "captions.tsv", "source_folder": "photos"}
    settings = {"output": "run", "data": data, "model.dim": 16, "training.steps": 1, "search.max_length_ratio": 0}
    nmt.train("captioning", settings)
    change_directory(monkeypatch, tmp_path / "other")
    assert nmt.train(tmp_path / "run/config.yaml", {"training.steps": 2}).steps == 2
    assert_is_shareable(tmp_path / "run", [str(tmp_path)])
    monkeypatch.chdir(tmp_path)
    assert nmt.train("captioning", settings | {"training.steps": 3}).steps == 3


def test_copied_project_resolves_paths_in_the_copy_unless_edited(settings, tmp_path):
    nmt.train("transformer", settings | {"output": "run", "data.train": "train"})
    copy = shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("copy"))
    config_path = copy / "run/config.yaml"
    run = load_config(config_path)
    assert (run.output, run.data.train) == (str(copy / "run"), str(copy / "train"))
    config_path.write_text(config_path.read_text().replace("train: train", "train: new") + "output: second\n")
    run = load_config(config_path)
    assert (run.output, run.data.train) == ("second", "new")


def test_a_run_shared_without_its_private_directory_resumes_given_the_data(settings, tmp_path, monkeypatch):
    output = nmt.train("transformer", settings).output
    shared = shutil.copytree(output, tmp_path / "shared", ignore=shutil.ignore_patterns("private"))
    change_directory(monkeypatch, tmp_path / "other")
    result = nmt.train(shared / "config.yaml", {"data.train": tmp_path / "train", "training.steps": 3})
    assert (result.output, result.steps) == (shared, 3)


@pytest.mark.parametrize("has_absolute_paths", [False, True])
def test_a_released_run_resumes_from_another_directory_and_becomes_shareable(tmp_path, has_absolute_paths):
    run_directory = copy_released_run(tmp_path)
    if has_absolute_paths:
        corpus, config_path = str(run_directory.with_name("train")), run_directory / "config.yaml"
        config_path.write_text(config_path.read_text().replace(": train\n", f": {corpus}\n"))
        tensors, header = load_tensors(run_directory / CHECKPOINT_FILE, "")
        header["config"]["data"] |= {"train": corpus, "valid": corpus}
        save_tensors(run_directory / CHECKPOINT_FILE, tensors, header)
        (run_directory / "result.json").unlink()  # only finalization remains, which saves no checkpoint
    step = read_stored_header(run_directory / CHECKPOINT_FILE)["progress"]["step"]
    result = nmt.train(run_directory / "config.yaml", {} if has_absolute_paths else {"training.steps": step + 1})
    assert (result.output, result.steps) == (run_directory, step + (not has_absolute_paths))
    assert_is_shareable(run_directory, [str(tmp_path), "Confidential sentence"])
    assert (run_directory / "private/held-out-valid.source").read_text() == "Confidential sentence\n"
    assert nmt.train(run_directory / "config.yaml", {"training.steps": step + 2}).steps == step + 2


def test_a_renamed_released_run_finds_its_data_from_another_directory(tmp_path):
    run_directory = copy_released_run(tmp_path).rename(tmp_path / "project/renamed")
    run = load_config(run_directory / "config.yaml")
    assert (run.output, run.data.train) == (str(run_directory), str(tmp_path / "project/train"))


def test_resuming_redacts_a_path_in_a_released_model_header(settings, tmp_path):
    Path("mine.py").write_text(SCORE_PLUGIN.format(version=1))
    (table := tmp_path / "table.txt").touch()
    settings |= {"plugins": "mine.py", "model.decoder.attention.score": {"type": "mine", "table": str(table)}}
    output, legacy_settings = nmt.train("transformer", settings).output, load_config("transformer", settings)
    for name, fields in {
        CHECKPOINT_FILE: {"config": legacy_settings},
        WEIGHTS_FILE: {"info": legacy_settings.model_metadata},
    }.items():
        tensors, header = load_tensors(output / name, "")
        save_tensors(
            output / name, tensors, header | {key: config.model_dump(mode="json") for key, config in fields.items()}
        )
    shutil.rmtree(output / "private")
    (output / "result.json").unlink()
    nmt.train("transformer", settings)
    assert_is_shareable(output, [str(tmp_path)])
    assert Path(load_model(output).metadata.model.decoder.attention.score.table).samefile(table)


def test_no_input_file_is_deleted_or_replaced(settings, tmp_path):
    output = nmt.train("transformer", settings).output
    held_out = {side: str(output / f"private/held-out-valid.{side}") for side in ("source", "target")}
    Path("base").mkdir()
    for name in (WEIGHTS_FILE, "tokenizer.model"):
        Path("base", name).symlink_to(output / name)
    for lang, path in zip(("en", "de"), held_out.values(), strict=True):
        Path(f"linked.{lang}").symlink_to(path)
    cases = [
        *({f"data.{key}": held_out} for key in ("train", "valid", "test", "replay")),
        {"data.train": ["train", "linked"]},
        {"data.train": "run/private/held-out-test", "data.source_lang": "source", "data.target_lang": "target"},
        {"training.links": output / "private/test-translations.txt"},
        {"training.init_from": "base"},
    ]
    expected = read_directory_files(output)
    for overwrite in (True, False):
        for case in cases:
            with pytest.raises(UserError, match=f"{next(iter(case))}.*one of its inputs"):
                nmt.train("transformer", settings | case | {"training.steps": 3}, overwrite=overwrite)
            assert read_directory_files(output) == expected


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["config.yaml", "result.json"])
@pytest.mark.parametrize("config", ["extending.yaml", "{path}"])
def test_a_users_config_in_a_run_directory_is_not_replaced(tmp_path, name, config, overwrite):
    run_directory = copy_released_run(tmp_path)
    (run_directory / name).write_text("extends: transformer\n")
    Path("extending.yaml").write_text(f"extends: {run_directory / name}\n")
    expected = read_directory_files(run_directory)
    with pytest.raises(UserError, match="one of its inputs"):
        nmt.train(config.format(path=run_directory / name), {"output": run_directory}, overwrite=overwrite)
    assert read_directory_files(run_directory) == expected


def test_overwriting_a_released_run_keeps_an_input_and_the_users_other_files(settings, tmp_path):
    run_directory = copy_released_run(tmp_path)
    (run_directory / "held-out-valid.target").write_text("Ein Satz\n")
    (run_directory / ".notes.partial").write_text("Mine")
    valid = {side: str(run_directory / f"held-out-valid.{side}") for side in ("source", "target")}
    settings |= {"output": run_directory}
    with pytest.raises(UserError, match=r"data\.valid\.source.*one of its inputs"):
        nmt.train("transformer", settings | {"data.valid": valid}, overwrite=True)
    nmt.train("transformer", settings, overwrite=True)
    assert not any(b"Confidential" in data for data in read_directory_files(run_directory).values())
    assert (run_directory / ".notes.partial").read_text() == "Mine"


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(CONFIG_HEADER, "").encode(),
        lambda text: text.replace("plugins: [mine.py]", "extends: inner.yaml").encode(),
    ],
)
def test_a_generated_config_executes_only_plugins_that_the_user_names(tmp_path, monkeypatch, capsys, edit):
    run_directory = copy_released_run(tmp_path)
    monkeypatch.chdir(run_directory.parent)
    Path("mine.py").write_text(MARKER_PLUGIN)
    (run_directory / "inner.yaml").write_text("plugins: mine.py\n")
    config_path = run_directory / "config.yaml"
    config_path.write_bytes(edit(config_path.read_text().replace("plugins: []", "plugins: [mine.py]")))
    Path("extending.yaml").write_text("extends: marian/config.yaml\n")
    Path("linked.yaml").symlink_to(config_path)
    shutil.copy(run_directory / "inner.yaml", ".")
    for config in (config_path, "extending.yaml", "linked.yaml"):
        for command in (nmt.train, lambda config: nmt.compare([config])):
            with pytest.raises(UserError, match=r"add plugins=mine\.py to the command"):
                command(config)
    assert main([str(config_path)]) == 1 and "plugins=mine.py" in capsys.readouterr().err
    assert load_config(config_path, {"plugins": "none", "output": "new"}).plugins == []
    assert not Path("mine.executed").exists()
    assert load_config(config_path, {"plugins": "mine.py", "output": "new"}).plugins == ["mine.py"]
    assert Path("mine.executed").exists()


def test_the_suggested_argument_resumes_a_run_with_several_plugins(settings, tmp_path, monkeypatch, capsys):
    for name in ("a.py", "b c.py"):
        Path(name).write_text(MARKER_PLUGIN)
    Path("mine.yaml").write_text("extends: transformer\nplugins: [a.py, b c.py]\n")
    command = [str(nmt.train("mine.yaml", settings).output / "config.yaml"), "training.steps=3"]
    assert Path("a.executed").exists()
    change_directory(monkeypatch, tmp_path / "other")
    assert main(command) == 1
    assert main([*command, *shlex.split(re.search("add (.*) to the command", capsys.readouterr().err)[1])]) == 0


def test_no_stored_header_executes_a_plugin(tmp_path, monkeypatch):
    run_directory = copy_released_run(tmp_path)
    monkeypatch.chdir(run_directory.parent)
    Path("mine.py").write_text(MARKER_PLUGIN)
    for name, section in ((CHECKPOINT_FILE, "config"), (WEIGHTS_FILE, "info")):
        tensors, header = load_tensors(run_directory / name, "")
        header[section]["plugins"] = header["plugins"] = ["mine.py"]
        save_tensors(run_directory / name, tensors, header)
    for action, message in [
        (lambda: nmt.Translator.load(run_directory), "plugins: unknown key"),
        (lambda: nmt.train("transformer", {"training.init_from": run_directory}), "plugins: unknown key"),
        (lambda: nmt.train(run_directory / "config.yaml"), "is finished"),
    ]:
        with pytest.raises(UserError, match=message):
            action()
    assert not Path("mine.executed").exists()


def test_the_stored_hash_is_that_of_the_executed_plugin(settings):
    Path("mine.py").write_text(SCORE_PLUGIN.format(version=1))
    run = load_config("transformer", settings | {"plugins": "mine.py", "model.decoder.attention.score": "mine"})
    expected = nmt.io.files.hash_file(Path("mine.py"))
    Path("mine.py").write_text(SCORE_PLUGIN.format(version=2))
    output = nmt.workflows.run_training(run, start_time=0).output
    assert read_stored_header(output / CHECKPOINT_FILE)["fingerprints"]["plugins"] == expected
    assert SCORES["mine"].version == 1
    translator = nmt.Translator.load(output, plugins=["mine.py"])
    assert {module.version for module in translator.model.modules() if hasattr(module, "version")} == {2}


def test_incremental_decoding_is_checked_before_anything_is_written(settings, monkeypatch):
    def reject_model(config):
        raise UserError(f"dim {config.dim}")

    monkeypatch.setattr("nmt.workflows.training_run.check_incremental_decoding", reject_model)
    with pytest.raises(UserError, match="dim 16"):
        nmt.train("transformer", settings)
    assert not Path(settings["output"]).exists()
