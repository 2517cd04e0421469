import pytest

from nmt.errors import UserError
from tests.data.helpers import list_pairs

SPLITS = {
    "train": [("null", "007"), ("Hello", "Grüße")],
    "validation": [("Yes", "Ja")],
    "test": [("No", "Nein")],
}


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    return datasets


def build_dataset(datasets, pairs, nested=True):
    rows = [{"de": de, "en": en} for en, de in pairs]
    return datasets.Dataset.from_list([{"id": 1, **({"translation": row} if nested else row)} for row in rows])


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("parquet", [True, False])
def test_each_data_key_selects_its_default_split(datasets, load_data_splits, nested, parquet):
    tables = datasets.DatasetDict({split: build_dataset(datasets, pairs, nested) for split, pairs in SPLITS.items()})
    if parquet:
        for split, table in tables.items():
            table.to_parquet(f"set/{split}.parquet")
    else:
        tables.save_to_disk("set")
    splits = load_data_splits("set", valid="set", test="set")
    assert [list_pairs(splits.train), list_pairs(splits.valid), list_pairs(splits.test)] == list(SPLITS.values())
    assert list_pairs(load_data_splits("set", valid={"dataset": "set", "split": "test"}).valid) == SPLITS["test"]
    with pytest.raises(UserError, match=r"data\.valid: .*dev"):
        load_data_splits("set", valid={"dataset": "set", "split": "dev"})


def test_the_subset_defaults_to_the_language_pair(datasets, write_file, read_corpus):
    for subset, split in [("de-en", "train"), ("other", "test")]:
        build_dataset(datasets, SPLITS[split]).to_parquet(f"set/{subset}/train.parquet")
    configs = "".join(f"- {{config_name: {name}, data_files: {name}/*}}\n" for name in ("other", "de-en"))
    write_file("set/README.md", f"---\nconfigs:\n{configs}---\n")
    assert read_corpus({"dataset": "set", "split": "train"}) == SPLITS["train"]
    assert read_corpus({"dataset": "set", "split": "train", "subset": "other"}) == SPLITS["test"]


def test_columns_are_selected_by_name_and_must_contain_text(datasets, read_corpus):
    datasets.Dataset.from_dict({"id": [1, 2], "q": ["a", "b"], "r": ["A", None]}).save_to_disk("set")
    assert read_corpus({"dataset": "set", "columns": ["q", "r"]}) == [("a", "A"), ("b", "")]
    with pytest.raises(UserError, match="no columns 'en' and 'de', only id, q, r"):
        read_corpus("set")
    with pytest.raises(UserError, match="row 1: expected text"):
        read_corpus({"dataset": "set", "columns": ["id", "r"]})


def test_a_corrupt_dataset_raises_a_user_error(datasets, write_file, read_corpus):
    write_file("set/train.parquet", "not Parquet")
    with pytest.raises(UserError, match="Cannot load the dataset set"):
        read_corpus("set")


@pytest.mark.parametrize(
    "location", ["hf:owner/name", {"path": "hf:owner/name"}, {"dataset": "owner/name"}, {"dataset": "hf:owner/name"}]
)
def test_an_explicit_remote_name_is_loaded_by_split(datasets, load_data_splits, monkeypatch, location):
    hub = {("owner/name", "de-en", split): build_dataset(datasets, pairs) for split, pairs in SPLITS.items()}
    monkeypatch.setattr(datasets, "get_dataset_config_names", lambda name: ["de-fr", "de-en"])
    monkeypatch.setattr(datasets, "load_dataset", lambda name, subset, split: hub[name, subset, split])
    splits = load_data_splits(location, valid=location)
    assert (list_pairs(splits.train), list_pairs(splits.valid)) == (SPLITS["train"], SPLITS["validation"])


def test_cached_subsets_are_loaded_offline(datasets, write_file, read_corpus, tmp_path, monkeypatch):
    subsets = {"de-en": SPLITS["train"], "de-fr": SPLITS["test"]}
    configs = "".join(f"- {{config_name: {subset}, data_files: {subset}/*}}\n" for subset in subsets)
    write_file("name/README.md", f"---\nconfigs:\n{configs}---\n")
    for subset, pairs in subsets.items():
        build_dataset(datasets, pairs).to_parquet(f"name/{subset}/train.parquet")
    for subset in subsets:
        read_corpus({"dataset": "name", "subset": subset, "split": "train"})
    (tmp_path / "cache/name").rename(tmp_path / "cache/owner___name")  # as if downloaded from owner/name
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    location = {"dataset": "owner/name", "split": "train"}
    assert read_corpus(location) == subsets["de-en"]
    assert read_corpus(location | {"subset": "de-fr"}) == subsets["de-fr"]


def test_a_saved_dataset_dict_accepts_the_split_syntax(datasets, read_corpus):
    datasets.DatasetDict({split: build_dataset(datasets, pairs) for split, pairs in SPLITS.items()}).save_to_disk("set")
    assert read_corpus({"dataset": "set", "split": "train[:50%]+test"}) == SPLITS["train"][:1] + SPLITS["test"]
    assert read_corpus({"dataset": "set/test", "split": "test"}) == SPLITS["test"]
    with pytest.raises(UserError, match="has no split 'train'"):
        read_corpus({"dataset": "set/test", "split": "train"})
    with pytest.raises(UserError, match="has no subsets"):
        read_corpus({"dataset": "set", "subset": "de-en"})


def test_the_split_of_a_single_saved_dataset_is_not_ignored(datasets, read_corpus):
    build_dataset(datasets, SPLITS["train"]).save_to_disk("set")
    assert read_corpus("set") == read_corpus({"dataset": "set", "split": "train"}) == SPLITS["train"]
    assert read_corpus({"dataset": "set", "split": "train[1:]"}) == SPLITS["train"][1:]
    with pytest.raises(UserError, match="has no split 'test'"):
        read_corpus({"dataset": "set", "split": "test"})


def test_a_directory_may_have_the_name_of_a_builder(datasets, read_corpus):
    build_dataset(datasets, SPLITS["train"]).to_parquet("parquet/train.parquet")
    build_dataset(datasets, SPLITS["test"]).to_parquet("train.parquet")
    assert read_corpus({"dataset": "parquet", "split": "train"}) == SPLITS["train"]
