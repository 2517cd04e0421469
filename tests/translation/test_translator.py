import copy
import json
import os
import random
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

from nmt import Translator, UserError
from nmt.backends.optimizations import InferenceProfile
from nmt.io.files import get_bundled_path
from nmt.storage.model_directory import load_model, save_inference_profile, save_weights
from nmt.tokenization import SentencePieceTokenizer, TokenizerConfig

SENTENCES = (get_bundled_path("data") / "test.en").read_text("utf-8").splitlines()
SHORT_LINE, LONG_LINE = "The dog sees a cat.", "the man finds a ball because " * 10 + "he sleeps."


@pytest.fixture(scope="module")
def translator(training_result):
    return Translator.load(training_result.output, "cpu")


@pytest.fixture
def model_directory(training_result, tmp_path):
    return shutil.copytree(training_result.output, tmp_path / "moved")


def translate_texts(translator, lines, **options):
    return [translation.text for translation in translator.translate(lines, **options)]


def test_blank_lines_give_empty_output_without_decoding(translator, monkeypatch):
    monkeypatch.setattr(translator.generator, "generate_hypotheses", None)
    assert translate_texts(translator, ["", "  ", "\u200b", "\t"]) == [""] * 4
    assert translator.translate([]) == []


def test_output_is_one_printable_line_for_any_input(translator):
    rng = random.Random(0)
    alphabet = "ab .!?\r\n\x0b\x85\u2028猫🙂▁$<Ж"
    lines = ["Oh.", "-----", *("x" + "".join(rng.choices(alphabet, k=12)) for _ in range(40))]
    for text in translate_texts(translator, lines, beam=10):
        assert text.strip() and text.isprintable() and not {"⁇", "\ufffd"} & set(text)


def test_result_is_independent_of_the_batch(translator):
    (unbatched,), (_, batched, _) = (
        translator.translate(lines, n_best=4) for lines in ([SHORT_LINE], [LONG_LINE, SHORT_LINE, "Oh."])
    )
    assert [candidate.text for candidate in batched.candidates] == [
        candidate.text for candidate in unbatched.candidates
    ]
    assert [candidate.score for candidate in batched.candidates] == pytest.approx(
        [candidate.score for candidate in unbatched.candidates], abs=1e-4
    )


@pytest.mark.parametrize("long_line", ["a! " * 5000, "猫" * 3000], ids=["spaces", "no spaces"])
def test_overlong_line_is_split_losslessly_or_rejected(translator, long_line):
    previous, line, following = translator.translate([SHORT_LINE, long_line, SHORT_LINE], beam=1, max_length_ratio=0)
    sentences = [segment.source for segment in line.segments]
    assert "".join(sentences).replace(" ", "") == long_line.replace(" ", "")
    assert max(map(len, translator.tokenizer.encode(sentences))) <= translator.metadata.max_length
    assert previous.text == following.text != ""
    with pytest.raises(UserError, match=r"Line 2: the input has [\d,]+ tokens"):
        translator.translate([SHORT_LINE, long_line], split_sentences=False)


def test_alignment_matches_the_best_hypothesis_and_excludes_padding(translator):
    (unbatched,), (_, batched) = (
        translator.translate(lines, beam=5, alignments=True) for lines in ([SHORT_LINE], [LONG_LINE, SHORT_LINE])
    )
    alignment = batched.segments[0].alignment
    detokenized_texts = [
        "".join(tokens).replace("▁", " ") for tokens in (alignment.source_tokens, alignment.target_tokens)
    ]
    assert detokenized_texts == [f" {SHORT_LINE}</s>", f" {batched.text}</s>"]
    np.testing.assert_allclose(alignment.weights, unbatched.segments[0].alignment.weights, atol=1e-5)
    target_length, source_length = alignment.weights.shape
    shapes = {name: weights.shape for name, weights in alignment.attention.items()}
    assert shapes == {
        "encoder.0": (1, 4, source_length, source_length),
        "decoder.0": (1, 4, target_length, target_length),
        "cross.0": (1, 4, target_length, source_length),
    }
    assert json.loads(json.dumps(batched.to_json()))["segments"][0]["target_tokens"] == alignment.target_tokens


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 0}, "beam"),
        ({"beam": 2, "n_best": 3}, r"n_best \(3\) must not exceed beam \(2\)"),
        ({"bean": 2}, "Did you mean 'beam'"),
        ({"mode": "int9"}, "Did you mean 'int8'"),
        ({"mode": "shortlist"}, "the model has no shortlist"),
    ],
)
def test_invalid_options_are_named_in_the_error(translator, options, message):
    with pytest.raises(UserError, match=message):
        translator.translate([SHORT_LINE], **options)


def test_weights_and_tokenizer_files_suffice_and_respect_the_umask(translator, model_directory):
    umask = os.umask(0)
    os.umask(umask)
    for path in model_directory.iterdir():
        if path.name in ("model.safetensors", "tokenizer.model"):
            assert stat.S_IMODE(path.stat().st_mode) == 0o666 & ~umask
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    assert translate_texts(Translator.load(model_directory, "cpu"), [SHORT_LINE]) == translate_texts(
        translator, [SHORT_LINE], mode="exact"
    )


@pytest.mark.parametrize(
    "corrupt_data",
    [
        lambda data: data[:-100],
        lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
        lambda data: data.replace(b"scaled-dot", b"scaled-dog"),
    ],
    ids=["truncated", "flipped weight", "changed config"],
)
def test_corrupt_model_file_is_rejected(model_directory, corrupt_data):
    (model_directory / "model.safetensors").write_bytes(
        corrupt_data((model_directory / "model.safetensors").read_bytes())
    )
    with pytest.raises(UserError, match=r"model\.safetensors is corrupt"):
        Translator.load(model_directory)


def test_mismatched_tokenizer_newer_format_and_missing_model_are_rejected(model_directory):
    (model_directory / "tokenizer.model").write_bytes(
        SentencePieceTokenizer.train([SHORT_LINE], TokenizerConfig()).model
    )
    with pytest.raises(UserError, match="not the tokenizer"):
        Translator.load(model_directory)
    safetensors.torch.save_file({}, model_directory / "model.safetensors", {"format_version": "99"})
    with pytest.raises(UserError, match=r"version 99.*Upgrade"):
        Translator.load(model_directory)
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        Translator.load(model_directory.parent)


def test_pair_score_equals_the_search_score(dictionary_translator):
    # Smaller logits keep the best tokens, and give them log-probabilities that are far from 0.
    model = copy.deepcopy(dictionary_translator.model)
    model.embeddings[-1].data *= 0.2
    translator = Translator(model, dictionary_translator.tokenizer, dictionary_translator.metadata)
    translations = translator.translate(SENTENCES[:20], mode="exact", beam=1, split_sentences=False)
    pair_scores = translator.score(SENTENCES[:20], [result.text for result in translations])
    assert max(result.score for result in pair_scores) < -0.01
    assert [result.score for result in pair_scores] == pytest.approx(
        [result.score for result in translations], abs=1e-4
    )
    assert [result.confidence for result in translations] == pytest.approx(
        [np.exp(result.score) for result in pair_scores], abs=1e-4
    )
    assert sum(pair_scores[0].piece_log_probs) == pytest.approx(pair_scores[0].log_prob)
    with pytest.raises(UserError, match="2 sources and 1 targets"):
        translator.score([SHORT_LINE, SHORT_LINE], [SHORT_LINE])


def test_ensemble_of_copies_equals_one_model_and_incompatible_members_are_rejected(
    translator, training_result, model_directory
):
    ensemble_results = Translator.load([training_result.output, model_directory], "cpu").translate(
        SENTENCES[:20], mode="exact"
    )
    unbatched = translator.translate(SENTENCES[:20], mode="exact")
    assert [result.text for result in ensemble_results] == [result.text for result in unbatched]
    assert [result.score for result in ensemble_results] == pytest.approx(
        [result.score for result in unbatched], abs=1e-4
    )
    with pytest.raises(UserError, match="different language pair or tokenizer"):
        Translator.load([model_directory, Path(__file__).parents[1] / "fixtures" / "format-1" / "transformer"])


def test_samples_depend_only_on_the_seed_and_the_line_number(dictionary_translator):
    def generate_samples(lines, seed, first_line=1):
        translations = dictionary_translator.translate(
            lines, temperature=100, n_best=3, seed=seed, first_line=first_line
        )
        return [[candidate.text for candidate in result.candidates] for result in translations]

    first, second = generate_samples([SHORT_LINE, SHORT_LINE], seed=1)
    assert len({*first, *second}) == 6
    assert (
        generate_samples([SHORT_LINE], seed=1, first_line=2)
        == [second]
        != generate_samples([SHORT_LINE], seed=2, first_line=2)
    )
    assert generate_samples([SHORT_LINE], seed=None) != generate_samples([SHORT_LINE], seed=None)


def test_translator_is_thread_safe(training_result, translator):
    cold_translator, jobs = (
        Translator.load(training_result.output, "cpu"),
        [(offset, mode) for offset in range(6) for mode in ("auto", "exact")],
    )

    def run_job(translator, job):
        return [(result.text, result.score) for result in translator.translate(SENTENCES[job[0] :: 6], mode=job[1])]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(partial(run_job, cold_translator), jobs)) == [run_job(translator, job) for job in jobs]


def test_stored_mode_preserves_bleu_and_applies_only_to_the_validated_weights(translator, model_directory):
    trials, mode = (
        {trial["mode"]: trial for trial in translator.generator.profile.trials},
        translator.resolve_decoding_config().mode,
    )
    assert mode == translator.generator.profile.mode and trials["exact"]["bleu"] - trials[mode]["bleu"] <= 0.2
    save_inference_profile(model_directory, InferenceProfile("pruning"))
    assert [Translator.load(model_directory).resolve_decoding_config(beam=beam).mode for beam in (None, 7)] == [
        "pruning",
        "exact",
    ]
    model, tokenizer, metadata, validation = load_model(model_directory)
    model.output_bias.data += 1
    save_weights(model_directory, model, tokenizer, metadata, validation)
    assert Translator.load(model_directory).resolve_decoding_config().mode == "exact"
