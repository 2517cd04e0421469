import json
import shlex
import subprocess
import sys

from nmt.cli.train import main


def test_command_prints_scores_examples_and_the_translate_command(short_run_overrides, tmp_path, capsys):
    output = str(tmp_path / "my run; 1")
    assert (
        main(
            ["luong-local-p", *(f"{key}={value}" for key, value in (short_run_overrides | {"output": output}).items())]
        )
        == 0
    )
    stdout, stderr = capsys.readouterr()
    assert "Translation" in stdout and "Test BLEU" in stdout and "tok:13a" in stdout
    assert shlex.split(stdout.splitlines()[-1]) == ["nmt-translate", output]
    assert "tokens/s" in stderr and "left" in stderr


def test_unknown_key_fails_before_creating_the_output_directory(tmp_path, capsys):
    assert main(["transformer", "training.minuts=1", f"output={tmp_path / 'run'}"]) == 1
    assert capsys.readouterr().err == "Error: training.minuts: unknown key. Did you mean 'minutes'?\n"
    assert not (tmp_path / "run").exists()


def test_help_does_not_import_large_dependencies():
    code = """
import contextlib, importlib, sys
for name in "train", "translate", "evaluate", "compare", "align", "convert":
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(None):
        importlib.import_module(f"nmt.cli.{name}").main(["--help"])
print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "nmt.cli.convert" in modules.split()
    assert not {"torch", "numpy", "matplotlib", "datasets", "sacrebleu"} & set(modules.split())


def test_pair_counts_are_consistent_and_overlap_is_reported(short_run_overrides, tmp_path, capsys):
    pairs = [(f"A dog sees {index} cats.", f"Ein Hund sieht {index} Katzen.") for index in range(40)]
    long_pair = ("A dog sees cats. " * 100, "Ein Hund sieht Katzen. " * 100)
    test_pairs = [*pairs[:2], (pairs[3][0], "Anders."), ("A new one.", "Ein neuer.")]
    for name, rows in {"train.tsv": [*pairs, pairs[0], long_pair], "test.tsv": test_pairs}.items():
        (tmp_path / name).write_text("".join(f"{source}\t{target}\n" for source, target in rows))
    short_run_overrides |= {f"data.{split}": tmp_path / f"{split}.tsv" for split in ("train", "test")} | {
        "training.steps": 2
    }
    assert main(["transformer", *(f"{key}={value}" for key, value in short_run_overrides.items())]) == 0
    stdout, stderr = capsys.readouterr()
    card = (tmp_path / "run/README.md").read_text("utf-8")
    assert json.loads((tmp_path / "run/result.json").read_bytes())["pair_counts"] == {
        "read": 42,
        "dropped": 2,
        "held_out": 2,
        "trained": 38,
        "scored": 4,
        "scored_sources_in_training": 3,
        "scored_pairs_in_training": 2,
    }
    overlap = "3 of 4 sources are also in the training set, 2 with the same translation"
    assert overlap in stdout and f"4 test pairs of `{tmp_path.name}/test.tsv` ({overlap}) |" in card
    assert "Dropped 2 of 42 pairs" in stderr and "38 training pairs" in stderr
    assert "on 38 pairs" in card and "Of 42 pairs read, 2 were dropped and 2 held out." in card
