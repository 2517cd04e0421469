import pytest

from nmt.errors import UserError
from nmt.formats.tables import read_table

PAIRS = [("Yes, sir", "Ja; gut"), ('a "b"', "007")]


@pytest.fixture
def read_pairs(tmp_path):
    def read_pairs(name, text, **options):
        (tmp_path / name).write_bytes(text.encode())
        return [(row.source, row.target) for row in read_table(tmp_path / name, ("en", "de"), **options)]

    return read_pairs


@pytest.mark.parametrize(
    "text",
    [
        '"Yes, sir",Ja; gut\n"a ""b""",007',
        'Yes, sir;"Ja; gut"\r\n;\r\n"a ""b""";007\r\n;\r\n',
        'DE ,EN\rJa; gut,"Yes, sir"\r007,a "b"\r',
        '\ufeffsep=|\nYes, sir|Ja; gut\na "b"|007\n',
        'My phrases,,\n,,\nid, English, German\n1, "Yes, sir", Ja; gut\n  \n2, a "b", 007\n',
        'en\tde\t\nYes, sir\tJa; gut\t\na "b"\t007\t\n',
    ],
)
def test_csv_dialects_parse_to_same_pairs(read_pairs, text):
    assert read_pairs("a.csv", text) == PAIRS


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ('a\t"b\n\nc"\n"d\te"\tf\n', [("a", "b c"), ("d\te", "f")]),
        ('"a\tb\nc"\td\n', [('"a', "b"), ('c"', "d")]),
        ('a\t"b\nc"\td\ne\tf\n', [("a", '"b'), ('c"', "d"), ("e", "f")]),
        ('"a\tb"\n', [('"a', 'b"')]),
    ],
)
def test_quoted_cells_span_lines_and_unbalanced_quotes_are_literal(read_pairs, text, pairs):
    assert read_pairs("a.tsv", text) == pairs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n"c,d\ne,f\n', "line 2: this is not valid CSV"),
        ('a,b\n"Go," he said,d\n', "line 2: this is not valid CSV"),
        ('"a\nb",c\nd,e\nf,g,h\n', "line 4: 3 columns"),
        ("Exported:,today\nen,de\na,b\n", "line 2: this is a header"),
        ("id,sentence,translation\n1,a,b\n", "`data.columns`"),
        ("German (DE),English (US)\na,b\n", "`data.columns`"),
        ("Target text,Source text\na,b\n", "`data.columns`"),
        ("en,de-AT,de-CH\na,b,c\n", "'de' matches de-AT and de-CH"),
        ("just text\n", "no comma, semicolon or tab"),
    ],
)
def test_malformed_or_ambiguous_table_is_rejected(read_pairs, text, message):
    with pytest.raises(UserError, match=message):
        read_pairs("a.csv", text)


@pytest.mark.parametrize(("name", "text"), [("a.csv", "ACME\ndog;Hund\n"), ("a.tsv", "en\tde\nACME\ndog\tHund\n")])
def test_allow_missing_target_accepts_single_cell_rows(read_pairs, name, text):
    assert read_pairs(name, text, allow_missing_target=True) == [("ACME", ""), ("dog", "Hund")]


SENTENCE_PAIRS = [(f"A {word} runs in the park.", f"Ein {word} rennt im Park.") for word in "ABCDEFGHIJKL"]
METADATA_FORMATS = [
    *("{0}", "0.{0}7", "-1,{0}", "{0}e-05", "{0} %", "doc{0}", "seg_{1}", "https://example.org/{1}", "{1}.example"),
    *("3f2a{0:028x}", "2020-01-{0:02} 10:00", "Jan {0} 2020", "news", "Annual report of the board", "{1}anna", ""),
]


@pytest.mark.parametrize("metadata_format", METADATA_FORMATS)
@pytest.mark.parametrize("index", [0, 1, 2])
def test_a_metadata_column_is_never_read_as_text(read_pairs, metadata_format, index):
    rows = [
        [*pair[:index], metadata_format.format(row_index, chr(97 + row_index)), *pair[index:]]
        for row_index, pair in enumerate(SENTENCE_PAIRS)
    ]
    text = "".join("\t".join(row) + "\n" for row in rows)
    assert (
        read_pairs("a.tsv", text, columns=tuple(column for column in (1, 2, 3) if column != index + 1))
        == SENTENCE_PAIRS
    )
    if index == 2:
        assert read_pairs("a.tsv", text) == SENTENCE_PAIRS
    else:
        with pytest.raises(UserError, match=r"line 1: .*`data\.columns`"):
            read_pairs("a.tsv", text)


def test_the_error_suggests_the_text_columns(read_pairs):
    with pytest.raises(UserError, match=r"column 1 contains numbers.* data\.columns=\[2,4\]"):
        read_pairs("a.tsv", "0.9\tYes\t17\tJa\n0.8\tNo\t18\tNein\n")


@pytest.mark.parametrize(
    "row_template", ["0.{0}\t{1}", "{1}\t0.{0}", "https://example.org/{0}\t{1}", "{0}\t{1}", "s{0}\t{1}"]
)
def test_a_table_with_one_text_column_is_rejected(read_pairs, row_template):
    with pytest.raises(UserError, match=r"`data\.columns`"):
        read_pairs(
            "a.tsv",
            "".join(row_template.format(row_index, pair[0]) + "\n" for row_index, pair in enumerate(SENTENCE_PAIRS)),
        )


@pytest.mark.parametrize("row_template", ["images/{0}.jpg\tA dog", "review {0}\t1", "May {0}, 1979\t1979-05-{0}"])
def test_two_column_table_accepts_paths_labels_and_dates(read_pairs, row_template):
    lines = [row_template.format(row_index) for row_index in range(10, 20)]
    assert read_pairs("a.tsv", "\n".join(lines)) == [tuple(line.split("\t")) for line in lines]


@pytest.mark.parametrize("header", [["en", "de"], None])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
@pytest.mark.parametrize("trailing_count", [0, 1, 3])
def test_trailing_separators_are_ignored(read_pairs, header, name, separator, trailing_count):
    def join_rows(rows):
        return "".join(separator.join(row) + separator * trailing_count + "\n" for row in rows if row)

    pairs = [("7", "sieben"), *SENTENCE_PAIRS]
    assert read_pairs(name, join_rows([header, *pairs])) == pairs
    with pytest.raises(UserError, match="3 columns, but line 1 has 2"):
        read_pairs(name, join_rows([header, *pairs, ("Yes", " sir", "Ja")]))


def test_a_tsv_file_may_have_an_optional_third_column(read_pairs):
    assert read_pairs("a.tsv", "dog\tHund\t\ncat\tKatze\ta note\n") == [("dog", "Hund"), ("cat", "Katze")]
