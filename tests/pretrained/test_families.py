"""Parity of each family with transformers: on import, and on export to transformers and CTranslate2."""

import json
import shutil
from functools import cache

import pytest
import torch

from nmt.config.generated import TOKENIZER_FILE
from nmt.errors import UserError
from nmt.interop import convert
from nmt.models import TokenBatch
from nmt.pretrained import resolve_model
from nmt.pretrained.languages import get_target_prefix_ids
from nmt.storage.model_directory import load_model, save_weights
from tests.pretrained.factories import MODEL_KINDS, perturb_weights, save_random_model

SOURCE, TARGET = "The old man sees a child. The dog has heard a girl.", "Der alte Mann sieht ein Kind und einen Hund."
LANGUAGE_PAIR = "en", "de"


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def get_random_model(transformers, tmp_path_factory):
    """Return a function from a model kind to its shared directory and transformers' model."""

    @cache
    def get_random_model(kind):
        directory = tmp_path_factory.mktemp(kind)
        return directory, save_random_model(kind, directory)[0]

    return get_random_model


def encode_pair(tokenizer):
    """Return the ids of `SOURCE` and of `TARGET`, with their prefixes and without EOS."""
    (source_ids,) = tokenizer.encode([SOURCE], "source", tokenizer.get_source_prefix(*LANGUAGE_PAIR))
    (target_ids,) = tokenizer.encode([TARGET], "target", tokenizer.get_target_prefix(*LANGUAGE_PAIR))
    return source_ids, target_ids


@torch.no_grad()
def compute_logits(saved):
    model = saved.model
    batches = (TokenBatch.pack([ids], model.special_ids, model.device) for ids in encode_pair(saved.tokenizer))
    return model.compute_logits(model(*batches))


@torch.no_grad()
def compute_reference_logits(reference, tokenizer):
    (source_ids, target_ids), config = encode_pair(tokenizer), reference.config
    return reference(
        input_ids=torch.tensor([[*source_ids, config.eos_token_id]]),
        decoder_input_ids=torch.tensor([[config.decoder_start_token_id, *target_ids]]),
    ).logits[0]


def assert_logits_match(saved, reference):
    expected = compute_reference_logits(reference, saved.tokenizer)
    torch.testing.assert_close(compute_logits(saved), expected, atol=1e-4, rtol=0)


def save_changed_model(directory, output_directory):
    """Write the model in `directory` as fine-tuning leaves it, with other weights and one language pair. Return it."""
    saved = load_model(resolve_model(directory))
    perturb_weights(saved.model)
    saved = saved._replace(metadata=saved.metadata.model_copy(update={"source_lang": "en", "target_lang": "de"}))
    save_weights(output_directory, *saved)
    (output_directory / TOKENIZER_FILE).write_bytes(saved.tokenizer.model)
    return saved


def copy_with_generation_settings(directory, output_directory, **settings):
    path = shutil.copytree(directory, output_directory) / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | settings))
    return output_directory


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_imported_logits_match(kind, get_random_model):
    directory, reference = get_random_model(kind)
    saved = load_model(resolve_model(directory))
    assert_logits_match(saved, reference)
    assert saved.metadata.model.tie_embeddings == ("input" if kind in ("t5-v1.1", "madlad") else True)
    assert saved.metadata.language_pair == ("", "")


@pytest.mark.parametrize(
    ("kind", "overrides"),
    [
        ("t5", {"feed_forward_proj": "gated-silu", "layer_norm_epsilon": 0.01}),
        ("bart", {"tie_word_embeddings": False, "activation_function": "gelu_new"}),
        ("nllb", {"tie_word_embeddings": False, "scale_embedding": False}),
    ],
)
def test_unusual_configs_match_in_both_directions(kind, overrides, transformers, tmp_path):
    reference, _ = save_random_model(kind, tmp_path / "original", **overrides)
    saved = load_model(resolve_model(tmp_path / "original"))
    assert_logits_match(saved, reference)
    convert(tmp_path / "original", tmp_path / "exported", "transformers")
    assert_logits_match(saved, transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "exported"))


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_transformers_export_matches_and_keeps_the_language_pair(kind, get_random_model, transformers, tmp_path):
    saved = save_changed_model(get_random_model(kind)[0], tmp_path / "run")
    convert(tmp_path / "run", exported := tmp_path / "exported", "transformers")
    reference, loading_info = transformers.AutoModelForSeq2SeqLM.from_pretrained(exported, output_loading_info=True)
    assert not any(loading_info.values())
    assert_logits_match(saved, reference)

    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    inputs = tokenizer(getattr(reference.config, "prefix", "") + SOURCE, return_tensors="pt")
    assert inputs["input_ids"][0, :-1].tolist() == encode_pair(saved.tokenizer)[0]
    target_prefix = saved.tokenizer.get_target_prefix(*LANGUAGE_PAIR)
    output_ids = reference.generate(**inputs, max_length=4, num_beams=1)[0, 1:].tolist()
    assert output_ids[: len(target_prefix)] == target_prefix

    reimported = load_model(resolve_model(exported))
    torch.testing.assert_close(reimported.model.state_dict(), saved.model.state_dict())
    assert reimported.metadata.model == saved.metadata.model
    assert reimported.metadata.language_pair == {"bart": ("", ""), "madlad": ("", "de")}.get(kind, LANGUAGE_PAIR)
    convert(tmp_path / "run", exported, "transformers", overwrite=True)


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_ctranslate2_export_matches(kind, get_random_model, tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    saved = save_changed_model(get_random_model(kind)[0], tmp_path / "run")
    convert(tmp_path / "run", tmp_path / "exported", "ctranslate2")
    translator = ctranslate2.Translator(str(tmp_path / "exported"), compute_type="float32", intra_threads=1)
    tokenizer, logits = saved.tokenizer, compute_logits(saved)
    source_ids, target_ids = ([*ids, tokenizer.special_ids.eos] for ids in encode_pair(tokenizer))
    (result,) = translator.score_batch(*([[tokenizer.pieces[i] for i in ids]] for ids in (source_ids, target_ids[:-1])))
    logits[:, list(set(tokenizer.suppressed_ids) - get_target_prefix_ids(tokenizer))] = -torch.inf
    expected = logits.log_softmax(1)[range(len(target_ids)), target_ids]
    assert result.log_probs == pytest.approx(expected.tolist(), abs=1e-3)
    assert (tmp_path / "exported" / "tokenizer_config.json").is_file()


@pytest.mark.parametrize("kind", ["t5", "mbart-50"])
@pytest.mark.parametrize("renormalize", [False, True])
def test_suppressed_tokens_leave_the_softmax_only_with_renormalize_logits(
    kind, renormalize, get_random_model, tmp_path
):
    directory, reference = get_random_model(kind)
    settings = {"suppress_tokens": [20], "bad_words_ids": [[21]], "renormalize_logits": renormalize, "num_beams": 5}
    saved = load_model(resolve_model(copy_with_generation_settings(directory, tmp_path / "model", **settings)))
    assert {20, 21} <= set(saved.tokenizer.suppressed_ids) and saved.metadata.search.beam == 5
    expected = compute_reference_logits(reference, saved.tokenizer)
    expected[:, [20, 21] if renormalize else []] = -torch.inf
    torch.testing.assert_close(compute_logits(saved).softmax(1), expected.softmax(1), atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(("kind", "tag"), [("nllb", "fra_Latn"), ("m2m-100", "__fr__"), ("mbart-50", "fr_XX")])
def test_forced_bos_token_sets_the_default_target_language(kind, tag, get_random_model, tmp_path):
    directory, _ = get_random_model(kind)
    tag_id = load_model(resolve_model(directory)).tokenizer.pieces.index(tag)
    directory = copy_with_generation_settings(directory, tmp_path / "model", forced_bos_token_id=tag_id)
    assert load_model(resolve_model(directory)).metadata.language_pair == ("", "fr")


def test_import_options_store_a_supported_language_pair(get_random_model, tmp_path):
    directory, _ = get_random_model("t5")
    with pytest.raises(UserError, match="Supported pairs: en to de"):
        convert(directory, tmp_path / "output", "nmt", source_lang="en", target_lang="ja")
    with pytest.raises(UserError, match="--valid requires one language pair"):
        convert(directory, tmp_path / "output", "nmt", valid="corpus")
    convert(directory, tmp_path / "output", "nmt", source_lang="en", target_lang="fr")
    assert load_model(tmp_path / "output").metadata.language_pair == ("en", "fr")
