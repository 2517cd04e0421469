import csv
import gzip
import io
import json
import unicodedata
from pathlib import Path

import pytest

from nmt.cli.evaluate import main

REFERENCE = "Ein Hund läuft über die Wiese.\nZwei Männer spielen im Park Fußball.\n"
HYPOTHESIS = "Ein Hund rennt über die Wiese.\nZwei Männer spielen im Park.\n"
REFERENCE_ARGUMENTS = ["--reference", "ref", "--lang", "de"]


@pytest.fixture(autouse=True)
def write_test_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ref").write_bytes(REFERENCE.encode())
    Path("hyp").write_bytes(HYPOTHESIS.encode())


@pytest.fixture
def run_evaluate(capsys):
    def run_evaluate(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)["systems"]

    return run_evaluate


@pytest.mark.parametrize("lang", ["de", "zh"])
@pytest.mark.parametrize(("label", "reference_sets"), [("A", "A"), ("B", "B"), ("all", "AB")])
def test_wmt22_scores_equal_the_official_scores(corpora_directory, run_evaluate, lang, label, reference_sets):
    data_directory = corpora_directory / "wmt22"
    rows = csv.DictReader((data_directory / "automatic-scores.tsv").read_text("utf-8").splitlines(), delimiter="\t")
    official_scores = {(row["pair"], row["system"], row["metric"]): float(row["score"]) for row in rows}
    references = [f"--reference={path}" for path in data_directory.glob(f"en-{lang}.ref.[{reference_sets}].*")]
    systems = run_evaluate(*data_directory.glob(f"en-{lang}.hyp.*"), *references, "--lang", lang)
    assert len(systems) == 3
    for system in systems:
        pair, _, name, *_ = Path(system["name"]).name.split(".")
        for metric in ("bleu", "chrf"):
            assert system[metric] == pytest.approx(official_scores[pair, name, f"{metric}-{label}"], abs=0.01)


def test_the_table_shows_the_scores_with_their_signatures(run_evaluate, capsys):
    [system] = run_evaluate("hyp", *REFERENCE_ARGUMENTS)
    assert main(["hyp", *REFERENCE_ARGUMENTS]) == 0
    table, stderr = capsys.readouterr()
    assert all(
        substring in table for substring in (f"{system['bleu']:.2f}", f"{system['chrf']:.2f}", "tok:13a", "nc:6")
    )
    assert "95% CI" not in table
    assert not stderr


def test_multiple_systems_and_source_add_bootstrap_and_length_tables(capsys):
    assert main(["hyp", *REFERENCE_ARGUMENTS, "ref", "--source", "hyp"]) == 0
    table = capsys.readouterr().out
    assert all(substring in table for substring in ("95% CI", "100.00", "BLEU by source words", "5–6"))


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("windows", HYPOTHESIS.replace("\n", "\r\n").encode("utf-8-sig")),
        ("utf-16", HYPOTHESIS.encode("utf-16")),
        ("blank-ending", f"{HYPOTHESIS}\n  \n".encode()),
        ("no-final-newline", HYPOTHESIS.rstrip().encode()),
        ("line-separator", HYPOTHESIS.replace(" ", "\u2028", 1).encode()),
        ("hyp.gz", gzip.compress(HYPOTHESIS.encode(), mtime=0)),
        ("-", HYPOTHESIS.encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scores_are_independent_of_encoding_and_line_endings(run_evaluate, monkeypatch, name, contents):
    Path(name).write_bytes(contents)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(contents)))
    expected, actual = run_evaluate("hyp", name, *REFERENCE_ARGUMENTS)
    assert (actual["bleu"], actual["chrf"]) == (expected["bleu"], expected["chrf"])


def test_empty_last_hypothesis_is_scored(run_evaluate):
    Path("hyp").write_bytes(REFERENCE.splitlines()[0].encode() + b"\n\n")
    [system] = run_evaluate("hyp", *REFERENCE_ARGUMENTS)
    assert 0 < system["bleu"] < 50


def test_mixed_unicode_normalization_logs_a_warning(capsys):
    Path("hyp").write_bytes(unicodedata.normalize("NFD", HYPOTHESIS).encode())
    assert main(["hyp", *REFERENCE_ARGUMENTS]) == 0
    assert "hyp, line 1 (2 lines in total): not in Unicode form NFC" in capsys.readouterr().err


def test_encoding_option_decodes_all_files(run_evaluate):
    expected = run_evaluate("hyp", *REFERENCE_ARGUMENTS)
    Path("ref").write_bytes(REFERENCE.encode("cp1252"))
    Path("hyp").write_bytes(HYPOTHESIS.encode("cp1252"))
    assert run_evaluate("hyp", *REFERENCE_ARGUMENTS, "--encoding", "windows-1252") == expected


@pytest.mark.parametrize(
    ("contents", "arguments", "message"),
    [
        (b"a\n", ["bad", *REFERENCE_ARGUMENTS], "2 in ref, 1 in bad"),
        (b"a\nb\nc\n", ["hyp", *REFERENCE_ARGUMENTS, "--source", "bad"], "3 in bad, 2 in ref"),
        (b"a\n\xff\n", ["bad", *REFERENCE_ARGUMENTS], "bad, line 2"),
        (b"", ["bad", "--reference", "bad", "--lang", "de"], "no text in bad"),
        (b"", ["absent", *REFERENCE_ARGUMENTS], "absent"),
        (b"", ["-", "-", *REFERENCE_ARGUMENTS], "only once"),
    ],
)
def test_invalid_input_prints_a_one_line_error(capsys, contents, arguments, message):
    Path("bad").write_bytes(contents)
    assert main(arguments) == 1
    output, stderr = capsys.readouterr()
    assert message in stderr
    assert (output, stderr.count("\n")) == ("", 1)
