import gzip

import pytest

from nmt.config import parse_config
from nmt.data import DataConfig, load_splits
from tests.data.helpers import list_pairs
from tests.network import forbid_network  # noqa: F401 (a fixture)


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch, forbid_network):  # noqa: F811
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text, encoding="utf-8"):
        path, content = tmp_path / name, text.encode(encoding)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)

    return write_text


@pytest.fixture
def load_data_splits():
    def load_from_keys(train, **keys):
        config = parse_config(DataConfig, {"source_lang": "en", "target_lang": "de", "train": train} | keys)
        return load_splits(config)

    return load_from_keys


@pytest.fixture
def read_corpus(load_data_splits):
    """Return a function that reads the unfiltered pairs of the corpus at `location`."""
    return lambda location, **keys: list_pairs(load_data_splits(location, valid=location, **keys).valid)
