import logging
import random
from collections import Counter

import numpy as np
import pytest

from nmt.data import InMemoryCorpus
from nmt.data.preprocessing.example_features import find_first_occurrences
from nmt.data.preprocessing.holdout import merge_groups, select_groups
from nmt.errors import UserError
from tests.data.helpers import list_pairs

VERSION_0_2_SETTINGS = {"cleaning": None, "held_out": {"test": False, "by": "source"}}


def format_tsv(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def list_split_pairs(splits):
    return [list_pairs(corpus) for corpus in (splits.train, splits.valid, splits.test)]


def are_disjoint(split_pairs, key):
    keys = [set(map(key, pairs)) for pairs in split_pairs]
    return all(keys) and sum(map(len, keys)) == len(set().union(*keys))


def test_blank_pairs_are_dropped_only_from_the_training_set(write_file, load_data_splits):
    write_file("a.en", "a\n\nc\n d \n")
    write_file("a.de", "A\nB\n\u200b\nD\n")
    splits = load_data_splits("a", valid="a", test="a")
    assert list_pairs(splits.train) == [("a", "A"), (" d ", "D")]
    assert splits.valid == splits.test
    assert (splits.valid.sources, splits.valid.targets) == (["a", "", "c", " d "], ["A", "B", "\u200b", "D"])


def test_held_out_sets_have_disjoint_sources(write_file, load_data_splits):
    templates = enumerate(("a dog {}", "A DOG {}", " adog  {}"))
    pairs = [(template.format(i), f"{i} {variant}") for variant, template in templates for i in range(200)]
    write_file("a.tsv", format_tsv(pairs))
    splits = load_data_splits("a.tsv")
    split_pairs = list_split_pairs(splits)
    assert list(map(len, split_pairs)) == [len(splits.train), 30, 30]
    assert are_disjoint(split_pairs, lambda pair: pair[1].split()[0])
    assert sorted(pair for pairs in split_pairs for pair in pairs) == sorted(pairs)
    assert splits.train.get_fingerprint() == InMemoryCorpus.from_pairs(split_pairs[0]).get_fingerprint()


def test_pairs_connected_by_targets_are_in_the_same_split(write_file, load_data_splits):
    chain = [(0, 0), (0, 1), (1, 1), (1, 2), (2, 2)]
    write_file(
        "a.tsv",
        format_tsv((f"{i} s{source_id}", f"{i} t{target_id}") for source_id, target_id in chain for i in range(200)),
    )
    split_pairs = list_split_pairs(load_data_splits("a.tsv"))
    assert list(map(len, split_pairs)) == [900, 50, 50]
    assert are_disjoint(split_pairs, lambda pair: pair[0].split()[0])


def test_class_labels_occur_in_every_split(write_file, load_data_splits):
    write_file("a.tsv", format_tsv((f"review {i}", ["good", "bad"][i % 2]) for i in range(400)))
    assert [{target for _, target in pairs} for pairs in list_split_pairs(load_data_splits("a.tsv"))] == [
        {"good", "bad"}
    ] * 3


@pytest.mark.parametrize(
    "location",
    ["a", {"source": "a.en", "target": "a.de", "documents": "a.doc.gz"}, "a.tsv", {"path": "b.tsv", "documents": "3"}],
)
def test_documents_are_not_split_and_common_sentences_do_not_leak(write_file, load_data_splits, location):
    rows = [
        (f"{document_id} line {i}" if i else f"Notes {document_id % 40}", f"{document_id} Zeile {i}", document_id)
        for document_id in range(80)
        for i in range(10)
    ]
    for name, column in [("a.en", 0), ("a.de", 1), ("a.doc.gz", 2)]:
        write_file(name, format_tsv([row[column]] for row in rows))
    write_file("a.tsv", format_tsv([("en", "de", "Doc_ID"), *rows]))
    write_file("b.tsv", format_tsv(rows))
    split_pairs = list_split_pairs(load_data_splits(location))
    assert are_disjoint(split_pairs, lambda pair: pair[1].split()[0]) and are_disjoint(
        split_pairs, lambda pair: pair[0]
    )
    assert len(split_pairs[0]) >= 712 and len(split_pairs[2]) == 40


def test_a_word_document_is_not_read_as_document_ids(write_file, load_data_splits):
    write_file("a.en", "a\nb\n")
    write_file("a.de", "A\nB\n")
    write_file("a.doc", "\xd0\xcf\x11\xe0\0", "latin-1")
    assert len(load_data_splits("a").train) == 1


def test_two_documents_fall_back_to_sentence_grouping(write_file, load_data_splits):
    write_file("a.tsv", format_tsv([("en", "de", "doc"), *((f"a {i}", f"b {i}", i // 100) for i in range(200))]))
    assert list(map(len, list_split_pairs(load_data_splits("a.tsv")))) == [180, 10, 10]


def test_a_configured_evaluation_set_is_not_held_out(write_file, load_data_splits):
    write_file("a.tsv", format_tsv((f"a {i}", f"b {i}") for i in range(100)))
    write_file("b.tsv", "c\td\n")
    assert [list(load_data_splits("a.tsv", **{key: "b.tsv"}).held_out) for key in ("valid", "test")] == [[], ["valid"]]


def test_replay_data_is_never_held_out_and_does_not_leak(write_file, load_data_splits):
    write_file("new.tsv", format_tsv((f"a {i}", f"b {i}") for i in range(100)))
    write_file("old.tsv", format_tsv((f"a {i}", f"old {i}") for i in range(1000)))
    splits = load_data_splits("new.tsv", replay="old.tsv", replay_share=0.2)
    split_pairs = list_split_pairs(splits)
    assert are_disjoint(split_pairs, lambda pair: pair[0])
    assert not any("old" in target for _, target in split_pairs[1] + split_pairs[2])
    assert splits.train.subcorpora == [(90, 1, "en", "de"), (990, pytest.approx(90 / 4 / 990), "en", "de")]


def test_overlap_is_logged_on_a_cache_hit(write_file, load_data_splits, caplog):
    write_file("a.tsv", "a\tA\nb\tB\nc\tC\n")
    write_file("valid.tsv", "A \tA\nb\tother\nx\tX\n")
    write_file("test.tsv", "x\tX\ny\tY\n")
    for _ in range(2):
        load_data_splits("a.tsv", valid="valid.tsv", test="test.tsv")
    assert [message.partition(" of them")[0] for message in caplog.messages] == 2 * [
        "Overlap: 2 of the 3 sources of data.valid are in the training set too, 1",
        "Overlap: 1 of the 2 sources of data.test are in the validation set too, 1",
    ]


@pytest.mark.parametrize(
    ("row_count", "expected_sizes"), [(2, [1]), (5, [1, 1]), (200, [10, 10]), (30_000, [1000, 1000])]
)
def test_held_out_size_depends_on_the_row_count(row_count, expected_sizes):
    assert list(map(len, select_groups(np.arange(row_count), split_count=2))) == expected_sizes


def test_a_group_above_the_held_out_size_remains_in_training():
    assert all(select_groups(np.array([0] * 20 + [20] * 3), 2, seed) == [[20]] for seed in range(5))


@pytest.mark.parametrize("seed", range(10))
def test_merged_groups_are_the_connected_components(seed):
    sources, targets = np.random.default_rng(seed).integers(0, 150, (2, 200))
    is_connected = (sources[:, None] == sources) | (targets[:, None] == targets)
    for _ in range(8):
        is_connected = is_connected.astype(np.float32) @ is_connected > 0
    assert (
        merge_groups(find_first_occurrences(sources), find_first_occurrences(targets)).tolist()
        == is_connected.argmax(axis=1).tolist()
    )


@pytest.mark.parametrize("seed", range(20))
def test_held_out_rows_match_older_checkpoints(write_file, load_data_splits, seed):
    rng = random.Random(seed)
    sources = list(map(str, rng.choices(range(rng.choice([3, 50, 5000])), k=rng.randint(20, 3000))))
    source_counts, capacity, held_out_sources = Counter(sources), round(len(sources) * 0.05), set()
    sentences = list(source_counts)
    random.Random(1).shuffle(sentences)
    for sentence in sentences:
        if source_counts[sentence] <= capacity:
            held_out_sources.add(sentence)
            capacity -= source_counts[sentence]
    held_out_sources = held_out_sources or {min(sentences, key=source_counts.get)}
    pairs = [(source, "x" * rng.choice([1, 2, 300])) for source in sources]
    write_file("a.tsv", format_tsv(pairs))
    splits = load_data_splits("a.tsv", **VERSION_0_2_SETTINGS)
    assert list_pairs(splits.valid) == [pair for pair in pairs if pair[0] in held_out_sources][:1000]
    assert (list_pairs(splits.train), splits.test) == (
        [pair for pair in pairs if pair[0] not in held_out_sources],
        None,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no sentence pairs"),
        ("a\t\n\tb\n", "all 2 pairs have a blank side"),
        ("a\tb\nA\tc\n", "only one"),
    ],
)
def test_an_unusable_corpus_raises_with_the_reason(write_file, load_data_splits, text, message):
    write_file("a.tsv", text)
    with pytest.raises(UserError, match=message):
        load_data_splits("a.tsv")


def test_the_fingerprint_depends_only_on_the_content():
    variants = [[("ab", "c")], [("a", "bc")], [("c", "ab")], [("a", "b"), ("c", "")], [("c", ""), ("a", "b")]]
    assert len({InMemoryCorpus.from_pairs(pairs).get_fingerprint() for pairs in variants * 2}) == len(variants)


def test_tatoeba_splits_have_disjoint_sentences(corpora_directory, load_data_splits, caplog):
    caplog.set_level(logging.INFO, "nmt")
    split_pairs = list_split_pairs(load_data_splits(corpora_directory / "tatoeba-de-en/all.tsv.gz"))
    assert are_disjoint(split_pairs, lambda pair: pair[0].casefold()) and are_disjoint(
        split_pairs, lambda pair: pair[1].casefold()
    )
    assert "Held out 1,000 pairs for validation and 1,000 pairs for testing" in caplog.text
    lengths = [np.mean([len(source) for source, _ in pairs]) for pairs in split_pairs]
    assert max(lengths) < 1.1 * min(lengths)  # although the file is sorted by length


def test_the_overlap_of_the_scored_set_is_counted(write_file, load_data_splits):
    write_file("train.tsv", format_tsv([("a dog", "ein Hund"), ("a cat", "eine Katze"), ("a bird", "ein Vogel")]))
    write_file("valid.tsv", format_tsv([("a bird", "ein Vogel"), ("a fish", "ein Fisch")]))
    write_file("test.tsv", format_tsv([("A  dog", "Ein Hund"), ("a cat", "ein Kater"), ("a fish", "ein Fisch")]))
    for _ in ("computed", "cached"):
        overlap = load_data_splits("train.tsv", valid="valid.tsv", test="test.tsv").scored_overlap
        assert (overlap.source_count, overlap.pair_count) == (2, 1)
    assert load_data_splits("train.tsv", valid="valid.tsv").scored_overlap == (1, 1)
    assert load_data_splits("train.tsv").scored_overlap == (0, 0)


def test_inline_codes_do_not_hide_an_overlap(write_file, load_data_splits):
    variants = '<tuv xml:lang="en"><seg>a <hi>dog</hi></seg></tuv><tuv xml:lang="de"><seg>ein <hi>Hund</hi></seg></tuv>'
    write_file("a.tmx", f"<tmx><body><tu>{variants}</tu></body></tmx>")
    assert load_data_splits("a.tmx", valid="a.tmx").scored_overlap == (1, 1)
