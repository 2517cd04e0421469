"""Equivalence with transformers for imported and exported models. No other test module imports transformers."""

import json
import runpy
from pathlib import Path

import pytest
import safetensors.torch
import torch

from nmt import Translator
from nmt.backends.cpu.lowering import is_fully_lowerable
from nmt.config import parse_config
from nmt.interop import convert
from nmt.interop.huggingface import export_model
from nmt.models import ModelConfig, Seq2Seq
from nmt.storage.model_directory import load_model
from tests.model_factories import build_tiny_model_settings
from tests.test_docs import extract_code_blocks

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures" / "format-2"
SOURCES = ["The dog sleeps.", "A  ﬁne Ｃat… sees 10² größer Жж 🙂 birds", "?", "The old man sees a child. " * 4]
TARGETS = ["Der Hund schläft.", "Eine Katze sieht Ж …", "Ja", "Der alte Mann sieht ein Kind. " * 4]
pytestmark = pytest.mark.filterwarnings("ignore:Recommended")


@pytest.fixture(scope="module")
def opus():
    """Import the `opus` module lazily, so that test collection does not load transformers."""
    pytest.importorskip("transformers")
    from tests.interop import opus

    return opus


@pytest.fixture(scope="module")
def assert_matches_transformers(opus):
    check_script = runpy.run_path(ROOT / "scripts" / "check_marian.py")

    def assert_matches_transformers(translator, model_directory, sources=SOURCES, targets=TARGETS, max_length=8):
        model, loading_info = opus.MarianMTModel.from_pretrained(
            model_directory, output_loading_info=True, dtype=torch.float32
        )
        assert not any(loading_info.values())
        tokenizer = opus.MarianTokenizer.from_pretrained(model_directory)
        assert check_script["compute_max_logit_difference"](translator, model, tokenizer, sources, targets) < 1e-4
        translations = check_script["decode_with_nmt"](translator, sources, max_length)
        assert translations == check_script["decode_with_transformers"](model, tokenizer, sources, max_length)
        return translations

    return assert_matches_transformers


def perturb_parameters(model):
    """Add noise to the parameters of `model`, since biases of 0 and norm weights of 1 would mask swapped parameters."""
    torch.manual_seed(1)
    for name, tensor in model.state_dict().items():
        if "positions" not in name:
            tensor += 0.1 * torch.randn_like(tensor)
    return model


def import_translator(model_directory):
    convert(model_directory, model_directory / "imported", to="nmt")
    return Translator.load(model_directory / "imported", "cpu")


def test_imported_trained_model_matches_transformers(opus, assert_matches_transformers, tmp_path):
    model, tokenizer = opus.build_marian_model(tmp_path, tags=opus.LANGUAGE_TAGS)
    opus.train_marian_model(model, tokenizer, step_count=60)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    sources, targets = (lines[:20] for lines in opus.read_sample_pairs("test"))
    sources = [f"{opus.LANGUAGE_TAGS[index % 4 == 0]} {line}" for index, line in enumerate(sources)]
    translator = import_translator(tmp_path)
    texts = list(
        map(
            tokenizer.convert_tokens_to_string,
            assert_matches_transformers(translator, tmp_path, sources, targets, max_length=30),
        )
    )
    greedy_options = {"beam": 1, "mode": "exact", "max_length_ratio": 0, "max_length_margin": 30}
    assert [translation.text for translation in translator.translate(sources, **greedy_options)] == texts and len(
        set(texts)
    ) > 5
    assert translator.metadata.search.beam == 3 and is_fully_lowerable(translator.model)


@pytest.mark.parametrize(
    ("overrides", "is_tied"),
    [
        ({"activation_function": "relu", "encoder_layers": 2, "decoder_attention_heads": 1}, True),
        ({"activation_function": "gelu", "scale_embedding": False, "decoder_layers": 2}, True),
        ({"separate_vocabs": True, "scale_embedding": False}, False),
        ({"tie_word_embeddings": False, "d_model": 18, "decoder_start_token_id": 0}, False),
    ],
    ids=["relu", "gelu", "two vocabularies", "untied"],
)
def test_imported_variants_match_transformers(overrides, is_tied, opus, assert_matches_transformers, tmp_path):
    model, _ = opus.build_marian_model(tmp_path, **overrides)
    model.generation_config.decoder_start_token_id = model.config.decoder_start_token_id
    perturb_parameters(model).save_pretrained(tmp_path)
    translator = import_translator(tmp_path)
    assert_matches_transformers(translator, tmp_path)
    assert translator.model.config.tie_embeddings == is_tied
    assert is_fully_lowerable(translator.model) == ("d_model" not in overrides)
    (score,) = translator.score(SOURCES[:1], TARGETS[:1])  # Detects an extra token in the softmax.
    inputs = opus.MarianTokenizer.from_pretrained(tmp_path)(SOURCES[:1], text_target=TARGETS[:1], return_tensors="pt")
    if model.config.decoder_start_token_id == model.config.pad_token_id:  # OPUS-MT's <pad> is outside the softmax.
        model.final_logits_bias[0, model.config.pad_token_id] = -torch.inf
    assert score.score == pytest.approx(-model(**inputs).loss.item(), abs=1e-4)


def test_legacy_file_layout_is_imported(opus, assert_matches_transformers, tmp_path):
    """The legacy layout is an fp16 pickle with all tied embeddings and the sinusoids, and no generation config."""
    model, _ = opus.build_marian_model(tmp_path)
    perturb_parameters(model).half().float().save_pretrained(tmp_path)
    safetensors_translator = import_translator(tmp_path)
    assert_matches_transformers(safetensors_translator, tmp_path)
    torch.save(model.half().state_dict(), tmp_path / "pytorch_model.bin")
    config = json.loads((tmp_path / "config.json").read_bytes())
    config |= {"num_beams": 6, "bad_words_ids": [[config["pad_token_id"]], [7]], "normalize_before": False}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for name in ("model.safetensors", "generation_config.json"):
        (tmp_path / name).unlink()
    convert(tmp_path, tmp_path / "old", to="nmt")
    legacy_model = load_model(tmp_path / "old")
    torch.testing.assert_close(
        legacy_model.model.state_dict(), safetensors_translator.model.state_dict(), atol=0, rtol=0
    )
    (suppressed_id,) = set(legacy_model.tokenizer.suppressed_ids) - set(safetensors_translator.tokenizer.suppressed_ids)
    assert json.loads((tmp_path / "vocab.json").read_bytes())[legacy_model.tokenizer.pieces[suppressed_id]] == 7
    assert legacy_model.metadata.search.beam == 6


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"tie_embeddings": False, "encoder.activation": "gelu", "decoder.activation": "gelu"},
        {"decoder.attention": {"score": "dot", "kv_heads": 2, "bias": True}, "encoder.self_attention.heads": 1},
    ],
    ids=["preset", "untied", "grouped"],
)
def test_export_import_round_trip_matches_transformers(overrides, assert_matches_transformers, tmp_path):
    saved = load_model(FIXTURES / "marian")
    config = parse_config(ModelConfig, build_tiny_model_settings("marian", overrides))
    model = perturb_parameters(Seq2Seq(config, len(saved.tokenizer), saved.tokenizer.special_ids)).eval()
    export_model(saved._replace(model=model), tmp_path)
    assert_matches_transformers(Translator(model, saved.tokenizer, saved.metadata), tmp_path)
    assert_matches_transformers(import_translator(tmp_path), tmp_path)


def test_documented_transformers_example_runs_reexported_model(opus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convert(FIXTURES / "imported", "en-de-hf", to="transformers")
    assert safetensors.safe_open("en-de-hf/model.safetensors", "pt").metadata() == {"format": "pt"}
    (example,), namespace = (
        [block for block in extract_code_blocks("docs/converting.md", "python") if "transformers" in block],
        {},
    )
    exec(example.replace('["A', '[">>deu<< A').replace("**inputs", "**inputs, num_beams=1"), namespace)
    (translation,) = Translator.load(FIXTURES / "imported", "cpu").translate(
        namespace["sentences"], beam=1, mode="exact"
    )
    assert namespace["translations"] == [translation.text]
