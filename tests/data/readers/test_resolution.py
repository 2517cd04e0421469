import csv

import pytest

from nmt.errors import UserError

PAIRS = [('"Hello', "Grüße"), ("null", "007"), ('NA"', "2020-01-02")]


def format_table(row_template):
    return "".join(row_template.format(en=en, de=de) + "\n" for en, de in PAIRS)


@pytest.mark.parametrize(
    "location",
    [
        "c[1]/train.v2",
        {"path": "c[1]/train.v2"},
        {"source": "c[1]/train.v2.en", "target": "c[1]/train.v2.de.gz"},
        "pairs.tsv.gz",
        "~/pairs.tsv.gz",
        {"path": "old.txt", "columns": [3, 1], "encoding": "windows-1252"},
    ],
)
def test_every_location_form_gives_the_same_pairs(write_file, read_corpus, location, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_file("c[1]/train.v2.en", format_table("{en}"))
    write_file("c[1]/train.v2.de.gz", format_table("{de}\r"), "utf-16")
    write_file("pairs.tsv.gz", format_table("{en}\t{de}\tcredit\n"))
    write_file("old.txt", format_table("{de}\t\t{en}"), "cp1252")
    assert read_corpus(location) == PAIRS
    assert read_corpus([location, "pairs.tsv.gz"]) == PAIRS * 2


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("id\tde\ten", None),
        ("\ufeffid\tGerman \tEnglish", None),
        ("id\tdeu_Latn\ten-US", None),
        ("id\tTarget\tSource", None),
        ("id\tde\ten", [3, 2]),
        ("id\tAntwort\tFrage", ["frage", "Antwort"]),
        ("id\tAntwort\tFrage", ["Frage", 2]),
    ],
)
def test_a_header_selects_the_columns_and_is_skipped(write_file, read_corpus, header, columns):
    write_file("a.tsv", f"{header}\n" + format_table("1\t{de}\t{en}"))
    assert read_corpus("a.tsv", columns=columns) == PAIRS


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_spreadsheet_quoting_is_removed(read_corpus, tmp_path, quoting):
    with (tmp_path / "a.tsv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, "excel-tab", quoting=quoting).writerows([("en", "de"), *PAIRS])
    assert read_corpus("a.tsv") == PAIRS


def test_quoted_speech_keeps_its_quotation_marks(write_file, read_corpus):
    write_file("a.tsv", '"Go."\t"Geh."\nYes\tJa\n')
    assert read_corpus("a.tsv") == [('"Go."', '"Geh."'), ("Yes", "Ja")]


def test_regional_variants_are_distinguished(write_file, read_corpus):
    write_file("a.tsv", "zh-TW\tzh-CN\n貓\t猫\n")
    assert read_corpus("a.tsv", source_lang="zh-CN", target_lang="zh-TW") == [("猫", "貓")]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("a,b\n", None, "line 1: there is no tab"),
        ("a\tb\n\nc\n", None, "line 3: there is no column 2"),
        ("a\tb\nc\td\te\n", None, "line 2: 3 columns"),
        ("My\tphrases\n\t\nen\tde\na\tb\n", None, "line 3: this is a header"),
        ("a\tb\n", [1, 3], "line 1: there is no column 3"),
        ("a\tb\n", ["a", "c"], "line 1: .*named 'c'"),
        ("en-US\ten-GB\tde\na\tb\tc\n", None, "line 1: .*`data.columns`"),
        ("id\ten\tfr\n1\ta\tb\n", None, "line 1: .*`data.columns`"),
        ("1\ta\tb\n2\tc\td\n", None, "line 1: .*`data.columns`"),
    ],
)
def test_a_malformed_table_error_names_the_line(write_file, load_data_splits, text, columns, message):
    write_file("a.tsv", text)
    with pytest.raises(UserError, match=f"data.train: a.tsv, {message}"):
        load_data_splits("a.tsv", columns=columns)


def test_a_carriage_return_does_not_split_a_line(write_file, read_corpus):
    write_file("a.en", "a\rb\nc\n")
    write_file("a.de", "A\nC\n")
    assert read_corpus("a") == [("a\rb", "A"), ("c", "C")]


def test_unequal_line_counts_raise_with_both_counts(write_file, read_corpus):
    write_file("a.en", "a\nb\nc\n")
    write_file("a.de", "A\nB\n")
    with pytest.raises(UserError, match=r"a\.en has 3 lines, but a\.de has 2"):
        read_corpus("a")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("corpus/trian", r"Tried corpus/trian, corpus/trian\.en, .*corpus/trian\.de, their compressed"),
        ("corpsu/train", "Tried corpsu/train, "),
        ("pairs.tsv", "Tried pairs.tsv, "),
        ("corpus/train", r"Found corpus/train\.en, but not .*corpus/train\.de"),
        ("corpus", "corpus/train expands to"),
        ({"dataset": "./missing"}, "Cannot find the dataset directory"),
        ("x" * 300 + ".tsv", "too long|Cannot find"),
    ],
)
def test_a_missing_path_raises_without_network_access(write_file, read_corpus, name, message):
    write_file("corpus/train.en", "a\n")
    with pytest.raises(UserError, match=message):
        read_corpus(name)


@pytest.mark.parametrize("key", ["train", "valid", "test", "replay"])
@pytest.mark.parametrize("build_location", [str, lambda name: {"path": name}, lambda name: ["a.tsv", name]])
@pytest.mark.parametrize(("name", "hint"), [("clients/merger-draft", "clients/merger-draft"), ("wmt14", "OWNER/NAME")])
def test_a_name_without_prefix_is_local_and_the_error_shows_the_hf_form(
    write_file, load_data_splits, key, build_location, name, hint
):
    write_file("a.tsv", "a\tb\n")
    with pytest.raises(UserError, match=rf"data\.{key}: Cannot find the corpus {name}\..* write hf:{hint}\.$"):
        load_data_splits(**{"train": "a.tsv", key: build_location(name)})


@pytest.mark.parametrize("name", ["hf:", "hf:a/b/c", "hf://datasets/a/b", "hf:../a"])
def test_a_malformed_remote_name_is_a_local_error(read_corpus, name):
    with pytest.raises(UserError, match="expected form is hf:OWNER/NAME"):
        read_corpus(name)


def test_a_workbook_is_rejected(write_file, read_corpus):
    write_file("a.xlsx", "a\tb\n")
    with pytest.raises(UserError, match="Save the sheet as CSV"):
        read_corpus("a.xlsx")


def test_tatoeba_is_read_with_chinese_as_source(corpora_directory, read_corpus):
    pairs = read_corpus(
        corpora_directory / "tatoeba-zh-en/test.tsv", source_lang="zh", target_lang="en", columns=[2, 1]
    )
    assert len(pairs) == 1000
    assert not any(source.isascii() or "CC-BY" in target for source, target in pairs)


def test_a_misspelled_file_name_gets_a_suggestion(write_file, load_data_splits):
    write_file("corpora/memory2019.tmx", "")
    with pytest.raises(UserError, match=r"Did you mean corpora.memory2019\.tmx"):
        load_data_splits("corpora/memory2019.tmz")
    with pytest.raises(UserError, match=r"compressed forms\. For a dataset"):
        load_data_splits("corpora/memory2019")
