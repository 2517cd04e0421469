"""Language selection, prefixes and calibration, on tiny randomly initialized models of the pretrained families."""

import json
import logging
import shutil

import numpy as np
import pytest

from nmt.alignment.attention_extraction import extract_attention
from nmt.cli import align, translate
from nmt.errors import UserError
from nmt.ops.kernels.gemm_microkernel import HAS_INT8
from nmt.pretrained import resolve_model
from nmt.translation import Aligner, Translator, calibration
from nmt.translation.samples import load_sample_sentences
from tests.pretrained.factories import save_random_model

EN_DE = {"source_lang": "en", "target_lang": "de"}
EN_DE_FLAGS = ["--source-lang", "en", "--target-lang", "de"]
SOURCE, TARGET = "The dog sees a cat.", "Der Hund sieht eine Katze."
SHORT_EXACT_SEARCH = {"mode": "exact", "max_length_ratio": 0, "max_length_margin": 4}
XLIFF = (
    b'<xliff version="1.2"><file source-language="en-US" target-language="fr-FR"><body>'
    b'<trans-unit id="1"><source>The dog sees a cat.</source></trans-unit></body></file></xliff>'
)
requires_int8 = pytest.mark.skipif(not HAS_INT8, reason="this CPU has no int8 kernels")


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """A Hugging Face directory for each way of selecting languages: a task prefix, tags on both sides, and none."""
    pytest.importorskip("transformers")
    directories = {kind: tmp_path_factory.mktemp(kind) for kind in ("t5", "nllb", "bart")}
    for kind, directory in directories.items():
        save_random_model(kind, directory, **({"d_kv": 16} if kind == "t5" else {}))  # int8 requires this head size
    return directories


@pytest.fixture(params=["t5", "nllb", "bart"])
def translator(request, directories):
    return Translator.load(directories[request.param], "cpu", **EN_DE)


@pytest.fixture
def uncalibrated_directory(directories, tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "SAMPLE_SIZE", 2)
    return shutil.copytree(directories["t5"], tmp_path / "model")


def get_prefixes(translator):
    tokenizer, pair = translator.tokenizer, translator.metadata.language_pair
    return tokenizer.get_source_prefix(*pair), tokenizer.get_target_prefix(*pair)


def encode_with_prefixes(translator):
    """Return the ids of `SOURCE` and `TARGET`, each after its prefix."""
    source_prefix, target_prefix = get_prefixes(translator)
    encode = translator.tokenizer.encode
    return encode([SOURCE], "source", source_prefix), encode([TARGET], "target", target_prefix)


@pytest.mark.parametrize("lang", ["en", "de", "fr", "es", "it", "pt", "nl", "ru", "zh", "ja", "ko", "ar", "hi"])
def test_sample_is_in_its_language(lang):
    import py3langid

    sentences = load_sample_sentences(f"{lang}-XX")
    assert len(set(sentences)) == len(sentences) >= 40 and all(sentences)
    assert py3langid.classify(" ".join(sentences))[0] == lang


def test_other_languages_have_no_sample():
    assert load_sample_sentences("sw") == load_sample_sentences("") == []


def test_score_is_conditioned_on_both_prefixes_and_excludes_them(translator):
    (log_probs,) = translator.generator.score_tokens(*encode_with_prefixes(translator))
    (score,) = translator.score([SOURCE], [TARGET])
    assert score.piece_log_probs == pytest.approx(log_probs[len(get_prefixes(translator)[1]) :].tolist())
    assert len(score.pieces) == len(score.piece_log_probs)


def test_search_is_conditioned_on_both_prefixes(translator):
    sources, _ = encode_with_prefixes(translator)
    config = translator.resolve_decoding_config(**SHORT_EXACT_SEARCH)
    target_prefix = get_prefixes(translator)[1]
    ((expected, *_),) = translator.generator.generate_hypotheses(sources, config, target_prefix=target_prefix)
    assert translator.translate([SOURCE], **SHORT_EXACT_SEARCH)[0].score == pytest.approx(expected.score)


def test_length_limit_excludes_the_source_prefix(translator):
    translator.model.output_bias.data[translator.tokenizer.special_ids.eos] = -1e4
    options = {"mode": "eager", "beam": 1, "max_length_ratio": 1, "max_length_margin": 1, "alignments": True}
    (segment,) = translator.translate([SOURCE], **options)[0].segments
    (source_ids,) = translator.tokenizer.encode([SOURCE], prefix=[])
    assert segment.truncated and len(segment.alignment.target_pieces) == len(source_ids) + 1


@pytest.mark.parametrize("words", ["spaces", "pieces"])
def test_alignment_reads_both_prefixes_and_has_no_words_for_them(translator, words):
    (alignment,) = translator.aligner.align([(SOURCE, TARGET)], words)
    (expected,) = extract_attention(translator.model, *encode_with_prefixes(translator))
    target_prefix_length = len(get_prefixes(translator)[1])
    np.testing.assert_allclose(
        alignment.attention["cross.0"], expected.attention["cross.0"][:, :, target_prefix_length:], atol=1e-6
    )
    for text, spans in ((SOURCE, alignment.source_words), (TARGET, alignment.target_words)):
        assert "".join(span.text for span in spans) == text.replace(" ", "") and spans[0].end < 4
    assert len(alignment.get_word_axes()[1].labels) == len(alignment.source_words) + 2  # the prefix, and EOS
    for name, weights in alignment.attention.items():
        np.testing.assert_allclose(alignment.pool_to_words(weights, name.partition(".")[0]).sum(-1), 1, atol=1e-5)


def test_alignment_locates_tokens_that_split_a_character(directories):
    (alignment,) = Aligner.load(directories["bart"]).align([("Das Öl 日本 €", "é ü 猫")])
    assert {"".join(span.text for span in alignment.source_pieces).count(char) > 0 for char in "Ö日本€"} == {True}


@pytest.mark.parametrize("kind", ["t5", "nllb"])
def test_languages_of_a_call_equal_those_of_loading(directories, kind):
    multilingual, french = (
        Translator.load(directories[kind], "cpu", **languages)
        for languages in ({}, {"source_lang": "en", "target_lang": "fr"})
    )
    scores = {
        lang: multilingual.score([SOURCE], [TARGET], source_lang="en", target_lang=lang) for lang in ("fr-CA", "de")
    }
    assert scores["fr-CA"] == french.score([SOURCE], [TARGET]) != scores["de"]
    assert french.score([SOURCE], [TARGET], target_lang="de") == scores["de"]
    assert french.translate([SOURCE], target_lang="de", **SHORT_EXACT_SEARCH) == multilingual.translate(
        [SOURCE], **EN_DE, **SHORT_EXACT_SEARCH
    )
    for call in (lambda: multilingual.translate([SOURCE]), lambda: Aligner.load(directories[kind])):
        with pytest.raises(UserError, match=r"requires a \w+ language.*Set --\w+-lang"):
            call()
    with pytest.raises(UserError, match="does not support the target language 'tlh'"):
        Translator.load(directories[kind], source_lang="en", target_lang="tlh")


def test_model_with_one_pair_accepts_only_that_pair(dictionary_translator):
    assert dictionary_translator.translate([SOURCE], source_lang="eng", target_lang="de-AT")[0].text == TARGET
    for languages in ({"target_lang": "fr"}, {"source_lang": "de", "target_lang": "en"}, {"source_lang": "xx"}):
        with pytest.raises(UserError, match="this model translates en to de"):
            dictionary_translator.translate([SOURCE], **languages)


def test_multilingual_model_is_its_own_reverse_model(directories):
    aligner = Aligner.load(directories["nllb"], directories["nllb"], **EN_DE)
    assert aligner.reverse.language_pair == ("de", "en")
    assert aligner.align([(SOURCE, TARGET)])[0].probabilities.shape == (5, 5)


def test_commands_take_the_languages_from_flags_or_xliff(directories, tmp_path, capsys):
    model, search_flags = str(directories["nllb"]), ["--exact", "--max-length-ratio", "0"]
    (text_path := tmp_path / "in.txt").write_text(f"{SOURCE}\n")
    assert translate.main([model, "-i", str(text_path), *search_flags]) == 1
    assert "Set --source-lang" in capsys.readouterr().err
    assert translate.main([model, "-i", str(text_path), *search_flags, *EN_DE_FLAGS]) == 0
    german = Translator.load(model, **EN_DE)
    assert capsys.readouterr().out == german.translate([SOURCE], mode="exact", max_length_ratio=0)[0].text + "\n"
    assert align.main([model, "--source", str(text_path), "--target", str(text_path), "--jsonl", *EN_DE_FLAGS]) == 0
    assert json.loads(capsys.readouterr().out)["source_tokens"][0] == "eng_Latn"

    (xliff_path := tmp_path / "in.xlf").write_bytes(XLIFF)
    assert translate.main([model, "-i", str(xliff_path), *search_flags]) == 0
    options = {"mode": "exact", "max_length_ratio": 0}
    expected = german.translate_document(XLIFF, "xliff", target_lang="fr", **options)
    assert capsys.readouterr().out.encode() == expected == Translator.load(model).translate_xliff(xliff_path, **options)
    assert translate.main([model, "-i", str(xliff_path), *EN_DE_FLAGS, *search_flags]) == 1
    assert "is from en-us to fr-fr" in capsys.readouterr().err


def resolve_mode(directory, **languages):
    return Translator.load(directory, "cpu", **languages).resolve_decoding_config().mode


@requires_int8
@pytest.mark.parametrize(
    ("degraded_modes", "expected"),
    [((), "int8+pruning"), (("int8+pruning",), "int8"), (("int8+pruning", "int8"), "exact")],
)
def test_mode_is_checked_once_per_language_pair(uncalibrated_directory, monkeypatch, degraded_modes, expected):
    generate_targets, checked_modes = calibration.SampleDecoder.generate_targets, []

    def generate_with_errors(self, sentences, config, mode):
        checked_modes.append(mode)
        config = config.model_copy(update={"beam": 4, "max_length_ratio": 0})
        return [[] if mode in degraded_modes else ids for ids in generate_targets(self, sentences, config, "exact")]

    monkeypatch.setattr(calibration.SampleDecoder, "generate_targets", generate_with_errors)
    assert resolve_mode(uncalibrated_directory, **EN_DE) == resolve_mode(uncalibrated_directory, **EN_DE) == expected
    assert checked_modes.count("exact") == 1
    resolve_mode(uncalibrated_directory, source_lang="en", target_lang="fr")
    assert checked_modes.count("exact") == 2


@requires_int8
def test_calibration_survives_a_corrupt_or_unwritable_cache(uncalibrated_directory, caplog):
    path = resolve_model(uncalibrated_directory) / calibration.CALIBRATION_FILE
    path.write_text("[")
    expected = resolve_mode(uncalibrated_directory, **EN_DE)
    assert expected in json.loads(path.read_text())["results"].values()
    path.unlink()
    path.mkdir()  # permissions would not stop the superuser
    with caplog.at_level(logging.WARNING):
        assert resolve_mode(uncalibrated_directory, **EN_DE) == expected
    assert "repeat the measurement" in caplog.text


def test_model_without_a_sample_runs_in_fp32(directories):
    assert resolve_mode(directories["bart"]) == "exact"


def test_modified_model_is_not_calibrated(uncalibrated_directory):
    translator = Translator.load(uncalibrated_directory, "cpu", **EN_DE)
    translator.model.embeddings[0].data *= 2
    translator.translate([SOURCE], alignments=True, max_length_ratio=0)
    assert not (resolve_model(uncalibrated_directory) / calibration.CALIBRATION_FILE).exists()


def test_alignment_heads_are_selected_once(uncalibrated_directory, monkeypatch):
    expected = Aligner.load(uncalibrated_directory, **EN_DE)
    monkeypatch.delattr(calibration.SampleDecoder, "generate_targets")
    aligner = Translator.load(uncalibrated_directory, **EN_DE).aligner
    assert aligner.attention_layer == expected.attention_layer >= 0
    assert aligner.parameters.feature_weights.tolist() == expected.parameters.feature_weights.tolist()


@pytest.mark.parametrize("text", ["日本", "Dvořák", "Добро пожаловать", "∀", "Łódź"])
def test_text_outside_the_vocabulary_is_copied_or_reported(directories, caplog, text):
    translator, line = Translator.load(directories["t5"], "cpu", **EN_DE), f"The dog sees {text} in the park."
    assert translator.tokenizer.find_unknown_spans(text)
    translator.model.output_bias.data[translator.tokenizer.special_ids.unk] = -1e4
    options = SHORT_EXACT_SEARCH | {"mode": "eager"}
    assert text in translator.translate([line], **options)[0].text
    assert text in translator.translate([SOURCE], glossary={"dog": text}, **options)[0].text
    with caplog.at_level(logging.WARNING):
        translator.translate([line], protect="none", first_line=7, **options)
    assert "Line 7: the translation lacks" in caplog.text


@requires_int8
def test_t5_small_translates_and_aligns_by_default(tmp_path, capsys):
    name = "hf:google-t5/t5-small"
    try:
        resolve_model(name)
    except UserError as error:
        pytest.skip(f"{name} is unavailable: {error}")
    lines = {
        "The meeting was moved to Friday.": "Das Treffen wurde auf Freitag verschoben.",
        "Changes in Egypt": "in Ägypten",  # the vocabulary has neither Ä nor Ö
        "Austria sells <b>oil</b>.": "Österreich verkauft <b>Öl</b>.",
        "Dvořák lived in Prague.": "Dvořák lebte in Prag.",
    }
    (input_path := tmp_path / "in.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    assert translate.main([name, "-i", str(input_path), "--device", "cpu", *EN_DE_FLAGS]) == 0
    output, log = capsys.readouterr()
    assert "Selected mode int8" in log
    for translation, expected_suffix in zip(output.splitlines(), lines.values(), strict=True):
        assert translation.endswith(expected_suffix)
    (alignment,) = Aligner.load(name, **EN_DE).align([next(iter(lines.items()))])
    assert {(0, 0), (1, 1), (2, 2), (3, 5), (4, 3), (5, 4)} <= set(alignment.links)
