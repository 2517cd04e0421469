import pytest

from nmt.errors import UserError
from nmt.placeholders import Glossary
from nmt.placeholders.spans import find_protected_spans


@pytest.fixture
def find_constraints(tmp_path):
    def find_constraints(name, content, target_lang="de"):
        (tmp_path / name).write_text(content, "utf-8")
        glossary = Glossary.read(tmp_path / name, ("en", target_lang))
        return [span.text for span in glossary.add_term_spans("Acme has a dog and a cat, too.", [])]

    return find_constraints


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('dog\t"Hund, klein"\r\ncat\tKatze\r\n', ["Hund, klein", "Katze"]),
        ('"cat, too"\tauch Katze\nAcme\n', ["Acme", "auch Katze"]),
        ('en\tde\ndog\t"""Bello"""\ncat\t"Katze"\n', ['"Bello"', "Katze"]),
        ('dog\t5" Hund\ncat\tKatze\n', ['5" Hund', "Katze"]),
    ],
)
def test_a_quoted_tsv_cell_is_unquoted_once(find_constraints, content, expected):
    assert find_constraints("terms.tsv", content) == expected


@pytest.mark.parametrize("header", ["en,de,fr", "English,German,French", "en-US,de-DE,fr-CA", "en,de,gl", "en,de,id"])
def test_term_with_only_a_third_language_translation_is_ignored(find_constraints, header):
    content = f"{header}\ndog,,chien\ncat,Katze,chat\nAcme,,\n,Maus,souris\n"
    assert find_constraints("terms.csv", content) == ["Acme", "Katze"]
    assert find_constraints("terms.csv", f"{header}\ndog,,chien\n") == []


def test_target_lang_selects_the_translation_column(find_constraints):
    assert find_constraints("terms.csv", "en,de,fr\ndog,,chien\ncat,Katze,\n", "fr") == ["chien"]


@pytest.mark.parametrize("content", ["en,de,note\nAcme,,a brand\n", "id,en,de\nT-1,Acme,\n"])
def test_note_and_identifier_columns_are_not_translations(find_constraints, content):
    assert find_constraints("terms.csv", content) == ["Acme"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [("terms.xlsx", "PK\x03\x04", "XLSX"), ("terms.tbx", "<martif/>", "XML"), ("terms", '{"dog": "Hund"}', "JSON")],
)
def test_unsupported_format_is_named_in_the_error(find_constraints, name, content, expected):
    with pytest.raises(UserError, match=f"{expected}.*CSV or TSV"):
        find_constraints(name, content)


def find_terms(glossary, text):
    return [
        span.text for span in glossary.add_term_spans(text, find_protected_spans(text, "all")) if span.type == "term"
    ]


def test_longest_term_matches_and_acronyms_and_names_are_case_sensitive():
    glossary = Glossary(
        {"Dog": "Hund", "hot dog": "Hotdog", "US": "USA", "Apple": None, "Word 2019": "", "寺": "temple"}
    )
    assert find_terms(glossary, "A hot  dog, a DOG and dogma tell us of an apple.") == ["Hotdog", "Hund"]
    assert find_terms(glossary, "US Apple Word 2019 清水寺 http://a.example/dog") == [
        "USA",
        "Apple",
        "Word 2019",
        "temple",
    ]
    assert find_terms(Glossary({"DOG": "HUND", "CAT": "KATZE"}), "a dog") == ["HUND"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("g.tsv", "dog\tKöter\nAcme\n".encode()),
        ("g.tsv", "Acme\t\r\n\r\n dog \t Köter \r\n".encode("utf-16")),
        ("g.csv", "Our terms\nDE;EN\nKöter;dog\n;Acme\n;\n".encode("utf-8-sig")),
        ("g.csv", "Term,Translation\ndog,Köter\nAcme,\n".encode()),
        ("g.csv", "Deutsch;Englisch\nKöter;dog\nAcme;Acme\n".encode()),
        ("G.CSV", 'Source,Target,Note\n"dog","Köter","a, b"\nAcme,Acme,\n'.encode()),
    ],
)
def test_encodings_delimiters_and_headers_give_the_same_terms(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert find_terms(Glossary.read(tmp_path / name, ("en", "de")), "Acme's dog, Source") == ["Acme", "Köter"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dog\tHund\ndog\tKöter\n", "line 2: the term 'dog' has a conflicting translation in .*line 1"),
        ("\n", "has no terms"),
        ("dog,Hund\nAcme\n", "commas"),
        ("1\tdog\tHund\n2\tcat\tKatze\n", "column names en and de"),
        ("dog\tHund\n\tKatze\n", "line 2: the source term of the target 'Katze' is empty"),
    ],
)
def test_invalid_glossary_is_rejected(tmp_path, text, message):
    (tmp_path / "g.tsv").write_text(text, "utf-8")
    with pytest.raises(UserError, match=message):
        Glossary.read(tmp_path / "g.tsv", ("en", "de"))
