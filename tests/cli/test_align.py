import gzip
import json
import shutil

import numpy as np
import pytest

from nmt.alignment import format_links
from nmt.alignment.parameters import ALIGNER_FILE
from nmt.cli.align import main
from nmt.io.files import get_bundled_path
from nmt.translation import Aligner
from tests.test_docs import extract_code_blocks

SAMPLE_DIRECTORY = get_bundled_path("data")
PAIRS = [("The man has seen a dog.", "Der Mann hat einen Hund gesehen."), ("", ""), ("A dog runs.", "Ein Hund läuft.")]


@pytest.fixture
def run_align(capsys, tmp_path, monkeypatch):
    """Return a function that writes `files`, runs the command, and returns its stdout, or its stderr on failure."""
    monkeypatch.chdir(tmp_path)
    texts = {
        "en": [source for source, _ in PAIRS],
        "de": [target for _, target in PAIRS],
        "both": [" ||| ".join(pair) for pair in PAIRS],
    }
    for name, lines in texts.items():
        (tmp_path / name).write_text("\n".join(lines), "utf-8")

    def run_align(*arguments, status=0, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text, "utf-8")
        assert main([str(argument) for argument in arguments]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run_align


def test_all_input_and_output_formats_match_the_api(run_align, training_result, tmp_path):
    links = [alignment.links for alignment in Aligner.load(training_result.output).align(PAIRS)]
    output = run_align(training_result.output, "--source", "en", "--target", "de")
    assert output == "".join(
        " ".join(f"{source_index}-{target_index}" for source_index, target_index in line) + "\n" for line in links
    )
    assert any(links)
    assert (
        run_align(training_result.output, "--source", "both", "-o", "links.gz", "--npz", "all.npz", "--all-attention")
        == ""
    )
    assert gzip.decompress((tmp_path / "links.gz").read_bytes()).decode() == output

    records = [
        json.loads(line) for line in run_align(training_result.output, "--source", "both", "--jsonl").splitlines()
    ]
    arrays = np.load(tmp_path / "all.npz")
    for record, line in zip(records, links, strict=True):
        assert record["links"] == arrays[f"{record['line']}/links"].tolist() == [list(link) for link in line]
        assert [record["target"][start:end] for start, end in record["target_offsets"]] == record["target_words"]
    np.testing.assert_allclose(records[0]["probabilities"], arrays["1/probabilities"], atol=1e-4)
    assert arrays["1/cross.0"].shape[2:] == (len(arrays["1/target_tokens"]), len(arrays["1/source_tokens"]))


def test_tab_separator_and_trailing_blank_lines_are_accepted(run_align, training_result):
    expected = run_align(training_result.output, "--source", "both")
    assert run_align(training_result.output, "--source", "tsv", tsv="\r\n".join(map("\t".join, PAIRS))) == expected
    assert (
        run_align(
            training_result.output,
            "--source",
            "en",
            "--target",
            "de",
            de="\n".join(target for _, target in PAIRS) + "\n\n \n",
        )
        == expected
    )
    assert run_align("--links", "links", "--gold", "gold", links=expected, gold=expected + "\n").startswith("AER 0.0")


def test_output_is_independent_of_chunk_size(run_align, training_result, monkeypatch):
    expected = run_align(training_result.output, "--source", "both")
    monkeypatch.setattr("nmt.cli.align.MAX_CHUNK_COST", 4000)
    assert run_align(training_result.output, "--source", "both") == expected
    assert "Line 3 has over" in run_align(
        training_result.output, "--source", "long", status=1, long="\n\na ||| " + "b " * 9999
    )


def test_model_aer_equals_aer_of_its_output_links(run_align, training_result):
    pairs, gold = (
        ["--source", SAMPLE_DIRECTORY / "test.en", "--target", SAMPLE_DIRECTORY / "test.de"],
        ["--gold", SAMPLE_DIRECTORY / "test.links"],
    )
    scores = run_align(training_result.output, *pairs, *gold, "-o", "links")
    assert scores == run_align("--links", "links", *gold)
    assert float(scores.split()[1]) < 10


def test_scores_match_a_manual_calculation(run_align):
    # 4 predicted links and 3 sure links; 2 predicted links are sure, and 3 are possible
    files = {"predicted": "0-0 1-1 1-1\n\n0-1 2-2\n", "gold": "1-1 2p2 2-3\n\n3-3 1?1\n"}
    output = run_align("--links", "predicted", "--gold", "gold", "--gold-base", 1, **files)
    assert output == f"AER {100 - 100 * 5 / 7:.1f}  precision 75.0  recall 66.7\n"


@pytest.mark.parametrize(("pair", "expected_aer"), {"enfr": 4.1, "roen": 20.7, "jaen": 37.4, "zhen": 13.3}.items())
def test_published_error_rates(run_align, corpora_directory, pair, expected_aer):
    stem = corpora_directory / "align-gold" / pair
    output = run_align("--links", f"{stem}.awesome-align.out", "--gold", f"{stem}.gold", "--gold-base", 1)
    assert output.startswith(f"AER {expected_aer} ")


def test_heatmaps_are_written_for_nonempty_pairs(run_align, training_result, tmp_path):
    options = [
        training_result.output,
        "--source",
        "both",
        "--gold",
        "gold",
        "--heatmaps",
        "heatmaps",
        "--heatmap-format",
        "svg",
    ]
    run_align(*options, "--show", "heads", gold="0-0 3p5\n\n0-0\n")
    assert sorted(path.name for path in (tmp_path / "heatmaps").iterdir()) == ["0001.svg", "0003.svg"]
    svg = (tmp_path / "heatmaps" / "0001.svg").read_text("utf-8")
    assert ">gesehen.<" in svg and "layer 0, head 3" in svg


def test_learn_option_replaces_a_corrupt_parameter_file(run_align, training_result, tmp_path):
    shutil.copytree(training_result.output, tmp_path / "model")
    (tmp_path / "model" / ALIGNER_FILE).write_text("damaged")
    assert "--learn" in run_align("model", "--source", "both", status=1)
    assert (
        run_align(
            "model", "--source", SAMPLE_DIRECTORY / "valid.en", "--target", SAMPLE_DIRECTORY / "valid.de", "--learn"
        )
        == ""
    )
    links = [alignment.links for alignment in Aligner.load("model").align(PAIRS)]
    assert run_align("model", "--source", "both").splitlines() == list(map(format_links, links))


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("MODEL --source en --target bad", "one\n", "3 in en, 1 in bad"),
        ("MODEL --source en", "", "en, line 1 is not `source ||| target`"),
        ("MODEL --source bad", "a ||| b\na ||| b ||| c", "bad, line 2 is not"),
        (
            "MODEL --source both --gold bad",
            "0-0\n\n0-3\n",
            "bad, line 3: the link from source word 1 of 3 to target word 4 of 3",
        ),
        ("MODEL --source both --gold bad", "1-1\n\n1-1\n", "--gold-base"),
        ("MODEL --source both --gold bad --gold-base 1", "1-1\n\n0-1\n", "line 3: link '0-1' has index 0"),
        ("MODEL --source both --html both", "", "both is also an input"),
        ("MODEL --source both -o out --npz out", "", "must be distinct"),
        ("--links bad --gold bad", "0-0 1:1", "line 1: '1:1' is not a link"),
        ("--links bad --gold bad", "", "no sure link"),
        ("--links bad --gold bad --html page", "", "--html requires MODEL"),
        ("--links bad", "", "--gold FILE"),
        ("--source both", "", "use MODEL --source"),
    ],
)
def test_invalid_arguments_are_reported(run_align, training_result, arguments, text, message):
    argument_list = [training_result.output if argument == "MODEL" else argument for argument in arguments.split()]
    assert message in run_align(*argument_list, status=1, bad=text)


def test_documentation_example_runs(run_align, training_result, tmp_path):
    exec(
        extract_code_blocks("docs/word-alignment.md", "python")[0].replace(
            '"runs/demo"', repr(str(training_result.output))
        )
    )
    assert (tmp_path / "links.pdf").read_bytes().startswith(b"%PDF") and (tmp_path / "links.html").is_file()
