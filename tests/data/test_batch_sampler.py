from collections import Counter
from itertools import islice

import numpy as np
import pytest

from nmt.data import InMemoryCorpus, TokenizedCorpus
from nmt.data.batch_sampler import TokenBatchSampler
from nmt.tokenization import SentencePieceTokenizer, TokenizerConfig
from tests.data.helpers import set_block_size


class DecimalTokenizer:
    """Parses a text as decimal token ids. The vocabulary size exceeds 16 bits."""

    model, language_tags = b"numbers", ()

    def __len__(self):
        return 70_000

    def get_source_prefix(self, source_lang, target_lang):
        return []

    get_target_prefix = get_source_prefix

    def encode(self, texts, side="source", prefix=None):
        return [list(map(int, text.split())) for text in texts]


@pytest.fixture(autouse=True, params=[(4000, 128), (7, 5)], ids=["one shard", "many shards"])
def configure_shards(request, monkeypatch, tmp_path):
    monkeypatch.setenv("NMT_CACHE", str(tmp_path))
    set_block_size(monkeypatch, request.param[0])
    monkeypatch.setattr("nmt.data.batch_sampler.BLOCKS_PER_SHARD", request.param[1])


def build_sampler(seed, batch_tokens, max_length=256):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 40, size=rng.integers(1, 300))
    targets = [[index] * length for index, length in enumerate(lengths)]
    texts = [" ".join(map(str, target)) for target in targets]
    corpus = TokenizedCorpus(InMemoryCorpus.from_pairs((f"{text} 69999", text) for text in texts), DecimalTokenizer())
    assert (corpus.pair_count, corpus.target_token_count) == (len(lengths), lengths.sum())
    return TokenBatchSampler(corpus, batch_tokens, max_length, seed), targets


def read_batches(sampler, start_index, batch_count):
    return [sampler.corpus[entries] for entries in islice(sampler.iterate_batches(start_index), batch_count)]


@pytest.mark.parametrize("batch_tokens", [1, 45, 300, 10**6])
@pytest.mark.parametrize("seed", range(5))
def test_an_epoch_contains_each_pair_once_in_batches_of_similar_token_count(seed, batch_tokens):
    sampler, targets = build_sampler(seed, batch_tokens)
    epoch = read_batches(sampler, 0, sampler.batches_per_epoch)
    assert sorted(target.tolist() for _, batch in epoch for target in batch) == targets
    for sources, batch in epoch:
        assert [source.tolist() for source in sources] == [[*target, 69999] for target in batch]
        assert 0 < sum(len(target) + 1 for target in batch) <= max(batch_tokens, 80) + 40 + batch_tokens // 4


@pytest.mark.parametrize("max_length", [2, 20])
def test_pairs_above_max_length_are_excluded(max_length):
    sampler, targets = build_sampler(0, 100, max_length)
    sampled_targets = sorted(
        target.tolist() for _, batch in read_batches(sampler, 0, sampler.batches_per_epoch) for target in batch
    )
    assert sampled_targets == [target for target in targets if len(target) < max_length]


def test_start_index_skips_to_the_same_batches():
    sampler, _ = build_sampler(1, 200)
    expected = [
        [target[0] for target in targets] for _, targets in read_batches(sampler, 0, 3 * sampler.batches_per_epoch)
    ]
    for start_index in range(2 * sampler.batches_per_epoch):
        assert [[target[0] for target in targets] for _, targets in read_batches(sampler, start_index, 9)] == expected[
            start_index:
        ][:9]
    assert expected[: sampler.batches_per_epoch] != expected[sampler.batches_per_epoch : 2 * sampler.batches_per_epoch]


@pytest.mark.parametrize("blocks_per_shard", [2, 128])
def test_weights_set_the_occurrences_per_epoch(write_file, load_data_splits, monkeypatch, blocks_per_shard):
    set_block_size(monkeypatch, 40)
    monkeypatch.setattr("nmt.data.batch_sampler.BLOCKS_PER_SHARD", blocks_per_shard)
    for name, pair_count in {"a": 60, "b": 20, "c": 400}.items():
        write_file(f"{name}.tsv", "".join(f"{name} {i}\t{name} {i}\n" for i in range(pair_count)))
    train = load_data_splits(
        ["a.tsv", {"path": "b.tsv", "weight": 3}, {"path": "c.tsv", "weight": 0.25}], valid="a.tsv"
    ).train
    tokenizer = SentencePieceTokenizer.train(["a b c"], TokenizerConfig())
    corpus = TokenizedCorpus(train, tokenizer)
    sampler = TokenBatchSampler(corpus, 30, 256, seed=1)
    stream, epoch_counts = sampler.iterate_batches(0), []
    for _ in range(2):
        epoch = list(islice(stream, sampler.batches_per_epoch))
        source_counts = Counter(tokenizer.decode(ids) for entries in epoch for ids in corpus[entries][0])
        assert Counter((text[0], occurrence_count) for text, occurrence_count in source_counts.items()) == {
            ("a", 1): 60,
            ("b", 3): 20,
            ("c", 1): 100,
        }
        epoch_counts.append(source_counts)
    assert epoch_counts[0] != epoch_counts[1]
    assert next(sampler.iterate_batches(sampler.batches_per_epoch + 3)).tolist() == epoch[3].tolist()
