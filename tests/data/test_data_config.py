import subprocess
import sys
from pathlib import Path

import pytest

from nmt.config import parse_config
from nmt.data import DataConfig
from nmt.errors import UserError

BASE_CONFIG = {"source_lang": "en", "target_lang": "no", "train": "corpus/train"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "keys",
    [
        {"valid": "none", "columns": "2,1"},
        {"train": Path("a"), "test": {"source": Path("a.txt"), "target": "b.txt"}},
        {"train": ["a", {"path": "x.tsv", "columns": ["2", "text"]}], "encoding": "latin1"},
        {"valid": {"dataset": "owner/name", "subset": "de-en", "split": "validation"}},
    ],
)
def test_a_dumped_config_round_trips(keys):
    config = parse_config(DataConfig, BASE_CONFIG | keys)
    assert parse_config(DataConfig, config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train": {"pth": "x"}}, "train.pth: unknown key. Did you mean 'path'?"),
        ({"valid": ["a", {"source": "x"}]}, "valid: set exactly one of"),
        ({"train": {"path": "x", "split": "dev"}}, "train: `subset` and `split` require"),
        ({"train": []}, "train: should be a path"),
        ({"train": ""}, "train: should be a path"),
        ({"train": {"path": "x", "columns": ["0", "1"]}}, "train.columns: columns are numbered from 1"),
        ({"columns": ["1", "1"]}, "columns: should be two different"),
        ({"columns": "2"}, "columns: should be two different"),
        ({"encoding": "utf-9"}, "encoding: There is no encoding"),
        ({"source_lang": ""}, "source_lang: should be a language tag"),
    ],
)
def test_a_validation_error_is_one_short_line(keys, message):
    with pytest.raises(UserError) as error:
        parse_config(DataConfig, BASE_CONFIG | keys)
    assert str(error.value).startswith(message)
    assert "\n" not in str(error.value) and len(str(error.value)) < 130


def test_reading_files_requires_no_torch_import_and_no_utf8_locale():
    program = (
        "import sys, nmt.data as data; splits = data.load_splits(data.get_sample_data_config());"
        "assert any('M\\xe4dchen' in example.target for example in splits.train);"
        "print({'torch', 'datasets'} & set(sys.modules))"
    )
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], env=ascii_locale).strip() == b"set()"
