import json
import shutil
from pathlib import Path

import pytest
import torch

import nmt
from nmt.cli.train import main
from nmt.config.generated import CHECKPOINT_FILE, TOKENIZER_FILE
from nmt.errors import UserError
from nmt.storage.model_directory import load_model
from nmt.storage.tensor_file import load_tensors
from nmt.training import load_config
from nmt.training.run_directory import read_metrics
from nmt.training.trainer import Trainer
from tests.workflows.test_training_run import interrupt_at_step, raise_memory_error, read_validation_records

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def fine_tuning_overrides(training_result, tmp_path):
    """Return overrides that fine-tune the sample model on 20 pairs with an out-of-vocabulary character."""
    animals = ["dog", "cat", "man", "girl", "boy"]
    rows = [
        f"A {animal} {verb}.\tЖ {animal} Ж.\n" for animal in animals for verb in ("runs", "sleeps", "sings", "eats")
    ]
    (tmp_path / "new.tsv").write_bytes("".join(rows).encode())
    return {
        "output": tmp_path / "tuned",
        "data": {"source_lang": "en", "target_lang": "de", "train": str(tmp_path / "new.tsv")},
        "training.init_from": shutil.copytree(training_result.output, tmp_path / "base"),
        "training.steps": 8,
        "training.validations": 2,
        "training.device": "cpu",
    }


def test_fine_tuning_learns_a_new_character_with_the_base_tokenizer(fine_tuning_overrides, capsys):
    settings = fine_tuning_overrides | {"training.steps": 60, "training.learning_rate": 0.01}
    settings |= {"training.max_drift": "none", "training.self_replay": 0}
    assert main(["bahdanau", *(f"{key}={value}" for key, value in settings.items())]) == 0
    output, base_directory = fine_tuning_overrides["output"], fine_tuning_overrides["training.init_from"]
    assert (output / TOKENIZER_FILE).read_bytes() == (base_directory / TOKENIZER_FILE).read_bytes()
    base_score, tuned_score = (
        nmt.Translator.load(directory).score(["A dog runs."], ["Ж dog Ж."])[0] for directory in (base_directory, output)
    )
    assert tuned_score.log_prob > base_score.log_prob / 2
    assert [record["step"] for record in read_validation_records(output)] == [0, 30, 60]
    scores = {record["event"]: record for record in read_metrics(output)}
    assert scores["final"]["chrf"] > scores["before"]["scores"]["chrf"]
    assert "Before fine-tuning: BLEU" in capsys.readouterr().out


def test_base_weights_are_saved_until_a_validation_improves(fine_tuning_overrides, training_result):
    result = nmt.train(
        "transformer",
        fine_tuning_overrides
        | {"data": None, "training.learning_rate": 0.5, "training.steps": 3, "training.max_drift": None},
    )
    assert load_model(result.output).validation["step"] == result.kept_step == 0
    assert "No validation improved on the base model" in (result.output / "README.md").read_text("utf-8")
    assert result.before == result.scores == training_result.scores


def test_corpus_weights_fingerprint_has_the_released_format(fine_tuning_overrides):
    overrides = {"data.replay": FIXTURES / "train", "data.replay_share": 0.5, "training.steps": 1}
    result = nmt.train("transformer", fine_tuning_overrides | overrides)
    fingerprints = load_tensors(result.output / CHECKPOINT_FILE, "")[1]["fingerprints"]
    (pair_count, weight), (replay_count, replay_weight) = json.loads(fingerprints["mix of corpora"])
    assert pair_count * weight == pytest.approx(replay_count * replay_weight)


def test_resuming_is_exact_without_the_base_model(fine_tuning_overrides, tmp_path, monkeypatch):
    fine_tuning_overrides |= {
        "data.replay": FIXTURES / "train",
        "training.freeze": "encoder",
        "training.batch_tokens": 100,
        "training.self_replay": 1,
    }
    uninterrupted_result = nmt.train("transformer", fine_tuning_overrides | {"output": tmp_path / "uninterrupted"})
    interrupt_at_step(monkeypatch, 6, raise_memory_error)
    with pytest.raises(MemoryError):
        nmt.train("transformer", fine_tuning_overrides)
    shutil.rmtree(fine_tuning_overrides["training.init_from"])
    with pytest.raises(UserError, match="the mix of corpora has changed"):
        nmt.train(fine_tuning_overrides["output"] / "config.yaml", {"data.replay_share": 0.5})
    resumed_result = nmt.train(fine_tuning_overrides["output"] / "config.yaml")
    expected, actual = (
        load_tensors(run.output / CHECKPOINT_FILE, "")[0] for run in (uninterrupted_result, resumed_result)
    )
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert resumed_result.before == uninterrupted_result.before is not None


@pytest.mark.parametrize("frozen_prefixes", [["embeddings", "encoder"], ["decoder"]])
@pytest.mark.parametrize("preset", ["transformer", "bahdanau", "luong-local-p", "convs2s"])
def test_freezing_leaves_frozen_weights_and_other_updates_unchanged(
    preset, frozen_prefixes, short_run_overrides, training_result
):
    settings = {
        "model.dim": 64,
        "training.init_from": "unused",
        "training.clip_norm": None,
        "training.precision": "fp32",
    }
    tokenizer, states = load_model(training_result.output).tokenizer, []
    corpus = nmt.data.InMemoryCorpus.from_pairs(
        [("A dog runs.", "Ein Hund rennt."), ("A cat sleeps here.", "Eine Katze schläft hier.")]
    )
    for freeze in ([], frozen_prefixes):
        trainer = Trainer(
            load_config(preset, short_run_overrides | settings | {"training.freeze": freeze}), tokenizer, corpus
        )
        initial_weights = {
            name: tensor.clone() for name, tensor in trainer.optimizer.get_model_state(use_ema=False).items()
        }
        trainer.train_step(0.01)
        states.append(trainer.optimizer.get_model_state(use_ema=True))
    expected = {
        name: (initial_weights if name.startswith(tuple(frozen_prefixes)) else states[0])[name]
        for name in initial_weights
    }
    torch.testing.assert_close(states[1], expected, atol=1e-3, rtol=0)
    assert all(
        states[1][name].equal(initial_weights[name])
        for name in initial_weights
        if name.startswith(tuple(frozen_prefixes))
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.dim": 64}, "model.dim is 48 in the base model, but 64 in the config"),
        ({"tokenizer.vocab_size": 300}, "keeps the tokenizer"),
        ({"training.freeze": "encodr"}, "no module 'encodr'. Did you mean 'encoder'"),
        ({"training.freeze": ["embeddings", "encoder", "decoder", "output_bias"]}, "nothing to train"),
        ({"training.freeze": "encoder", "training.init_from": None}, "`freeze` requires `init_from`"),
        ({"training.init_from": "missing"}, "training.init_from: missing is not a directory"),
    ],
)
def test_incompatible_settings_are_rejected(fine_tuning_overrides, settings, message):
    with pytest.raises(UserError, match=message):
        nmt.train("transformer", fine_tuning_overrides | settings)


def test_different_tokenizer_of_equal_size_is_rejected(fine_tuning_overrides):
    path = fine_tuning_overrides["training.init_from"] / TOKENIZER_FILE
    path.write_bytes(path.read_bytes().replace(b"Hund", b"Hand"))
    with pytest.raises(UserError, match="not the tokenizer that the model was trained with"):
        nmt.train("transformer", fine_tuning_overrides)


def test_languages_default_to_the_base_model_and_learning_rate_to_auto(fine_tuning_overrides):
    run = load_config("transformer", fine_tuning_overrides | {"data": {"train": "new"}})
    assert (run.data.source_lang, run.data.target_lang, run.training.learning_rate) == ("en", "de", "auto")
    assert (
        load_config("transformer", fine_tuning_overrides | {"training.learning_rate": 0.004}).training.learning_rate
        == 0.004
    )
    with pytest.raises(UserError, match="source_lang"):
        load_config("transformer", fine_tuning_overrides | {"data": {"train": "new", "target_lang": "fr"}})
    shutil.rmtree(fine_tuning_overrides["training.init_from"])
    assert load_config("transformer", fine_tuning_overrides).training.learning_rate == "auto"
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        load_config("transformer", fine_tuning_overrides | {"data": {"train": "new"}})


def test_base_model_cannot_be_overwritten(fine_tuning_overrides):
    with pytest.raises(UserError, match="would be overwritten"):
        nmt.train(
            "transformer",
            fine_tuning_overrides | {"output": fine_tuning_overrides["training.init_from"]},
            overwrite=True,
        )
    del fine_tuning_overrides["output"]
    assert load_config("transformer", fine_tuning_overrides).output == "runs/transformer-en-de-tuned"


def stub_validation_scores(monkeypatch, bleu_scores):
    """Make validations return `bleu_scores`, while `Validator.evaluate_weights` itself still runs."""
    scores = iter(bleu_scores)
    monkeypatch.setattr("nmt.evaluation.Scorer.compute_bleu", lambda *_: next(scores, 0))


@pytest.mark.parametrize("languages", [("en", "fr"), ("fr", "de"), ("de", "en")])
def test_a_new_language_pair_without_improvement_leaves_no_model(fine_tuning_overrides, monkeypatch, languages):
    fine_tuning_overrides["data"] |= {"source_lang": languages[0], "target_lang": languages[1], "columns": [1, 2]}
    stub_validation_scores(monkeypatch, [50])
    interrupt_at_step(monkeypatch, 6, raise_memory_error)
    with pytest.raises(MemoryError):
        nmt.train("transformer", fine_tuning_overrides)
    assert load_model(fine_tuning_overrides["output"]).metadata.language_pair == ("en", "de")
    shutil.rmtree(fine_tuning_overrides["training.init_from"])
    with pytest.raises(UserError, match="translates en to de, not {} to {}".format(*languages)):
        nmt.train(fine_tuning_overrides["output"] / "config.yaml")
    assert not [
        *fine_tuning_overrides["output"].glob("*.safetensors"),
        *fine_tuning_overrides["output"].glob("*.json"),
        *fine_tuning_overrides["output"].glob("*.md"),
    ]


@pytest.mark.parametrize(("target_lang", "bleu_scores", "kept_step"), [("fr", [10, 20], 4), ("de-CH", [50], 0)])
def test_an_improved_model_or_a_variant_has_the_new_language(
    fine_tuning_overrides, monkeypatch, target_lang, bleu_scores, kept_step
):
    fine_tuning_overrides["data"]["target_lang"] = target_lang
    stub_validation_scores(monkeypatch, bleu_scores)
    result = nmt.train("transformer", fine_tuning_overrides)
    assert (result.kept_step, load_model(result.output).metadata.language_pair) == (kept_step, ("en", target_lang))
