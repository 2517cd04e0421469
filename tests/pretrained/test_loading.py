"""The weight file formats and the conversion cache, on a Marian model that is exported without transformers."""

import json
import logging
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch

from nmt.data.cache import open_cached_file
from nmt.errors import UserError
from nmt.interop import convert
from nmt.pretrained import importing, resolve_model
from nmt.pretrained.legacy_pickle import open_legacy_pickle
from nmt.storage.model_card import read_model_card
from nmt.storage.model_directory import load_model
from tests.network import forbid_network  # noqa: F401 (a fixture)

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"
pytestmark = pytest.mark.usefixtures("forbid_network")


@pytest.fixture
def model_directory(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "cache"))
    convert(FIXTURES / "imported", tmp_path / "model", to="transformers")
    return tmp_path / "model"


@pytest.fixture
def hub_requests(model_directory, tmp_path, monkeypatch):
    """Serve `model_directory` as any Hub repository, and return the list of requested file names."""
    requested_names = []

    def download_snapshot(name, revision, allow_patterns, **options):
        requested_names.extend(allow_patterns)
        (snapshot_directory := tmp_path / "hub" / {"main": "commit1"}.get(revision, revision)).mkdir(0o777, True, True)
        for path in filter(Path.exists, (model_directory / pattern for pattern in allow_patterns)):
            shutil.copy(path, snapshot_directory)
        return snapshot_directory

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    return requested_names


def save_legacy_pickle(tensors, path):
    torch.save(tensors, path, _use_new_zipfile_serialization=False)


def rewrite_weights(model_directory, file_name, save_file, shard_count):
    tensors = safetensors.torch.load((model_directory / "model.safetensors").read_bytes())
    (model_directory / "model.safetensors").unlink()
    if shard_count == 1:
        save_file(tensors, model_directory / file_name)
        return
    weight_map = {name: f"{index % shard_count}-{file_name}" for index, name in enumerate(tensors)}
    for shard_name in set(weight_map.values()):
        shard = {name: tensor for name, tensor in tensors.items() if weight_map[name] == shard_name}
        save_file(shard, model_directory / shard_name)
    (model_directory / f"{file_name}.index.json").write_text(json.dumps({"weight_map": weight_map}))


@pytest.mark.parametrize("shard_count", [1, 3])
@pytest.mark.parametrize(
    ("file_name", "save_file"),
    [
        ("model.safetensors", safetensors.torch.save_file),
        ("pytorch_model.bin", torch.save),
        ("pytorch_model.bin", save_legacy_pickle),
    ],
)
def test_every_weight_format_gives_the_same_model(file_name, save_file, shard_count, model_directory, hub_requests):
    expected = load_model(resolve_model(model_directory)).model.state_dict()
    rewrite_weights(model_directory, file_name, save_file, shard_count)
    for name in (model_directory, "hf:owner/model"):
        torch.testing.assert_close(load_model(resolve_model(name)).model.state_dict(), expected, atol=0, rtol=0)
    assert ("pytorch_model.bin" in hub_requests) == (file_name == "pytorch_model.bin")


def test_legacy_pickle_keeps_dtypes_views_and_shared_storages(tmp_path):
    table = torch.arange(12.0).view(3, 4)
    tensors = {"table": table, "tied": table, "view": table.T[1:], "half": torch.nn.Parameter(table.half())}
    save_legacy_pickle(torch.nn.Linear(2, 2).state_dict() | tensors, path := tmp_path / "weights.bin")
    loaders = open_legacy_pickle(path)
    torch.testing.assert_close({name: loaders[name]() for name in tensors}, tensors)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="truncated"):
        open_legacy_pickle(path)


@pytest.mark.parametrize("save_file", [torch.save, save_legacy_pickle])
def test_pickled_code_is_not_executed(save_file, model_directory, tmp_path):
    class MarkerWriter:
        def __reduce__(self):
            return Path.touch, (tmp_path / "marker",)

    (model_directory / "model.safetensors").unlink()
    save_file({"weight": MarkerWriter()}, model_directory / "pytorch_model.bin")
    with pytest.raises(UserError, match="objects other than tensors"):
        resolve_model(model_directory)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("shard_name", "expected_message"),
    [("../model.safetensors", "files in its directory"), ("absent.safetensors", "has no absent.safetensors")],
)
def test_invalid_shard_index_is_rejected(shard_name, expected_message, model_directory):
    (model_directory / "model.safetensors").rename(model_directory.parent / "model.safetensors")
    (model_directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"name": shard_name}}))
    with pytest.raises(UserError, match=expected_message):
        resolve_model(model_directory)


def test_run_directory_resolves_to_itself(tmp_path):
    run_directory = shutil.copytree(FIXTURES / "marian", tmp_path / "run")
    assert resolve_model(str(run_directory)) == run_directory
    (run_directory / "config.json").write_text('{"decoder_start_token": "<s>"}')  # as in a CTranslate2 export
    assert resolve_model(run_directory) == run_directory


def test_local_directory_is_converted_again_only_after_a_change(model_directory):
    entry = resolve_model(model_directory)
    inode = (entry / "model.safetensors").stat().st_ino
    assert resolve_model(model_directory) == entry and (entry / "model.safetensors").stat().st_ino == inode
    path = model_directory / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"num_beams": 7}))
    assert (
        load_model(resolve_model(model_directory)).metadata.search.beam == 7 != load_model(entry).metadata.search.beam
    )


def test_hub_model_is_keyed_by_revision_and_then_needs_no_request(hub_requests, tmp_path):
    entries = [resolve_model(name) for name in ("hf:owner/model", "hf:owner/model@commit1", "hf:owner/model@commit2")]
    assert entries[0] == entries[1] != entries[2]
    hub_requests.clear()
    shutil.rmtree(tmp_path / "hub")
    assert [resolve_model(Path("hf:owner/model")), resolve_model("hf:owner/model@commit2")] == entries[1:]
    assert hub_requests == []


@pytest.mark.parametrize(
    ("front_matter", "expected_text"),
    [
        ("license: cc-by-nc-4.0", "`cc-by-nc-4.0`, which permits only non-commercial use."),
        ("license:\r\n- 'mit'", "Its license is `mit`."),
        ("tags: []", "It states no license."),
    ],
)
def test_license_is_logged_once_and_kept_in_the_card(front_matter, expected_text, model_directory, monkeypatch):
    messages = []
    monkeypatch.setattr(logging.getLogger(importing.__name__), "warning", messages.append)
    (model_directory / "README.md").write_bytes(f"---\n{front_matter}\n---\n".encode())
    entry, _ = resolve_model(model_directory), resolve_model(model_directory)
    assert [expected_text in message for message in messages] == [True] and expected_text in read_model_card(entry)
    assert ("\nlicense: " in read_model_card(entry)) == front_matter.startswith("license")


def test_concurrent_callers_share_one_conversion(model_directory, monkeypatch):
    calls, import_model = [], importing.import_model
    monkeypatch.setattr(importing, "import_model", lambda *arguments: calls.append(import_model(*arguments)))
    with ThreadPoolExecutor(4) as executor:
        results = set(executor.map(lambda name: load_model(resolve_model(name)).tokenizer.model, [model_directory] * 4))
    assert len(calls) == len(results) == 1


def test_interrupted_conversion_leaves_no_entry(model_directory, tmp_path, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(importing, "write_model_card", raise_interrupt)
        resolve_model(model_directory)
    assert list((tmp_path / "cache").rglob("*.safetensors")) == []
    assert read_model_card(resolve_model(model_directory))


def test_cache_size_limit_does_not_evict_models(model_directory, monkeypatch):
    entry = resolve_model(model_directory)
    expected_files = set(entry.iterdir())
    monkeypatch.setenv("NMT_CACHE_GB", "0")
    open_cached_file("key", [b"content"]).close()
    assert set(entry.iterdir()) == expected_files


def test_unwritable_cache_error_names_the_variable(model_directory, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(UserError, match="NMT_CACHE"):
        resolve_model(model_directory)
