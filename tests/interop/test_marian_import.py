"""Marian import without transformers installed, and use of the imported model.

The fixture was trained with tests/interop/opus.py: `>>deu<<` translates, and `>>eng<<` copies the first word.
"""

import json
import os
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import safetensors.torch
import torch

import nmt
from nmt.alignment.token_offsets import TokenOffsetMapper
from nmt.backends.cpu.kernels import elementwise
from nmt.cli.convert import main
from nmt.config import parse_config
from nmt.errors import UserError
from nmt.interop import convert
from nmt.interop.huggingface import find_unsupported_family_settings
from nmt.io.files import get_bundled_path
from nmt.models import ModelConfig
from nmt.pretrained import resolve_model
from nmt.pretrained.families.marian import MarianFamily
from nmt.storage.model_card import read_model_card
from nmt.storage.model_directory import load_inference_profile, load_model
from nmt.training import load_config
from tests.model_factories import build_tiny_model_settings
from tests.network import forbid_network  # noqa: F401 (a fixture)

IMPORTED_MODEL = Path(__file__).parents[1] / "fixtures" / "format-2" / "imported"
FRIEND_SOURCE, DOG_SOURCE = "The friend has bought a ball.", "The dog has heard a beautiful girl."
FRIEND_TARGET, DOG_TARGET = "Der Freund hat einen Ball gekauft.", "Der Hund hat ein schönes Mädchen gehört."


@pytest.fixture(scope="module")
def translator():
    return nmt.Translator.load(IMPORTED_MODEL, "cpu")


@pytest.fixture
def marian_directory(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    convert(IMPORTED_MODEL, tmp_path / "marian", to="transformers")
    return tmp_path / "marian"


def run_import(source, *extra_arguments):
    return main([str(source), str(Path(source).parent / "imported"), "--to", "nmt", *extra_arguments])


def translate_texts(translator, lines, **search_options):
    return [translation.text for translation in translator.translate(lines, **search_options)]


def test_language_tag_applies_to_every_sentence_of_a_line(translator):
    lines = [f">>deu<< {FRIEND_SOURCE} {DOG_SOURCE}", f">>eng<<{FRIEND_SOURCE} {DOG_SOURCE}", "", ">>deu<< "]
    assert translate_texts(translator, lines) == [f"{FRIEND_TARGET} {DOG_TARGET}", "The The", "", ""]
    assert translate_texts(translator, [f">>deu<< {DOG_SOURCE}"], split_sentences=False) == [DOG_TARGET]
    assert translate_texts(translator, [f">>deu<< {FRIEND_SOURCE} {DOG_SOURCE}"], top_k=1) == [
        f"{FRIEND_TARGET} {DOG_TARGET}"
    ]


def test_sentence_separator_depends_on_language_tag(marian_directory):
    (marian_directory / "vocab.json").write_text(
        (marian_directory / "vocab.json").read_text().replace(">>eng<<", ">>cmn_Hans<<")
    )
    convert(marian_directory, marian_directory.parent / "imported", to="nmt", target_lang="zh")
    lines = [f"{FRIEND_SOURCE} {DOG_SOURCE}", f">>deu<< {FRIEND_SOURCE} {DOG_SOURCE}"]
    assert translate_texts(nmt.Translator.load(marian_directory.parent / "imported", "cpu"), lines) == [
        "TheThe",
        f"{FRIEND_TARGET} {DOG_TARGET}",
    ]


def test_imported_model_supports_markup_and_glossary(translator):
    line = ">>deu<< The <b>friend</b> has bought a ball."
    assert translate_texts(translator, [line], glossary={"ball": "Hut"}) == ["Der <b>Freund</b> hat einen Hut gekauft."]


@pytest.mark.parametrize(
    ("line", "expected_message"), [(DOG_SOURCE, "must start with a tag"), (f">>fra<< {DOG_SOURCE}", "no language tag")]
)
def test_missing_or_unknown_language_tag_raises(translator, line, expected_message):
    lines = [f">>deu<< {DOG_SOURCE}", line]
    for call in (translator.translate, lambda lines: translator.score(lines, lines)):
        with pytest.raises(UserError, match=f"Line 2.*{expected_message}.*>>deu<< >>eng<<"):
            call(lines)
    with pytest.raises(UserError, match=expected_message):
        translator.aligner.align([(line, DOG_TARGET)])


def test_target_lang_sets_default_language_tag(marian_directory, capsys):
    assert run_import(marian_directory, "--target-lang", "fr") == 1
    assert "no tag for fr. Choose from: >>deu<< >>eng<<" in capsys.readouterr().err
    assert run_import(marian_directory, "--target-lang", "de") == 0
    imported_translator = nmt.Translator.load(marian_directory.parent / "imported", "cpu")
    assert translate_texts(imported_translator, [DOG_SOURCE, f">>eng<< {DOG_SOURCE}"]) == [DOG_TARGET, "The"]
    assert imported_translator.metadata.language_pair == ("en", "de")


def test_unknown_characters_are_copied_from_source(translator):
    tokenizer = translator.tokenizer
    (ids,) = tokenizer.encode(["Der Ж Hund 猫犬."], "target")
    assert ids.count(translator.tokenizer.special_ids.unk) == 2
    assert tokenizer.decode(ids, source=">>deu<< The Ж dog 猫犬.") == "Der Ж Hund 猫犬."
    assert tokenizer.decode(ids) == "Der Hund ."
    assert translate_texts(translator, [f">>deu<< {DOG_SOURCE} Ω"], split_sentences=False) == [f"{DOG_TARGET} Ω"]


@pytest.mark.parametrize("tag", ["", " >>deu<< "])
def test_token_spans_refer_to_unnormalized_text(translator, tag):
    offset_mapper, text = (
        TokenOffsetMapper(translator.tokenizer.with_target_language("de")),
        f"{tag}Ｔhe ЖЖ  ﬁne 🙂 dog… 猫",
    )
    (ids,) = offset_mapper.encode([text])
    token_spans = offset_mapper.get_token_spans(text, ids)
    assert token_spans[0].text == tag.strip()
    assert [
        span.text for span, i in zip(token_spans, ids, strict=True) if i == translator.tokenizer.special_ids.unk
    ] == ["ЖЖ", "🙂", "猫"]
    assert {"Ｔhe", "dog", "…"} <= {span.text for span in token_spans}


def test_word_alignment_excludes_language_tag(translator):
    (translation,) = translator.translate([f">>deu<< {DOG_SOURCE}"], alignments=True)
    (forced_alignment,) = translator.aligner.align([(f">>deu<< {DOG_SOURCE}", DOG_TARGET)])
    for alignment in (translation.segments[0].alignment, forced_alignment):
        links = {(alignment.source_words[i].text, alignment.target_words[j].text) for i, j in alignment.links}
        assert {("dog", "Hund"), ("girl.", "Mädchen")} <= links and ">>deu<<" not in dict(links)


def test_valid_option_selects_inference_profile(marian_directory, capsys):
    assert run_import(marian_directory, "--target-lang", "de", "--valid", "nowhere.tsv") == 1
    assert "nowhere.tsv" in capsys.readouterr().err and not (marian_directory.parent / "imported").exists()
    assert run_import(marian_directory, "--target-lang", "de", "--valid", str(get_bundled_path("data") / "valid")) == 0
    profile, model_card = (
        load_inference_profile(marian_directory.parent / "imported"),
        read_model_card(marian_directory.parent / "imported"),
    )
    imported_translator = nmt.Translator.load(marian_directory.parent / "imported", "cpu")
    assert imported_translator.resolve_decoding_config().mode == profile.mode != "exact"
    assert f"| {profile.mode} | {profile.trials[-1]['bleu']:.2f} |" in model_card and "| exact |" in model_card
    assert imported_translator.tokenizer.pieces.index("▁dog") not in profile.shortlist.common
    assert translate_texts(imported_translator, [FRIEND_SOURCE, DOG_SOURCE], mode="shortlist") == [
        FRIEND_TARGET,
        DOG_TARGET,
    ]

    assert run_import(marian_directory, "--target-lang", "de") == 1
    assert "--overwrite" in capsys.readouterr().err


def test_fine_tuning_reuses_tokenizer_and_requires_no_tags(short_run_overrides, tmp_path):
    settings = {key: value for key, value in short_run_overrides.items() if not key.startswith(("model", "search"))}
    settings |= {"training.init_from": IMPORTED_MODEL, "training.steps": 4, "training.validations": 1}
    result = nmt.train("transformer-base", settings)
    assert result.before.bleu > 40 and result.scores.bleu > 40
    assert json.loads((result.output / "result.json").read_bytes())["before"] == asdict(result.before)
    assert translate_texts(nmt.Translator.load(result.output, "cpu"), [DOG_SOURCE]) == [DOG_TARGET]
    model_card = read_model_card(result.output)
    assert "Imported from `tiny-en-gmw`" in model_card and "before fine-tuning" in model_card
    assert os.fspath(tmp_path.parent) not in model_card and IMPORTED_MODEL.parent.name not in model_card
    training_config = load_config(result.output / "config.yaml").training
    assert (training_config.optimizer, training_config.learning_rate) == ("adam", 1e-4)
    assert load_config("transformer", settings | {"training.learning_rate": 0.01}).training.learning_rate == 0.01
    assert nmt.train("transformer-base", settings | {"training.steps": 6}).steps == 6


def test_imported_model_exports_to_ctranslate2(tmp_path, monkeypatch):
    pytest.importorskip("ctranslate2")
    from tests.test_docs import extract_code_blocks

    monkeypatch.chdir(tmp_path)
    convert(IMPORTED_MODEL, "en-de-ct2", to="ctranslate2")
    namespace = {}
    exec(extract_code_blocks("docs/converting.md", "python")[-1].replace("tokenizer.model", "source.spm"), namespace)
    target = namespace["sentencepiece"].SentencePieceProcessor(model_file="en-de-ct2/target.spm")
    ct2_translator = namespace["ctranslate2"].Translator("en-de-ct2", compute_type="float32")
    source = [">>deu<<", *namespace["tokenizer"].encode(DOG_SOURCE, out_type=str)]
    assert target.decode(ct2_translator.translate_batch([source], beam_size=1)[0].hypotheses[0]) == DOG_TARGET
    (ct2_score,) = ct2_translator.score_batch([source], [target.encode(FRIEND_TARGET, out_type=str)])
    (nmt_score,) = nmt.Translator.load(IMPORTED_MODEL, "cpu").score([f">>deu<< {DOG_SOURCE}"], [FRIEND_TARGET])
    assert sum(ct2_score.log_probs) == pytest.approx(nmt_score.log_prob, abs=1e-3)


def test_default_language_tag_survives_export(marian_directory, tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    convert(marian_directory, tmp_path / "imported", to="nmt", target_lang="de")
    for to in ("transformers", "ctranslate2"):
        convert(tmp_path / "imported", tmp_path / to, to)
    assert json.loads((tmp_path / "transformers" / "config.json").read_bytes())["prefix"] == ">>deu<< "
    tokenizer = load_model(resolve_model(tmp_path / "transformers")).tokenizer
    assert tokenizer.default_language_tag == ">>deu<<"
    (source,) = tokenizer.encode([DOG_SOURCE], prefix=[])
    ct2_translator = ctranslate2.Translator(str(tmp_path / "ctranslate2"), compute_type="float32")
    (result,) = ct2_translator.translate_batch([[tokenizer.pieces[i] for i in source]], beam_size=1)
    assert tokenizer.decode(list(map(tokenizer.pieces.index, result.hypotheses[0]))) == DOG_TARGET


def test_ctranslate2_export_never_generates_padding(tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    from nmt.interop.ctranslate2 import export_model

    saved = load_model(IMPORTED_MODEL)
    saved.model.output_bias.data[saved.tokenizer.special_ids.pad] = 100
    export_model(saved, tmp_path)
    (result,) = ctranslate2.Translator(str(tmp_path)).translate_batch([[">>deu<<", "▁The"]], max_decoding_length=5)
    assert result.hypotheses[0] and "<pad>" not in result.hypotheses[0]


def test_activation_kernels_match_pytorch():
    x = torch.cat([torch.linspace(-12, 12, 1600), torch.tensor([-1e4, -90, 90, 1e4] * 4)]).view(-1, 16)
    for kernel, reference in ((elementwise.swish, torch.nn.SiLU()), (elementwise.gelu, torch.nn.GELU())):
        torch.testing.assert_close(
            torch.from_numpy(kernel(x.numpy())), reference(x.double()).float(), atol=1e-6, rtol=1e-6
        )


def test_hub_import_downloads_only_required_files(marian_directory, tmp_path, monkeypatch, capsys):
    (marian_directory / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    (marian_directory / "pytorch_model.bin").touch()
    (cache_directory := tmp_path / "cache").mkdir()

    def download_snapshot(name, allow_patterns, **options):
        if name != "someone/opus-mt":
            raise ValueError("404 Client Error")
        for path in (marian_directory / pattern for pattern in allow_patterns if (marian_directory / pattern).exists()):
            shutil.copy(path, cache_directory)
        return cache_directory

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    monkeypatch.chdir(tmp_path)
    convert("hf:someone/opus-mt", "imported", to="nmt")
    assert "`someone/opus-mt`" in read_model_card(Path("imported")) and "cc-by-4.0" in read_model_card(Path("imported"))
    assert not (cache_directory / "pytorch_model.bin").exists()
    with pytest.raises(UserError, match=r"could not be downloaded.*404"):
        convert("hf:someone/other", "other", to="nmt")


@pytest.mark.usefixtures("forbid_network")
@pytest.mark.parametrize("to", ["nmt", "transformers"])
def test_name_without_hub_prefix_raises_without_network_access(tmp_path, monkeypatch, to):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="write hf:clients/model"):
        convert("clients/model", "output", to=to)


def make_json_editor(**overrides):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_bytes()) | overrides))


def make_tensor_editor(overrides):
    def edit_tensors(path):
        tensors = safetensors.torch.load(path.read_bytes()) | overrides
        safetensors.torch.save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)

    return edit_tensors


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:100])


def replace_with_object_pickle(path):
    path.unlink()
    torch.save({"weight": Path()}, path.with_name("pytorch_model.bin"))


@pytest.mark.parametrize(
    ("file_name", "corrupt_file", "expected_message"),
    [
        *((name, Path.unlink, name) for name in ("config.json", "vocab.json", "target.spm", "model.safetensors")),
        *((name, truncate_file, name) for name in ("config.json", "vocab.json", "source.spm", "model.safetensors")),
        ("model.safetensors", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "lfs pull"),
        ("model.safetensors", replace_with_object_pickle, "other than tensors"),
        (
            "model.safetensors",
            make_tensor_editor({"model.decoder.layers.0.fc1.bias": None}),
            "no tensor model.decoder.layers.0",
        ),
        ("model.safetensors", make_tensor_editor({"final_logits_bias": torch.zeros(1, 5)}), "shapes"),
        (
            "model.safetensors",
            make_tensor_editor({"model.encoder.embed_positions.weight": torch.ones(9, 32)}),
            "learned",
        ),
        (
            "model.safetensors",
            make_tensor_editor({"model.encoder.layers.0.fc1.bias": torch.zeros(64) / 0}),
            "not finite",
        ),
        ("config.json", make_json_editor(model_type="bert"), "type 'bert'"),
        ("config.json", make_json_editor(activation_function="tanh"), "activation_function"),
        ("config.json", make_json_editor(d_model=2**30), "shapes"),
        ("config.json", make_json_editor(encoder_ffn_dim=2**40), "shapes"),
        ("config.json", make_json_editor(encoder_layers=10**9), "no tensor model.encoder.layers.1"),
        ("vocab.json", make_json_editor(extra_token=9999), "belongs to this model"),
        ("vocab.json", make_json_editor(extra_token=9), "the same id"),
        ("tokenizer_config.json", make_json_editor(added_tokens_decoder={"272": {"content": "foo"}}), "added tokens"),
    ],
)
def test_invalid_model_is_rejected_with_cause(file_name, corrupt_file, expected_message, marian_directory, capsys):
    corrupt_file(marian_directory / file_name)
    assert run_import(marian_directory) == 1
    assert expected_message in capsys.readouterr().err and not (marian_directory.parent / "imported").exists()


def test_unsupported_generation_settings_log_a_warning(marian_directory, capsys):
    make_json_editor(no_repeat_ngram_size=3, repetition_penalty=1.0)(marian_directory / "generation_config.json")
    make_json_editor(source_lang="opus-mt-tc-big-en")(marian_directory / "tokenizer_config.json")
    assert run_import(marian_directory) == 0
    assert "ignores no_repeat_ngram_size, so" in capsys.readouterr().err
    assert load_model(marian_directory.parent / "imported").metadata.source_lang == "en"


def test_conversion_does_not_overwrite_input_or_training_run(marian_directory, tmp_path):
    run_directory = shutil.copytree(IMPORTED_MODEL.parent / "marian", tmp_path / "run")
    for source, output, to in [
        (marian_directory, marian_directory, "nmt"),
        (run_directory, run_directory, "transformers"),
        (marian_directory, run_directory, "nmt"),
    ]:
        original_weights = (output / "model.safetensors").read_bytes()
        with pytest.raises(UserError, match="Name another output directory"):
            convert(source, output, to, overwrite=True)
        assert (output / "model.safetensors").read_bytes() == original_weights


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("encoder.norm", "pre"), ("decoder.positions", "rotary"), ("encoder.positions", "learned")),
        *(("decoder.activation", "gelu"), ("decoder.attention.score", "cosine"), ("encoder.type", "recurrent")),
        *(("encoder.norm_type", "rms"), ("decoder.norm_epsilon", 0.1), ("decoder.attention.head_dim", 2)),
        *(("encoder.gated_feed_forward", True), ("decoder.feed_forward_bias", False), ("encoder.embedding_norm", True)),
    ],
)
def test_export_error_names_only_the_unsupported_setting(key, value):
    (reason,) = find_unsupported_family_settings(
        parse_config(ModelConfig, build_tiny_model_settings("marian", {key: value})), MarianFamily
    )
    assert reason.startswith(f"model.{key} is {value}, and")


def test_export_error_for_default_preset_suggests_marian_preset(training_result, tmp_path):
    with pytest.raises(UserError, match=r"(?s)model.decoder.positions is rotary.*`marian` preset"):
        convert(training_result.output, tmp_path / "out", to="transformers")
    assert not (tmp_path / "out").exists()
