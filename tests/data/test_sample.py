import subprocess
import sys
from pathlib import Path

from nmt.data import get_sample_data_config, load_splits
from nmt.io.files import get_bundled_path
from nmt.text import read_lines
from tests.data.helpers import list_pairs

SCRIPT = Path(__file__).parents[2] / "scripts" / "make_sample.py"


def test_the_script_reproduces_the_files(tmp_path):
    subprocess.run([sys.executable, SCRIPT, tmp_path], check=True)
    generated_files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(generated_files) == 9
    assert generated_files == {name: (get_bundled_path("data") / name).read_bytes() for name in generated_files}


def test_the_splits_have_disjoint_sources():
    splits = load_splits(get_sample_data_config())
    assert [len(splits.train), len(splits.valid), len(splits.test)] == [3000, 200, 200]
    assert len({example.source for example in [*splits.train, *splits.valid, *splits.test]}) == 3400


def test_alignments_are_one_to_one_and_mostly_non_monotonic():
    train = load_splits(get_sample_data_config()).train
    reordered_count, dog_translations = 0, set()
    for (source, target), line in zip(
        list_pairs(train), read_lines(get_bundled_path("data") / "train.links"), strict=True
    ):
        english, german = source.split(), target.split()
        links = dict(map(int, link.split("-")) for link in line.split())
        assert list(links) == sorted(links.values()) == list(range(len(english))) == list(range(len(german)))
        reordered_count += any(source_index != target_index for source_index, target_index in links.items())
        dog_translations |= {
            german[target_index].strip(".,")
            for source_index, target_index in links.items()
            if english[source_index].startswith("dog")
        }
    assert reordered_count > len(train) / 2
    assert dog_translations == {"Hund", "Hunde", "Hunden"}
