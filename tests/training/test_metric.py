"""`training.metric`: exact match as the selection and evaluation metric."""

import json

import pytest

import nmt
from nmt.cli import evaluate
from nmt.storage.model_directory import load_model


def test_metric_selects_the_weights(short_run_overrides, patch_validation_scores):
    scores = (
        {"bleu": step, "exact_match": exact_match, "loss": 1.0, "perplexity": 2.7}
        for step, exact_match in enumerate([1, 9, 3])
    )
    patch_validation_scores(scores)
    settings = {"metric": "exact_match", "steps": 3, "validations": 3, "average": 0}
    output = nmt.train(
        "rnn", short_run_overrides | {f"training.{key}": value for key, value in settings.items()}
    ).output
    assert load_model(output).validation["step"] == 2
    assert "| BLEU | chrF | exact match |" in (output / "README.md").read_text("utf-8")


@pytest.mark.parametrize(("bleu_scores", "expected_step"), [((1.4, 0.7, 0.9), 2), ((14, 7, 9), 1)])
def test_loss_selects_the_weights_below_the_reliable_bleu_threshold(
    bleu_scores, expected_step, short_run_overrides, patch_validation_scores
):
    scores = ({"bleu": bleu, "loss": loss, "perplexity": 1} for bleu, loss in zip(bleu_scores, (5, 3, 4), strict=True))
    patch_validation_scores(scores)
    assert (
        nmt.train(
            "rnn", short_run_overrides | {"training.steps": 3, "training.validations": 3, "training.average": 0}
        ).kept_step
        == expected_step
    )


def test_evaluate_command_reports_exact_match_with_the_flag(tmp_path, capsys):
    for name, text in {"out": "yes\nno\nno\nyes\n", "labels": "yes\nyes\nno\nyes\n"}.items():
        (tmp_path / name).write_text(text)
    arguments = [str(tmp_path / "out"), "--reference", str(tmp_path / "labels"), "--lang", "en", "--exact-match"]
    assert evaluate.main(arguments) == 0
    header, _, row, *_ = capsys.readouterr().out.splitlines()
    assert (header.split("|")[-2].strip(), row.split("|")[-2].strip()) == ("exact match", "75.00")
    assert evaluate.main([*arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["systems"][0]["exact_match"] == pytest.approx(75)
