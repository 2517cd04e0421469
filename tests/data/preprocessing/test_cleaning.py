import random
from itertools import islice

import pytest

from nmt.config import parse_config
from nmt.data import TokenizedCorpus, train_tokenizer
from nmt.data.batch_sampler import TokenBatchSampler
from nmt.data.config import DataConfig
from nmt.data.preprocessing.filter_report import FilterReport
from nmt.errors import UserError
from nmt.tokenization import TokenizerConfig
from tests.data.helpers import list_pairs

VALID_PAIRS = [(f"a dog runs {i}", f"ein Hund rennt {i}") for i in range(50)]
MISMATCHED_PAIR = ("Yes", "Das ist ein ganz anderer und sehr viel längerer Satz, der nicht dazu passt")


@pytest.fixture
def run_filters(write_file, load_data_splits):
    def run_filters(pairs, **keys):
        write_file("a.tsv", "".join(f"{source}\t{target}\n" for source, target in pairs))
        write_file("valid.tsv", "v\tw\n")
        keys = {"source_lang": "en", "target_lang": "de", "train": "a.tsv", "valid": "valid.tsv"} | keys
        config, train = parse_config(DataConfig, keys), load_data_splits(**keys).train
        tokenizer = train_tokenizer(train, TokenizerConfig())
        sampler = TokenBatchSampler(TokenizedCorpus(train, tokenizer), 100, config.max_length, seed=1)
        return list_pairs(train), FilterReport(config, train.statistics, sampler, tokenizer)

    return run_filters


def test_each_filter_reason_is_counted_with_examples(run_filters):
    long_pair, near_duplicate = ("1" * 300, "2" * 300), (" a  dog runs 3", "ein Hund rennt 3 ")
    training_pairs, report = run_filters(
        [("", "leer"), *VALID_PAIRS, VALID_PAIRS[0], near_duplicate, MISMATCHED_PAIR, long_pair]
    )
    assert training_pairs == [*VALID_PAIRS, long_pair]
    report.check_dropped_fraction()
    assert report.format_summary() == (
        "Dropped 5 of 55 pairs: 1 with a blank side, 2 that repeat an earlier one, 1 with mismatched lengths "
        "(data.cleaning.length_ratio), 1 longer than data.max_length (256 tokens)."
    )
    assert all(
        text in report.format_examples() for text in ['"" -> "leer"', '" a  dog runs 3"', '"Yes" -> "Das', '"111']
    )


@pytest.mark.parametrize("cleaning", [None, {"drop_duplicates": "false", "length_ratio": "none"}])
def test_cleaning_can_be_disabled(run_filters, cleaning):
    pairs = [*VALID_PAIRS, VALID_PAIRS[0], MISMATCHED_PAIR]
    assert run_filters(pairs, cleaning=cleaning)[0] == pairs


@pytest.mark.parametrize(
    ("invalid_pair", "setting"),
    [(MISMATCHED_PAIR, "data.cleaning.length_ratio"), (("1" * 300, "2" * 300), "data.max_length")],
)
def test_dropping_over_ten_percent_raises_and_names_the_setting(run_filters, invalid_pair, setting):
    pairs = VALID_PAIRS + [(f"{invalid_pair[0]} {i}", invalid_pair[1]) for i in range(6)]
    run_filters(pairs[:-1])[1].check_dropped_fraction()
    run_filters(pairs, cleaning={"most_dropped": 0.2})[1].check_dropped_fraction()
    with pytest.raises(UserError, match=f"11% of 56 training pairs:\n  6 .*{setting}"):
        run_filters(pairs)[1].check_dropped_fraction()


@pytest.mark.parametrize(
    "build_pair",
    [
        lambda word_count, i: ("word " * word_count + str(i), "猫" * word_count + str(i)),
        lambda word_count, i: ("word " * 20 * word_count + str(i), f"summary {i} " + "word " * (i % 9)),
        lambda word_count, i: ("word " * (2 if i % 4 else 200) + str(i), ["positive", "no"][i % 2]),
    ],
    ids=["Chinese", "summaries", "labels"],
)
def test_length_ratios_are_computed_per_corpus(write_file, load_data_splits, build_pair):
    rng = random.Random(0)
    pairs = [build_pair(rng.randint(1, 30), i) for i in range(200)]
    write_file("a.tsv", "".join(f"{source}\t{target}\n" for source, target in pairs))
    write_file("b.tsv", "".join(f"a dog runs {i}\tein Hund rennt {i}\n" for i in range(1000)))
    assert list_pairs(load_data_splits(["a.tsv", "b.tsv"], valid="b.tsv").train)[:200] == pairs


def test_real_chinese_pairs_pass_the_length_filter(corpora_directory, load_data_splits):
    directory = corpora_directory / "tatoeba-zh-en"
    train = load_data_splits(directory / "train.tsv.gz", valid=directory / "valid.tsv", target_lang="zh").train
    assert len(train) > 22_000 and train.statistics.status_counts["MISMATCHED"] < 10


def test_the_reported_pair_counts_sum_to_the_pairs_read(write_file, load_data_splits):
    long_pairs = [(f"{'1' * 300} {i}", f"{'2' * 300} {i}") for i in range(9)]
    corpora = {
        "a.tsv": [*VALID_PAIRS, *long_pairs[:4], VALID_PAIRS[0]],
        "b.tsv": [*long_pairs[4:], *((target, source) for source, target in VALID_PAIRS)],
    }
    for name, pairs in corpora.items():
        write_file(name, "".join(f"{source}\t{target}\n" for source, target in pairs))
    keys = {"source_lang": "en", "target_lang": "de", "train": list(corpora), "columns": [1, 2]}
    config, splits = parse_config(DataConfig, keys), load_data_splits(**keys)
    tokenizer = train_tokenizer(splits.train, TokenizerConfig())
    sampler = TokenBatchSampler(TokenizedCorpus(splits.train, tokenizer), 100, config.max_length, seed=1)
    report = FilterReport(config, splits.train.statistics, sampler, tokenizer)
    assert report.trained_pair_count == sum(map(len, islice(sampler.iterate_batches(0), sampler.batches_per_epoch)))
    dropped_count = sum(reason.pair_count for reason in report.reasons)
    assert report.trained_pair_count + dropped_count + len(splits.valid) + len(splits.test) == 110
    for line, (name, pairs) in zip(report.format_corpus_mix(splits.train.sources), corpora.items(), strict=True):
        assert line.startswith(
            f"{name}: {len(set(pairs) & set(list_pairs(splits.train)) - set(long_pairs))} pairs at weight 1, "
        )


def test_the_excess_of_an_oversized_held_out_group_is_counted(run_filters):
    pairs = [(f"dog {group}", f"Hund {group} {i}") for group in "ab" for i in range(1100)]
    _, report = run_filters(pairs, valid=None)
    assert report.trained_pair_count == 1100
    assert report.format_summary().startswith("Dropped 100 of 2,200 pairs: 100 in a held-out group that exceeds")
