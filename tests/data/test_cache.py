import errno
import logging
import os
import shutil
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from nmt.data import TokenizedCorpus, train_tokenizer
from nmt.data.batch_sampler import TokenBatchSampler
from nmt.data.cache import get_cache_directory, open_cached_file
from nmt.data.readers.corpus_reader import CorpusReader
from nmt.errors import UserError
from nmt.tokenization import SentencePieceTokenizer, TokenizerConfig
from tests.data.helpers import set_block_size

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def prepare_corpus(write_file, load_data_splits):
    """Return a function that preprocesses a small corpus and returns every result that training reads."""
    write_file("a.tsv", "blank\t\n" + "".join(f"dog {i}\tHündin {i}\n" for i in range(40)))

    def prepare_corpus(tokenizer_config=None, **keys):
        splits = load_data_splits("a.tsv", **keys)
        tokenizer = train_tokenizer(splits.train, tokenizer_config or TokenizerConfig())
        corpus = TokenizedCorpus(splits.train, tokenizer)
        sides = corpus[corpus.read_block_entries(corpus.block_offsets[0])]
        texts = [[tokenizer.decode(ids) for ids in side] for side in sides]
        return texts, splits.valid, splits.train.get_fingerprint(), tokenizer.model

    return prepare_corpus


def read_cached(key, content):
    with open_cached_file(key, content) as file:
        return file.read()


def test_a_cache_hit_skips_preprocessing_and_logs_the_same_messages(prepare_corpus, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "nmt")
    expected = prepare_corpus()
    for owner, name in [
        (CorpusReader, "read_examples"),
        (SentencePieceTokenizer, "train"),
        (SentencePieceTokenizer, "encode"),
    ]:
        monkeypatch.setattr(owner, name, None)
    assert prepare_corpus() == expected
    expected_messages = ["Held out 2 pairs for validation and 2 pairs for testing, grouped by source and target."]
    assert caplog.messages == expected_messages * 2


def test_an_edit_with_equal_size_and_mtime_invalidates_the_cache(prepare_corpus, tmp_path):
    prepare_corpus()
    path = tmp_path / "a.tsv"
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"dog", b"cat"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert prepare_corpus()[0][0][0].startswith("cat")


@pytest.mark.parametrize(
    "changed_settings",
    [
        {"columns": [2, 1]},
        {"encoding": "windows-1252"},
        {"valid": "a.tsv"},
        {"held_out": {"test": False}},
        {"tokenizer_config": TokenizerConfig(algorithm="unigram")},
    ],
)
def test_changed_settings_give_the_same_result_as_an_empty_cache(prepare_corpus, cache_directory, changed_settings):
    before, after = prepare_corpus(), prepare_corpus(**changed_settings)
    shutil.rmtree(cache_directory)
    assert before != after == prepare_corpus(**changed_settings)


def test_an_edit_during_preprocessing_raises(prepare_corpus, write_file, load_data_splits):
    load_data_splits("a.tsv")
    train = load_data_splits("a.tsv").train
    write_file("a.tsv", "other\ttext\n")
    with pytest.raises(UserError, match="changed while"):
        train_tokenizer(train, TokenizerConfig())


@pytest.mark.parametrize(
    "corrupt_content", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_corrupt_entries_are_recomputed(prepare_corpus, cache_directory, corrupt_content):
    expected = prepare_corpus()
    entries = {path: path.read_bytes() for path in cache_directory.glob("*.nmt-cache")}
    assert len(entries) == 3
    for path, content in entries.items():
        path.write_bytes(corrupt_content(content))
    assert prepare_corpus() == expected
    assert {path: path.read_bytes() for path in entries} == entries


@requires_posix
def test_entries_are_private_and_remain_readable_after_deletion(cache_directory):
    read_cached("key", [b"text"])
    assert {path.stat().st_mode & 0o077 for path in [cache_directory, *cache_directory.iterdir()]} == {0}
    with open_cached_file("key", []) as file:
        shutil.rmtree(cache_directory)
        assert file.read() == b"text"


def test_an_unwritable_cache_gives_the_same_result_and_a_warning(prepare_corpus, monkeypatch, tmp_path, caplog):
    expected = prepare_corpus()
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "a.tsv" / "cache"))
    assert prepare_corpus() == expected
    assert "Set NMT_CACHE" in caplog.text


def test_a_full_disk_raises_and_leaves_no_entry():
    def generate_content():
        yield b"partial"
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(UserError, match=r"No space left.*NMT_CACHE"):
        read_cached("key", generate_content())
    assert read_cached("key", [b"complete"]) == b"complete"


def test_concurrent_requests_compute_the_entry_once():
    producer_indices = []

    def generate_content(index):
        producer_indices.append(index)
        time.sleep(0.1)
        yield bytes([index])

    with ThreadPoolExecutor(3) as pool:
        results = set(pool.map(lambda index: read_cached("key", generate_content(index)), range(3)))
    assert results == {bytes(producer_indices)}


def test_eviction_removes_least_recently_used_entries_and_no_other_files(cache_directory, write_file, monkeypatch):
    monkeypatch.setenv("NMT_CACHE_GB", "2.5e-6")
    write_file("cache/unrelated.nmt-cache.txt", "x" * 5000)
    for key in "abac":
        read_cached(key, [key.encode() * 1000])
        time.sleep(0.02)
    assert [len(read_cached(key, [])) for key in "acb"] == [1000, 1000, 0]
    assert (cache_directory / "unrelated.nmt-cache.txt").exists()
    monkeypatch.setenv("NMT_CACHE_GB", "lots")
    with pytest.raises(UserError, match="NMT_CACHE_GB should be a non-negative number"):
        read_cached("a", [])


def test_the_default_directory_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("NMT_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert get_cache_directory() == tmp_path / "nmt"


@requires_posix
def test_a_pipe_is_read_once_and_not_cached(load_data_splits, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for word in ("dog", "cat"):
        threading.Thread(target=(tmp_path / "pipe").write_text, args=[f"a\t{word}\nb\t{word}\n"], daemon=True).start()
        assert [example.target for example in load_data_splits("pipe").train] == [word]


def test_peak_memory_grows_by_less_than_20_bytes_per_pair(write_file, load_data_splits, monkeypatch):
    monkeypatch.setattr("nmt.text.lines.BLOCK_SIZE", 4096)
    set_block_size(monkeypatch, 200)
    monkeypatch.setattr("nmt.data.batch_sampler.BLOCKS_PER_SHARD", 5)
    monkeypatch.setattr("nmt.data.preprocessing.holdout.MAX_HELD_OUT", 50)
    tokenizer, peaks = SentencePieceTokenizer.train(["dog Hund 0123456789"], TokenizerConfig()), []
    for pair_count in (2000, 22_000):
        write_file("a.tsv", "".join(f"dog {i}\tHund {i}\n" for i in range(pair_count)))
        tracemalloc.start()
        next(
            TokenBatchSampler(
                TokenizedCorpus(load_data_splits("a.tsv").train, tokenizer), 500, 256, seed=1
            ).iterate_batches(0)
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 20 * 20_000
