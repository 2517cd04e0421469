"""The outputs of finalization: the model card, result.json and the TensorBoard events."""

import json
import shutil
from dataclasses import asdict

import pytest
from huggingface_hub import ModelCard

import nmt
from nmt.config.paths import anonymize_path
from nmt.data import InMemoryCorpus
from nmt.errors import UserError
from nmt.storage.model_card import (
    MODEL_CARD_FILE,
    format_inline_code,
    read_model_card,
    render_model_card,
    write_model_card,
)
from nmt.storage.model_directory import load_model
from nmt.training.run_directory import read_metrics
from nmt.training.run_files import RESULT_FILE
from nmt.training.validation import compute_mean_loss


def test_the_card_has_languages_data_and_scores(training_result):
    card, scores = read_model_card(training_result.output), training_result.scores
    assert "`en` to `de`" in card and "300 steps" in card and "200 test pairs of the synthetic sample" in card
    assert f"| 4 | {training_result.mode} | {scores.bleu:.2f} | {scores.chrf:.2f} |" in card
    assert scores.bleu_signature in card and scores.chrf_signature in card


@pytest.mark.parametrize("source_lang", ["en", "no", "a: [b\n---\n"])
def test_front_matter_round_trips_through_huggingface_hub(training_result, source_lang):
    model, tokenizer, metadata, _ = load_model(training_result.output)
    text = render_model_card(metadata.model_copy(update={"source_lang": source_lang}), model, tokenizer, [], [])
    assert ModelCard(text).data.to_dict() == {"language": [source_lang, "de"], "pipeline_tag": "translation"}


@pytest.mark.parametrize(
    ("path", "name"),
    [
        *((f"{prefix}secret/corpus.tsv", "corpus.tsv") for prefix in ("/home/", "~/", "../", "//server/share/")),
        (r"C:\Users\secret\corpus.tsv", "corpus.tsv"),
        ("/home/secret/multi30k/train.en", "multi30k/train.en"),
        *((f"{home}/train", "train") for home in ("/home/secret", "C:/Users/secret", "~secret", "..")),
        ("./multi30k/train", "multi30k/train"),
        ("Helsinki-NLP/opus_books", "Helsinki-NLP/opus_books"),
    ],
)
def test_anonymized_path_omits_machine_specific_directories(path, name):
    assert anonymize_path(path) == name


def test_inline_code_removes_markdown_delimiters():
    assert format_inline_code("a`<b>\n|c") == "`a <b>  c`"


def test_only_an_unedited_generated_card_is_replaced(training_result, tmp_path):
    shutil.copy(training_result.output / MODEL_CARD_FILE, tmp_path)
    write_model_card(tmp_path, "New\n")
    assert read_model_card(tmp_path) == "New\n"
    generated_card = (tmp_path / MODEL_CARD_FILE).read_bytes()
    for user_readme in (b"", b"\xff\xfeM\0", generated_card.replace(b"New", b"Newer"), generated_card + b"My note\n"):
        (tmp_path / MODEL_CARD_FILE).write_bytes(user_readme)
        for text in ("Other\n", None):
            write_model_card(tmp_path, text)
            assert (tmp_path / MODEL_CARD_FILE).read_bytes() == user_readme


def test_tensorboard_events_match_the_metrics_of_a_resumed_run(short_run_overrides, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    short_run_overrides |= {"training.tensorboard": True, "training.validations": 1, "training.steps": 2}
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / MODEL_CARD_FILE).write_text("Mine")
    nmt.train("transformer", short_run_overrides)
    result = nmt.train("transformer", short_run_overrides | {"training.steps": 4})
    accumulator, metrics = (
        events.EventAccumulator(str(result.output / "tensorboard")).Reload(),
        read_metrics(result.output),
    )
    for tag, record_type in {"train/loss": ("train", None), "valid/latest/perplexity": ("valid", "latest")}.items():
        records = [record for record in metrics if (record["event"], record.get("weights")) == record_type]
        expected = [(record["step"], pytest.approx(record[tag.rpartition("/")[2]])) for record in records]
        assert [(event.step, event.value) for event in accumulator.Scalars(tag)] == expected and len(expected) > 1
    assert accumulator.Scalars("final/chrf")[-1].step == 4
    assert (result.output / MODEL_CARD_FILE).read_text() == "Mine"
    assert json.loads((result.output / RESULT_FILE).read_bytes())["scores"] == asdict(result.scores)


def test_a_missing_tensorboard_names_the_extra(short_run_overrides, monkeypatch):
    monkeypatch.setattr("nmt.training.tensorboard_logger.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"\[tensorboard\]"):
        nmt.train("transformer", short_run_overrides | {"training.tensorboard": True})


def test_validation_loss_excludes_inline_codes(training_result):
    translator = nmt.Translator.load(training_result.output, "cpu")
    corpus_with_codes = InMemoryCorpus.from_pairs([("The <g1>dog</g1> sleeps.", "Der<x2/>Hund <g1>schläft</g1>.")])
    assert compute_mean_loss(translator, corpus_with_codes) == compute_mean_loss(
        translator, InMemoryCorpus.from_pairs([("The dog sleeps.", "Der Hund schläft.")])
    )


def test_save_curve_reproduces_the_learning_curve(training_result, tmp_path):
    nmt.training.save_curve(str(training_result.output), str(tmp_path / "curve.png"))
    assert (tmp_path / "curve.png").read_bytes() == (training_result.output / "learning-curve.png").read_bytes()
