import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from nmt import Translator
from nmt.cli.translate import main
from nmt.io.files import get_bundled_path

SENTENCES = (get_bundled_path("data") / "test.en").read_text("utf-8").splitlines()
COMMAND = [sys.executable, "-c", "import sys; from nmt.cli.translate import main; sys.exit(main())"]


@pytest.fixture
def run_translate(training_result, tmp_path, capsys):
    def run_translate(data, *options):
        (tmp_path / "in.txt").write_bytes(data if isinstance(data, bytes) else data.encode())
        status = main([str(training_result.output), "-i", str(tmp_path / "in.txt"), *map(str, options)])
        return status, *capsys.readouterr()

    return run_translate


@pytest.fixture
def use_dictionary_model(dictionary_translator, monkeypatch):
    monkeypatch.setattr(Translator, "load", lambda *_, **__: dictionary_translator)


def test_output_has_one_line_per_input_line_in_order(run_translate, training_result):
    lines = ["" if index % 4 == 1 else SENTENCES[index % 199] for index in range(3000)]
    status, output, _ = run_translate("\n".join(lines))
    assert status == 0
    assert output == "".join(
        f"{translation.text}\n" for translation in Translator.load(training_result.output).translate(lines)
    )
    assert [not line for line in output.split("\n")[:-1]] == [not line for line in lines]


def test_n_best_jsonl_and_heatmaps_agree(run_translate, tmp_path):
    text = f"{SENTENCES[0]}\n\n{SENTENCES[1]} {SENTENCES[2]}\n"
    records = [json.loads(line) for line in run_translate(text, "--jsonl", "--n-best", 2)[1].splitlines()]
    assert [len(record["segments"]) for record in records] == [1, 0, 2]
    rows = [
        f"{record['line'] - 1} ||| {candidate['text']} ||| {candidate['score']:.4f}"
        for record in records
        for candidate in record["candidates"]
    ]
    assert run_translate(text, "--n-best", 2)[1].splitlines() == rows
    segment = records[0]["segments"][0]
    assert [len(row) for row in segment["alignment"]] == [len(segment["source_tokens"])] * len(segment["target_tokens"])
    _, output, _ = run_translate(text, "--heatmaps", tmp_path / "maps", "--heatmap-format", "svg")
    assert output.splitlines() == [record["text"] for record in records]
    assert sorted(path.name for path in (tmp_path / "maps").iterdir()) == [
        "0001.svg",
        "0003-1.svg",
        "0003-2.svg",
    ]


def test_alignment_is_the_mean_of_the_exported_cross_attention(run_translate):
    (segment,) = json.loads(run_translate(SENTENCES[0], "--all-attention")[1])["segments"]
    np.testing.assert_allclose(np.mean(segment["attention"]["cross.0"], axis=(0, 1)), segment["alignment"], atol=2e-4)


def test_an_output_named_gz_is_compressed(run_translate, tmp_path):
    run_translate(SENTENCES[0], "-o", tmp_path / "out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode() == run_translate(SENTENCES[0])[1]


def test_truncated_translation_logs_a_warning(run_translate, use_dictionary_model):
    line = " ".join(["dog"] * 40)
    assert (
        "Line 2: the translation was truncated" in run_translate(f"\n{line}\n", "--max-length-ratio", 0, "--beam", 1)[2]
    )


def test_output_symlink_to_the_input_is_rejected(run_translate, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "in.txt")
    status, _, error = run_translate("A dog.\n", "-o", tmp_path / "link")
    assert (status, (tmp_path / "in.txt").read_text()) == (1, "A dog.\n")
    assert "is also an input" in error


def test_failure_preserves_the_existing_output(run_translate, tmp_path):
    (tmp_path / "out.txt").write_text("old")
    status, _, error = run_translate(b"A dog.\n\xff\n", "-o", tmp_path / "out.txt")
    assert (status, (tmp_path / "out.txt").read_text()) == (1, "old")
    assert "in.txt, line 2" in error
    assert {path.name for path in tmp_path.iterdir()} == {"in.txt", "out.txt"}


def test_failed_line_is_reported_and_other_lines_are_translated(run_translate, use_dictionary_model, tmp_path):
    text = f"The dog sees a cat.\n{'dog ' * 20_000}\nThe dog sees a cat.\n"
    status, output, error = run_translate(text, "--no-split")
    assert (status, output) == (1, "Der Hund sieht eine Katze.\n\nDer Hund sieht eine Katze.\n")
    assert "Line 2: " in error and "failed for 1 line" in error
    records = map(json.loads, run_translate(text, "--no-split", "--jsonl")[1].splitlines())
    assert ["error" in record for record in records] == [False, True, False]
    assert run_translate(text, "--no-split", "-o", tmp_path / "out.txt")[0] == 1
    assert not (tmp_path / "out.txt").exists()


def test_pipe_is_translated_line_by_line_in_utf8_in_any_locale(training_result):
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, training_result.output, "--jsonl"], env=ascii_locale, **pipes) as process:
        for line in ("Grüße 猫", "A dog."):
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            assert json.loads(process.stdout.readline().decode())["source"] == line
    assert process.returncode == 0


def test_score_option_matches_search_and_checks_line_counts(run_translate, use_dictionary_model, tmp_path):
    text = "\n".join(SENTENCES[:3])
    records = [json.loads(line) for line in run_translate(text, "--jsonl", "--exact")[1].splitlines()]
    assert {record["mode"] for record in records} == {"exact"}
    (target_file := tmp_path / "targets.txt").write_text("\n".join(record["text"] for record in records), "utf-8")
    scores = list(map(float, run_translate(text, "--score", target_file)[1].split()))
    assert scores == pytest.approx([record["score"] for record in records], abs=2e-4)
    assert "ends at line 3" in run_translate(f"{text}\nMore.", "--score", target_file)[2]
    assert "ends at line 1" in run_translate(SENTENCES[0], "--score", target_file)[2]


def test_a_glossary_is_applied_and_never_overwritten(run_translate, tmp_path):
    (glossary := tmp_path / "terms.csv").write_text("en;de\r\ndog;Köter\r\n", "utf-8-sig")
    assert "Köter" in run_translate("The dog sees a cat.", "--glossary", glossary)[1]
    assert "is also an input" in run_translate("A dog.", "--glossary", glossary, "-o", glossary)[2]


def test_file_extension_selects_the_input_format(training_result, tmp_path, capsys):
    def translate_file(name, text, *options):
        (tmp_path / name).write_text(text, "utf-8")
        return main([str(training_result.output), "-i", str(tmp_path / name), *options]), *capsys.readouterr()

    plain_translation = translate_file("a.txt", SENTENCES[0])[1]
    document = f"- {SENTENCES[0].replace(' ', chr(10), 1)}\n```\nthe dog\n```\n"
    assert translate_file("a.MD", document)[1] == f"- {plain_translation}```\nthe dog\n```\n"
    assert len(translate_file("a.md", document, "--jsonl")[1].splitlines()) == 5
    unit = f'<trans-unit><source>{SENTENCES[0]}</source><target state="new">{SENTENCES[0]}</target></trans-unit>'
    translated_xliff = translate_file("a.mxliff", f"<xliff>{unit}{unit.replace('new', 'final')}</xliff>")[1]
    assert (translated_xliff.count(SENTENCES[0]), translated_xliff.count(plain_translation.strip())) == (3, 1)
    status, output, error = translate_file("a.tmx", "<tmx/>")
    assert (status, output) == (1, "") and "translation memory" in error


def test_glossary_encoding_is_applied_and_unused_glossary_is_reported(run_translate, tmp_path):
    options = "--glossary", tmp_path / "terms.csv", "--glossary-encoding", "windows-1252"
    (tmp_path / "terms.csv").write_text("dog,Köter", "cp1252")
    _, output, error = run_translate("The dog sees a cat. 🙂", *options)
    assert "Köter" in output and "🙂" in output and "No term" not in error
    (tmp_path / "terms.csv").write_text("Köter,dog", "cp1252")
    assert "its columns are en and then de." in run_translate("The dog sees a cat.", *options)[2]


def test_the_command_does_not_checksum_the_weights(run_translate, monkeypatch):
    checksummed_tensors = []
    monkeypatch.setattr("nmt.backends.snapshot._compute_checksum", checksummed_tensors.append)
    assert run_translate(f"{SENTENCES[0]}\n")[0] == 0
    assert not checksummed_tensors
