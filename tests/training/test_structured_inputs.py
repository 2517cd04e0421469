"""End-to-end tests of the presets with structured inputs: training, translation and figures."""

import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

import nmt
from nmt.backends.cpu.lowering import is_fully_lowerable
from nmt.cli import align, convert, translate
from nmt.data import load_splits, train_tokenizer
from nmt.errors import UserError
from nmt.inputs.document_context import SourceText
from nmt.training import load_config
from nmt.training.run_directory import read_metrics
from nmt.training.trainer import Trainer

COLORS = {"red": "rot", "blue": "blau", "green": "grün"}
SMALL_MODEL_OVERRIDES = {
    "hierarchical": {"model.encoder.base.layers": 1, "model.encoder.heads": 1, "model.encoder.sentences": 2},
    "hierarchical-classifier": {},
    "nested": {"model.encoder.base.layers": 1},
    "memory": {"model.encoder.linear_start": 2},
    "captioning": {"model.encoder.size": 4, "model.encoder.grid": 2, "model.encoder.channels": 4},
}


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    """Write corpora whose target is the color in the previous line, in the source line or in the source image."""
    corpus_directory, generator = tmp_path_factory.mktemp("structured"), np.random.default_rng(0)
    rows = {"documents": [], "stories": [], "images": []}
    for index, color in enumerate(generator.choice(list(COLORS), 60).tolist()):
        rows["documents"] += [(f"It is {color}.", "Gut.", index), ("Which?", f"{COLORS[color]}.", index)]
        rows["stories"].append((f"Look at box {index}. It is {color}. Which colour is it?", COLORS[color], index))
        rows["images"].append((f"{index}.png", f"ganz {COLORS[color]}", index))
        Image.new("RGB", (6, 5), color).save(corpus_directory / f"{index}.png")
    for name, corpus in rows.items():
        for extension, column in zip(("en", "de", "doc"), zip(*corpus, strict=True), strict=True):
            (corpus_directory / f"{name}.{extension}").write_text("".join(f"{cell}\n" for cell in column), "utf-8")
    return corpus_directory


def build_settings(preset, corpus_directory):
    corpus = corpus_directory / {"hierarchical": "documents", "captioning": "images"}.get(preset, "stories")
    data = {"source_lang": "en", "target_lang": "de", "train": corpus, "valid": corpus}
    data |= {"source_folder": corpus_directory} if preset == "captioning" else {}
    training = {"steps": 40 if preset in ("hierarchical", "captioning") else 4, "batch_tokens": 200, "validations": 1}
    training |= {"learning_rate": 0.02, "metric": "exact_match", "device": "cpu", "r_drop": 0}
    search = {"max_length_ratio": 0, "max_length_margin": 4}
    common_overrides = {"output": corpus_directory / preset, "data": data, "training": training, "search": search}
    model = {"model.dim": 32, "model.decoder.layers": 1, "model.dropout": 0}
    heads = {
        f"model.{key}.heads": 1
        for key in ("encoder.base.self_attention", "decoder.self_attention", "decoder.attention")
    }
    return common_overrides | model | SMALL_MODEL_OVERRIDES[preset] | (heads if preset == "hierarchical" else {})


@pytest.fixture(scope="module")
def train_preset(corpus_directory):
    results = {}

    def train_cached(preset):
        if preset not in results:
            results[preset] = nmt.train(preset, build_settings(preset, corpus_directory))
        return results[preset]

    return train_cached


def get_source_lines(preset, corpus_directory):
    if preset == "captioning":
        return [str(corpus_directory / "0.png"), str(corpus_directory / "1.png")]
    return ["It is red.", "Which?"] if preset == "hierarchical" else ["Why?", "Look, $$ <b>. It is red. Which is it?"]


@pytest.mark.parametrize("preset", ["hierarchical", "captioning"])
def test_target_is_learned_from_the_context_or_image(train_preset, preset):
    result = train_preset(preset)
    assert result.scores.exact_match == 100
    assert [record["exact_match"] for record in read_metrics(result.output) if record["event"] == "valid"][-1] == 100


@pytest.mark.parametrize("preset", SMALL_MODEL_OVERRIDES)
def test_hierarchical_attention_is_batch_invariant_and_exported(
    train_preset, corpus_directory, preset, tmp_path, capsysbinary
):
    output, lines = train_preset(preset).output, get_source_lines(preset, corpus_directory)
    translator = nmt.Translator.load(output, "cpu")
    long_line = lines[-1] if preset == "captioning" else "A far longer line than the others is. " * 3
    single_translation, batched_translation = (
        translator.translate(batch, alignments=True, mode="exact")[-1] for batch in (lines, [long_line, "", *lines])
    )
    assert (batched_translation.text, batched_translation.score) == (
        single_translation.text,
        pytest.approx(single_translation.score, abs=1e-4),
    )
    arrays, batched_arrays = (
        translation.segments[-1].alignment.levels.to_arrays()
        for translation in (single_translation, batched_translation)
    )
    weights = arrays["cells"].reshape(-1, 4) if preset == "captioning" else arrays["outer"]
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)
    for name in {"outer", "inner", "cells"} & arrays.keys():
        np.testing.assert_allclose(arrays[name], batched_arrays[name], atol=1e-4)
    assert translator.score(lines, ["rot", "rot"])[1].log_prob < 0

    (tmp_path / "in").write_text(lines[1] + "\n" if preset == "captioning" else f"It is red. {lines[1][-12:]}\n")
    arguments = [
        str(output),
        "-i",
        str(tmp_path / "in"),
        "--jsonl",
        "--heatmaps",
        str(tmp_path),
        "--heatmap-format=svg",
    ]
    assert translate.main(arguments) == 0
    assert "levels.queries" in json.loads(capsysbinary.readouterr().out)["segments"][-1]
    assert b"</text>" in max(tmp_path.glob("*.svg")).read_bytes()


def test_context_resets_at_a_blank_line_and_spans_sentences_and_chunks(train_preset, monkeypatch, capsysbinary):
    output = train_preset("hierarchical").output
    translator = nmt.Translator.load(output, "cpu")
    lines = ["It is red.", "Which?", "It is blue.", "", "Which?", "", "It is green. Which?"]
    reference = translator.translate(lines)
    explicit_sources = [SourceText("Which?", (f"It is {color}.",)) for color in ("red", "green", "blue")]
    red, green, blue = translator.translate(explicit_sources)
    assert len({red.score, green.score, blue.score, reference[4].score}) == 4
    assert reference[1].score == pytest.approx(red.score, abs=1e-5)
    sentences = translator.translate(["It is green.", "Which?"])
    assert reference[6].text == " ".join(filter(None, [sentences[0].text, green.text]))
    assert reference[4].score == translator.translate(["Which?"])[0].score
    overridden = translator.translate(["It is red.", explicit_sources[2]])[1]
    assert overridden.score == pytest.approx(blue.score, abs=1e-5)
    monkeypatch.setattr("nmt.cli.inputs.TranslationInput.read_chunks", lambda *_: ([line] for line in lines))
    monkeypatch.setattr(
        "sys.stdin", type("Pipe", (), {"buffer": io.BytesIO("\n".join(lines).encode()), "isatty": lambda _: False})()
    )
    assert translate.main([str(output), "--jsonl"]) == 0
    records = map(json.loads, capsysbinary.readouterr().out.splitlines())
    assert [(record["text"], record["score"]) for record in records] == [
        (translation.text, translation.score) for translation in reference
    ]


def test_only_the_hierarchical_model_runs_on_kernels_and_they_agree_with_torch(train_preset):
    translators = {preset: nmt.Translator.load(train_preset(preset).output, "cpu") for preset in SMALL_MODEL_OVERRIDES}
    assert [preset for preset in SMALL_MODEL_OVERRIDES if is_fully_lowerable(translators[preset].model)] == [
        "hierarchical"
    ]
    translator, lines = translators["hierarchical"], ["It is blue.", "It is red.", "Which?"]
    actual = translator.translate(lines, mode="exact")
    expected = translator.translate(lines, mode="eager")
    assert [translation.text for translation in actual] == [translation.text for translation in expected]
    assert [translation.score for translation in actual] == pytest.approx(
        [translation.score for translation in expected], abs=1e-4
    )


def test_a_sentence_model_is_fine_tuned_into_a_hierarchical_one(training_result, corpus_directory, tmp_path):
    data = {
        "source_lang": "en",
        "target_lang": "de",
        "train": corpus_directory / "documents",
        "valid": corpus_directory / "documents",
    }
    overrides = {"output": tmp_path, "data": data, "training.init_from": training_result.output, "training.steps": 2}
    nmt.train("hierarchical", overrides | {"training.freeze": "encoder.base", "model.encoder.sentences": 1})
    base_model, tuned_model = (
        nmt.Translator.load(directory, "cpu").model for directory in (training_result.output, tmp_path)
    )
    assert (tuned_model.config.encoder.base, tuned_model.config.encoder.sentences) == (base_model.config.encoder, 1)
    torch.testing.assert_close(tuned_model.encoder.base.state_dict(), base_model.encoder.state_dict())
    with pytest.raises(UserError, match="Fine-tuning keeps the model"):
        nmt.train("nested", overrides | {"output": tmp_path / "nested"})


def test_alignment_features_are_rejected_for_unsupported_inputs(train_preset, corpus_directory, capsys):
    output, text = train_preset("captioning").output, str(corpus_directory / "images.en")
    assert align.main([str(output), "--source", text, "--target", text]) == 1
    assert "but this model reads images" in capsys.readouterr().err
    assert (
        convert.main(
            [str(train_preset("hierarchical").output), str(corpus_directory / "converted"), "--to", "ctranslate2"]
        )
        == 1
    )
    assert "model.encoder.type is hierarchical" in capsys.readouterr().err
    translator, lines = nmt.Translator.load(output, "cpu"), get_source_lines("captioning", corpus_directory)
    for options, message in [({"glossary": {"a": "b"}}, "glossary"), ({"coverage_penalty": 1}, "coverage_penalty")]:
        with pytest.raises(UserError, match=message):
            translator.translate(lines, **options)
    with pytest.raises(UserError, match="show='links' requires word alignment"):
        translator.translate(lines, alignments=True)[0].segments[0].alignment.figure(show="links")
    with pytest.raises(UserError, match="reads stories with a question"):
        load_config("memory", {"training.links": "links"})
    with pytest.raises(UserError, match="source_folder is for images"):
        load_config("transformer", {"data": build_settings("captioning", corpus_directory)["data"]})


def test_missing_test_image_is_rejected_before_training(corpus_directory, tmp_path):
    (tmp_path / "test.tsv").write_text("0.png\trot\nlost.png\tblau\n")
    with pytest.raises(UserError, match=r"The test set: .* no file .*lost\.png"):
        nmt.train(
            "captioning",
            build_settings("captioning", corpus_directory) | {"output": tmp_path, "data.test": tmp_path / "test.tsv"},
        )


def test_nested_model_supports_word_alignment_and_coverage_penalty(train_preset):
    output = train_preset("nested").output
    (alignment,) = nmt.Aligner.load(output, device="cpu").align([("It is rde.", "rot")])
    assert alignment.probabilities.shape == (1, 3)
    assert alignment.levels.members == [list("It"), list("is"), list("rde."), ["¶"]]
    np.testing.assert_allclose(alignment.weights.sum(axis=1), 1, atol=1e-5)
    translator, lines = nmt.Translator.load(output, "cpu"), ["It is.", "Look at it now."]
    penalized, unpenalized = (translator.translate(lines, beam=1, coverage_penalty=weight)[1] for weight in (0.5, 0))
    assert -np.inf < penalized.score < unpenalized.score


def test_a_run_with_random_blanks_resumes_exactly(corpus_directory):
    config = load_config("memory", build_settings("memory", corpus_directory))
    train = load_splits(config.data, config.model.input_type).train
    reference, resumed = (Trainer(config, train_tokenizer(train, config.tokenizer), train) for _ in range(2))
    reference.train_step(0.01)
    saved_state = {name: tensor.clone() for name, tensor in reference.state_dict().items()}
    expected = [reference.train_step(0.01).losses for _ in range(2)]
    resumed.restore_state(saved_state, step=1)
    assert [resumed.train_step(0.01).losses for _ in range(2)] == expected
