import copy
import json
from dataclasses import asdict

import pytest
import torch

import nmt
from nmt.config.generated import CHECKPOINT_FILE
from nmt.data import InMemoryCorpus
from nmt.errors import UserError
from nmt.storage.model_card import read_model_card
from nmt.storage.model_directory import load_model
from nmt.storage.tensor_file import load_tensors, save_tensors
from nmt.training import load_config
from nmt.training.drift import DriftProbe
from nmt.training.fine_tuning import FineTuningValidator
from nmt.training.run_files import BASE_WEIGHTS_FILE
from nmt.training.self_replay import SelfReplay
from nmt.training.state import TrainingState
from nmt.translation import Translator
from nmt.workflows.training_run import _restore_run_config, init_distributed
from tests.pretrained.factories import save_random_model
from tests.training.test_fine_tuning import FIXTURES

BASE_MODEL = FIXTURES / "transformer"
SHORT_SEARCH = {"beam": 1, "max_length_ratio": 0, "max_length_margin": 3}
DATA = {"source_lang": "en", "target_lang": "de", "train": str(FIXTURES / "train")}


@pytest.fixture(scope="module")
def t5_directory(tmp_path_factory):
    pytest.importorskip("transformers")
    save_random_model("t5", directory := tmp_path_factory.mktemp("t5"))
    return directory


def load_confident_model():
    """Return the base model with sharpened logits, so that it has confident tokens whatever it has learned."""
    base_model = load_model(BASE_MODEL)
    base_model.model.decoder.norm.weight.data *= 10
    return base_model


def perturb_model(model):
    torch.manual_seed(0)
    perturbed_model = copy.deepcopy(model)
    for parameter in perturbed_model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.3
    return perturbed_model


@pytest.mark.parametrize(("source_lang", "text", "sentence_count"), [("de", "general", 40), ("xx", "validation", 1)])
def test_drift_is_zero_only_for_the_base_model(source_lang, text, sentence_count):
    model, tokenizer, metadata, _ = load_confident_model()
    translator = Translator(model, tokenizer, metadata.model_copy(update={"source_lang": source_lang}))
    probe = DriftProbe(translator, ["A dog runs.", " "])
    expected = {"text": text, "sentence_count": sentence_count, "changed_tokens": 0, "chrf": 100}
    assert asdict(probe.build_report(translator)) == expected
    assert probe.measure_drift(perturb_model(model)) > 10


def test_validation_interpolates_to_the_drift_limit(tmp_path):
    model, tokenizer, _, _ = load_confident_model()
    overrides = {"output": tmp_path, "training.init_from": BASE_MODEL, "data": DATA, "search": SHORT_SEARCH}
    config = load_config("transformer", overrides)
    base_weights, weights = model.state_dict(), perturb_model(model).state_dict()
    save_tensors(tmp_path / BASE_WEIGHTS_FILE, base_weights, {})
    corpus = InMemoryCorpus.from_pairs([("A dog runs.", "Ein Hund rennt.")])
    validator = FineTuningValidator(config, tokenizer, corpus, torch.device("cpu"), TrainingState(step=1))
    validator.track_drift(base_weights)
    scores = validator.evaluate_weights(weights)
    assert 0 < scores["update_fraction"] < 1
    assert scores["drift"] == validator.drift_probe.measure_drift(validator.translator.model) <= 10
    expected = {name: base_weights[name].lerp(weights[name], scores["update_fraction"]) for name in weights}
    torch.testing.assert_close(validator.translator.model.state_dict(), expected)
    (tmp_path / BASE_WEIGHTS_FILE).unlink()
    with pytest.raises(UserError, match=r"base\.safetensors is missing"):
        validator.evaluate_weights(weights)


def test_replay_loss_is_seeded_and_zero_only_for_the_base_model():
    model, tokenizer, metadata, _ = load_model(BASE_MODEL)
    replay, perturbed_model = SelfReplay(Translator(model, tokenizer, metadata), 256), perturb_model(model)
    assert replay.compute_loss(copy.deepcopy(model), [1]).item() == pytest.approx(0, abs=1e-5)
    first_loss, repeated_loss, other_loss = (replay.compute_loss(perturbed_model, [seed]).item() for seed in (1, 1, 2))
    assert 0.01 < first_loss == repeated_loss != other_loss


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, {"max_drift": 10, "self_replay": 1, "epochs": 3, "dropout": True}),
        ({"data.replay": "old"}, {"max_drift": 10, "self_replay": 0}),
        ({"data.target_lang": "fr"}, {"max_drift": None, "self_replay": 0, "epochs": 30}),
    ],
)
def test_defaults_depend_on_the_base_model_and_the_task(overrides, expected):
    config = load_config("transformer", {"training.init_from": BASE_MODEL, "data": DATA} | overrides)
    assert config.training.model_dump(include=set(expected)) == expected


def test_pretrained_model_trains_without_dropout_unless_it_is_set(t5_directory):
    overrides = {"training.init_from": t5_directory, "data": DATA}
    training = load_config("transformer", overrides).training
    assert (training.max_drift, training.freeze, training.dropout) == (10, ["embeddings"], False)
    assert load_config("transformer", overrides | {"model.dropout": 0.2}).training.dropout


def test_multilingual_model_requires_languages(t5_directory):
    with pytest.raises(UserError, match=r"Set data\.source_lang and data\.target_lang"):
        load_config("transformer", {"training.init_from": t5_directory, "data.train": "corpus"})


def test_run_that_predates_the_defaults_resumes_with_its_own_settings(tmp_path):
    tensors, header = load_tensors(BASE_MODEL / CHECKPOINT_FILE, "")
    header["config"]["training"] |= {"init_from": str(BASE_MODEL), "steps": None, "epochs": 30, "validations": 6}
    save_tensors(tmp_path / CHECKPOINT_FILE, tensors, header)
    config = load_config("transformer", {"output": tmp_path, "training.init_from": BASE_MODEL, "data": DATA})
    training = _restore_run_config(config, init_distributed(), overwrite=False).training
    expected = {"max_drift": None, "self_replay": 0, "epochs": 30, "validations": 6, "average": 0.1}
    assert training.model_dump(include=set(expected)) == expected
    assert _restore_run_config(config, init_distributed(), overwrite=True) == config


def test_pretrained_model_gets_languages_and_a_drift_report(t5_directory, tmp_path):
    (tmp_path / "valid.tsv").write_text("A dog runs.\tEin Hund rennt.\n", "utf-8")
    overrides = {"output": tmp_path / "tuned", "training.init_from": t5_directory, "training.steps": 2}
    overrides |= {"search": SHORT_SEARCH, "data.cleaning": None}
    result = nmt.train("transformer", overrides | {"data": DATA | {"valid": str(tmp_path / "valid.tsv")}})
    assert load_model(result.output).metadata.language_pair == ("en", "de")
    assert json.loads((result.output / "result.json").read_bytes())["drift"] == asdict(result.drift)
    assert "Drift on 100 general sentences" in read_model_card(result.output)
