import bz2
import csv
import gzip
import io
import json
import logging
import lzma
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest

from nmt.errors import UserError
from nmt.io.files import get_bundled_path
from tests.data.helpers import list_pairs

PAIRS = [('"Hello, you', "Grüße; <b> & 猫"), ("null", "007"), ('NA"', "2020-01-02"), ("two\nlines", "zwei\r\n  Zeilen")]
EXPECTED_PAIRS = [*PAIRS[:-1], ("two lines", "zwei Zeilen")]


def encode_table(pairs, dialect):
    text = io.StringIO()
    csv.writer(text, dialect).writerows([("de-DE", "en-US"), *(pair[::-1] for pair in pairs)])
    return text.getvalue().encode("utf-8-sig")


def encode_parquet(pairs):
    stream = io.BytesIO()
    rows = [{"id": 1, "translation": {"de": de, "en": en, "fr": None}} for en, de in pairs]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), stream, row_group_size=1000)
    return stream.getvalue()


def build_tmx(*unit_texts, prologue=""):
    variants = (
        "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in texts.items()) for texts in unit_texts
    )
    return f"{prologue}<tmx><header/><body>\n" + "".join(f"<tu>{unit}</tu>\n" for unit in variants) + "</body></tmx>"


def build_xliff_1(body, languages='source-language="en-US" target-language="de"'):
    return f'<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file {languages}><body>{body}</body></file></xliff>'


def build_xliff_2(body):
    return f'<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><file>{body}</file></xliff>'


def format_units(pairs, template):
    return "".join(template.format(f"<source>{escape(en)}</source><target>{escape(de)}</target>") for en, de in pairs)


ENCODERS = {
    "csv": lambda pairs: encode_table(pairs, "excel"),
    "tsv": lambda pairs: encode_table(pairs, "excel-tab"),
    "jsonl": lambda pairs: "".join(json.dumps({"DE": de, "en": en}) + "\n" for en, de in pairs).encode(),
    "parquet": encode_parquet,
    "tmx": lambda pairs: build_tmx(*({"DE-de": escape(de), "en-US": escape(en)} for en, de in pairs)).encode("utf-16"),
    "xlf": lambda pairs: build_xliff_1(format_units(pairs, "<trans-unit>{}</trans-unit>")).encode(),
    "XLIFF": lambda pairs: build_xliff_2(format_units(pairs, "<unit><segment>{}</segment></unit>")).encode(),
}


def write_compressed(name, content, compression=""):
    compressors = {
        "": bytes,
        ".gz": gzip.compress,
        ".bz2": bz2.compress,
        ".xz": lzma.compress,
        ".zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
    }
    if compression == ".zip":
        with zipfile.ZipFile("archive.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, content)
        return "archive.zip"
    Path(name + compression).write_bytes(compressors[compression](content))
    return name + compression


@pytest.mark.parametrize("compression", ["", ".gz", ".bz2", ".xz", ".zst", ".zip"])
@pytest.mark.parametrize("extension", ENCODERS)
def test_every_format_gives_the_same_pairs_and_detects_truncation(read_corpus, extension, compression):
    name = write_compressed(f"a.{extension}", ENCODERS[extension](PAIRS), compression)
    assert read_corpus(name) == EXPECTED_PAIRS
    if compression or extension not in ("csv", "tsv"):  # an uncompressed table has no end marker
        Path(name).write_bytes(Path(name).read_bytes()[:-10])
        with pytest.raises(UserError, match=name):
            read_corpus(name)


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet", "tmx", "xlf"])
def test_reversed_languages_swap_the_sides(read_corpus, extension):
    name = write_compressed(f"a.{extension}", ENCODERS[extension](PAIRS))
    assert read_corpus(name, source_lang="de", target_lang="en") == [pair[::-1] for pair in EXPECTED_PAIRS]


@pytest.mark.parametrize("extension", ["tmx", "csv", "parquet"])
def test_converted_multi30k_gives_the_same_pairs(corpora_directory, load_data_splits, extension):
    def read_pairs(location):
        return list_pairs(load_data_splits(location, valid=corpora_directory / "multi30k/val", cleaning=None).train)

    expected = read_pairs(corpora_directory / "multi30k/train")
    assert len(expected) == 29_000
    assert read_pairs(write_compressed(f"a.{extension}", ENCODERS[extension](expected))) == expected


@pytest.mark.parametrize("extension", ENCODERS)
def test_binary_data_and_an_oversized_line_are_rejected(read_corpus, extension):
    prefix = (
        ENCODERS[extension]([("a", "MARK")]).decode("utf-16" if extension == "tmx" else "latin-1").partition("MARK")[0]
    )
    for content in (bytes(range(256)) * 100, prefix.encode("latin-1") + b"a" * 11_000_000):
        with pytest.raises(UserError, match=f"a.{extension}") as error:
            read_corpus(write_compressed(f"a.{extension}", content))
        assert len(str(error.value)) < 400


@pytest.mark.parametrize(("columns", "pair"), [(["q", "A.text"], ("why", "1.50")), ([3, 1], ("1.50", "7"))])
def test_fields_are_selected_by_name_or_index(write_file, read_corpus, columns, pair):
    write_file("a.jsonl", '{"id": 7, "q": "why", "a": {"text": 1.50}}\n\n')
    assert read_corpus("a.jsonl", columns=columns) == [pair]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"en": "a", "de": "b"}\n{"en": "a",\n', "line 2: each line must be one JSON object"),
        ('[{"en": "a", "de": "b"}]', "line 1: .*JSON array"),
        ("[" * 100_000, "line 1: "),
        ('{"en": "a", "de": ["b"]}', "line 1: expected text"),
        ('{"en": "a", "de": "\\ud83d"}', "line 1: .*unpaired surrogate"),
        ('{"en": "a", "fr": "b"}', r"cannot find columns for en and de in \['en', 'fr'\]"),
    ],
)
def test_malformed_json_lines_raise(write_file, read_corpus, text, message):
    write_file("a.jsonl", text)
    with pytest.raises(UserError, match=message):
        read_corpus("a.jsonl")


def test_ambiguous_language_variants_require_columns(write_file, read_corpus):
    write_file(
        "a.tmx",
        build_tmx({"en-US": "cat", "zh-CN": "猫"}, {"en-US": "dog", "zh-CN": "狗"}, {"en-US": "cat", "zh-TW": "貓"}),
    )
    with pytest.raises(UserError, match="'zh' matches zh-cn and zh-tw"):
        read_corpus("a.tmx", target_lang="zh")
    assert (
        read_corpus("a.tmx", target_lang="zh_TW")
        == read_corpus("a.tmx", target_lang="zh", columns="en-US,zh-TW")
        == [("cat", "貓")]
    )


def test_column_indices_do_not_apply_to_tmx(write_file, read_corpus):
    write_file("a.tsv", "Hund\tdog\n")
    write_file("a.tmx", build_tmx({"en": "cat", "de": "Katze"}))
    assert read_corpus(["a.tsv", "a.tmx"], columns=[2, 1]) == [("dog", "Hund"), ("cat", "Katze")]


def test_a_base_language_tag_with_a_variant_is_ambiguous(write_file, read_corpus):
    write_file("a.tmx", build_tmx({"en": "cat", "de": "Katze"}, {"en-US": "dog", "de": "Hund"}))
    with pytest.raises(UserError, match="'en' matches en and en-us"):
        read_corpus("a.tmx")
    locations = [{"path": "a.tmx", "columns": [tag, "de"]} for tag in ("en", "en-US")]
    assert read_corpus(locations) == [("cat", "Katze"), ("dog", "Hund")]


def test_a_target_element_may_declare_its_language(write_file, read_corpus):
    targets = ["", '<target xml:lang="de-DE">b</target>']
    body = "".join(f"<trans-unit><source>a</source>{target}</trans-unit>" for target in targets)
    write_file("a.xlf", build_xliff_1(body, 'source-language="en"'))
    assert read_corpus("a.xlf") == [("a", "b")]


def test_a_unit_with_too_many_tags_is_rejected(write_file, read_corpus, monkeypatch):
    monkeypatch.setattr("nmt.formats.xml.MAX_TAGS", 10_000)
    write_file("a.tmx", build_tmx(*[{"en": "a", "de": "b"}] * 5000))
    assert len(read_corpus("a.tmx")) == 5000
    write_file("a.tmx", build_tmx({"en": "a<ph/>" * 20_000, "de": "b"}))
    with pytest.raises(UserError, match="over 10,000 tags"):
        read_corpus("a.tmx")


def test_untranslated_units_are_skipped_and_counted(write_file, load_data_splits, caplog):
    caplog.set_level(logging.INFO, "nmt")
    targets = [
        "",
        "<target/>",
        '<target state="needs-translation">a</target>',
        "<alt-trans><target>b</target></alt-trans>",
    ]
    body = "".join(f"<trans-unit><source>a</source>{target}</trans-unit>" for target in targets)
    translated, locked = (
        format_units([pair], "<trans-unit>{}</trans-unit>") for pair in [("yes", "ja"), ("ACME", "ACME")]
    )
    write_file("a.xlf", build_xliff_1(f'{body}<group translate="no">{locked}</group>{translated}'))
    splits = load_data_splits("a.xlf", valid="a.xlf")
    assert list_pairs(splits.train) == list_pairs(splits.valid) == [("yes", "ja")]
    assert caplog.text.count("Skipped 5 untranslated or unconfirmed units") == 2


def test_a_segmented_unit_yields_its_segments(write_file, read_corpus):
    source, target = (
        "".join(f'<mrk mtype="seg" mid="{word[0]}">{word[1:]}</mrk> ' for word in text.split())
        for text in ("1A 2B", "2b 1a")
    )
    unit = f"<trans-unit><source>A B</source><seg-source>{source}</seg-source><target>{target}</target></trans-unit>"
    write_file("a.sdlxliff", build_xliff_1(unit, 'source-language="en"'))
    assert read_corpus("a.sdlxliff") == [("A", "a"), ("B", "b")]


def test_xliff_in_other_languages_is_rejected(write_file, read_corpus):
    write_file(
        "a.xlf",
        build_xliff_1(format_units(PAIRS, "<trans-unit>{}</trans-unit>"), 'source-language="en" target-language="fr"'),
    )
    with pytest.raises(UserError, match=r"cannot find columns for en and de in \['en', 'fr'\]"):
        read_corpus("a.xlf")


def test_inline_codes_are_stripped_only_from_training_pairs(write_file, load_data_splits):
    write_file(
        "a.tmx", build_tmx({"en": '<hi x="5">Big</hi> dog<ph x="6">&lt;br></ph>runs', "de": '<hi x="5">Groß</hi>'})
    )
    splits = load_data_splits("a.tmx", valid="a.tmx")
    assert list_pairs(splits.valid) == [("<g1>Big</g1> dog<x2/>runs", "<g1>Groß</g1>")]
    assert list_pairs(splits.train) == [("Big dog runs", "Groß")]


@pytest.mark.parametrize(
    "declaration",
    [
        '[<!ENTITY e SYSTEM "{directory}/other.txt">]',
        'SYSTEM "{directory}/other.dtd"',
        '[<!ENTITY % p SYSTEM "{directory}/other.dtd"> %p;]',
        '[<!ENTITY e0 "aaaaaaaaaa">'
        + "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
        + '<!ENTITY e "&e9;">]',
    ],
    ids=["entity", "DTD", "parameter entity", "bomb"],
)
def test_external_and_exponential_entities_are_rejected(write_file, read_corpus, tmp_path, declaration):
    write_file("other.txt", "outside")
    write_file("other.dtd", '<!ENTITY e "outside">')
    prologue = f"<!DOCTYPE tmx {declaration.format(directory=tmp_path.as_uri())}>"
    write_file("a.tmx", build_tmx({"en": "a &e;", "de": "b"}, prologue=prologue))
    with pytest.raises(UserError, match="cannot read this XML") as error:
        read_corpus("a.tmx")
    assert "outside" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "languages", "pair_count", "pair"),
    [
        ("ImportTest1C.tmx", "en-GB ja", 3, ("Third entry in UK English", "Third entry in Japanese")),
        ("ImportTest2A.tmx", "en fr", 7, ("Picture: <x1/>", "Image: <x1/>")),
        (
            "ExportTest2A.tmx",
            "en fr",
            6,
            ("The big <g1>black</g1> <g2>cat</g2> sleeps.", "Le gros <g2>chat</g2> <g1>noir</g1> dors."),
        ),
        ("validators.de.xlf", "en de", 116, ("This value should be blank.", "Dieser Wert sollte leer sein.")),
        ("en-xx.xlf", "en xx", 3, ("foo", "bar")),
        ("everything-core.xlf", "en fr", 2, ("Sample segment.", "Exemple de segment.")),
        ("sample1.xlf", "en de", 1, ("Press the TAB key.", "Drücken Sie die TAB-TASTE.")),
        ("withReorderedCodes.xlf", "en fr", 9, ("<g1> text <x2/> </g1> <x3/>", "<x3/> <g1> text <x2/> </g1>")),
    ],
)
def test_real_files_give_the_expected_pairs(corpora_directory, load_data_splits, name, languages, pair_count, pair):
    source, target = languages.split()
    pairs = list_pairs(
        load_data_splits(
            corpora_directory / "formats" / name,
            valid=corpora_directory / "formats" / name,
            source_lang=source,
            target_lang=target,
        ).valid
    )
    assert len(pairs) == pair_count and pair in pairs


def test_swapped_table_columns_raise_and_suggest_data_columns(write_file, load_data_splits):
    english, german = (
        (get_bundled_path("data") / f"train.{lang}").read_text("utf-8").splitlines() for lang in ("en", "de")
    )
    write_file("pairs.tsv", "".join(f"{de}\t{en}\n" for en, de in zip(english[:40], german, strict=False)))
    with pytest.raises(UserError, match=r"source column is detected as de .* data.columns=\[2,1\]"):
        load_data_splits("pairs.tsv")
    assert load_data_splits("pairs.tsv", columns=[2, 1]).valid.sources[0] in english
    for accepted_settings in ({"columns": [1, 2]}, {"source_lang": "de", "target_lang": "en"}, {"source_lang": "fr"}):
        assert load_data_splits("pairs.tsv", **accepted_settings).valid.sources[0] in german
