import shutil

import numpy as np
import pytest
import torch

from nmt.alignment import read_links, score_links
from nmt.alignment.pairs import read_pairs
from nmt.alignment.parameters import AlignerParameters
from nmt.config import parse_config
from nmt.errors import UserError
from nmt.io.files import get_bundled_path
from nmt.models import ModelConfig, Seq2Seq
from nmt.storage.model_directory import load_model, save_weights
from nmt.translation import Aligner, Translator
from tests.model_factories import MODEL_VARIANTS, build_tiny_model_settings

DATA_DIRECTORY = get_bundled_path("data")
PAIRS, GOLD_LINKS = (
    read_pairs(DATA_DIRECTORY / "test.en", DATA_DIRECTORY / "test.de"),
    read_links(DATA_DIRECTORY / "test.links"),
)


@pytest.fixture(scope="module")
def model_directory(training_result):
    return training_result.output


@pytest.fixture(scope="module")
def aligner(model_directory):
    return Aligner.load(model_directory, device="cpu")


def compute_error_rate(aligner):
    return score_links([alignment.links for alignment in aligner.align(PAIRS)], GOLD_LINKS).aer


def test_error_rate_is_below_attention_argmax_with_and_without_fitted_parameters(aligner, model_directory):
    argmax_links = [
        enumerate(alignment.pool_to_words(alignment.weights)[:, :-1].argmax(axis=1))
        for alignment in aligner.align(PAIRS)
    ]
    argmax_error_rate = score_links(
        [[(source, target) for target, source in links] for links in argmax_links], GOLD_LINKS
    ).aer
    assert max(compute_error_rate(aligner), compute_error_rate(Aligner.load(model_directory, calibrated=False))) < min(
        argmax_error_rate * 2 / 3, 10
    )


def test_offsets_index_the_unnormalized_text(aligner):
    source, target = "  The ma\u0308n\thas  seen a dog. ", "Der Mann hat einen Hund gesehen."
    (alignment,) = aligner.align([(source, target)])
    assert [source[start:end] for _, start, end in alignment.source_words] == source.split()
    assert alignment.probabilities.shape == (6, 6)
    linked_words = {
        (alignment.source_words[source_index].text, alignment.target_words[target_index].text)
        for source_index, target_index in alignment.links
    }
    assert linked_words >= {("seen", "gesehen."), ("dog.", "Hund")}
    assert ("dog.", "gesehen.") not in linked_words


def test_words_parameter_selects_the_segmentation(aligner):
    (by_word,), (by_token,) = (aligner.align(PAIRS[:1], words) for words in ("split", "pieces"))
    assert (len(by_word.source_words) - 1, len(by_word.target_words) - 1) in by_word.links
    assert by_word.source_words[-1].text == "."
    assert by_token.probabilities.shape == by_token.weights[:-1, :-1].shape


def test_alignment_is_independent_of_the_batch(aligner):
    pairs = [*PAIRS[:20], ("", "Hund"), ("dog", " "), ("", ""), ("🙂", "\u200b")]
    for pair, batched in zip(pairs, aligner.align(pairs), strict=True):
        (unbatched,) = aligner.align([pair])
        np.testing.assert_allclose(unbatched.probabilities, batched.probabilities, atol=1e-3)
        assert batched.probabilities.shape == (len(batched.target_words), len(batched.source_words))


@pytest.mark.parametrize("name", [name for name in MODEL_VARIANTS if name not in ("rnn", "luong none")])
def test_alignment_is_independent_of_the_batch_for_every_model(name, aligner):
    tokenizer = aligner.offset_mapper.tokenizer
    torch.manual_seed(0)
    model = Seq2Seq(
        parse_config(ModelConfig, build_tiny_model_settings(*MODEL_VARIANTS[name])),
        len(tokenizer),
        tokenizer.special_ids,
    ).double()
    untrained_aligner = Aligner(model, tokenizer, ("en", "de"))
    (unbatched,), (batched, _) = (
        untrained_aligner.align(PAIRS[:1]),
        untrained_aligner.align([PAIRS[0], ("a dog " * 15, "ein Hund " * 14)]),
    )
    np.testing.assert_allclose(unbatched.probabilities, batched.probabilities, atol=1e-5, equal_nan=False)
    for name, weights in unbatched.attention.items():
        rows, _ = unbatched.get_word_axes(name.partition(".")[0])
        expected_sums = weights.sum(axis=-1) @ rows.members.T / rows.members.sum(axis=1)
        np.testing.assert_allclose(unbatched.pool_to_words(weights).sum(axis=-1), expected_sums, atol=1e-5)


@pytest.mark.parametrize("segmentation", ["spaces", "split", "pieces"])
def test_word_attention_rows_sum_to_one_for_any_text(aligner, segmentation):
    texts = ['(A dog), "x"!', " 猫 🙂  ma\u0308n\t7 ", "a \u200b b \x01", "...", "", " "]
    for alignment in aligner.align([(source, target) for source in texts for target in texts], segmentation):
        for weights in [alignment.weights, *alignment.attention.values()]:
            np.testing.assert_allclose(alignment.pool_to_words(weights).sum(axis=-1), 1, atol=1e-5)


def test_translate_and_align_return_the_same_links(aligner, model_directory):
    translations = Translator.load(model_directory).translate([source for source, _ in PAIRS[:20]], alignments=True)
    for translation, expected in zip(
        translations, aligner.align((result.source, result.text) for result in translations), strict=True
    ):
        actual = translation.segments[0].alignment
        assert (actual.source_words, actual.target_words) == (expected.source_words, expected.target_words)
        if actual.target_tokens == expected.target_tokens:  # a search may tokenize a word differently
            np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=1e-3)
    assert translation.to_json()["segments"][0]["links"] == [list(link) for link in expected.links]


def test_invalid_arguments_are_rejected(aligner):
    with pytest.raises(UserError, match="list of pairs"):
        aligner.align(("ab", "cd"))
    with pytest.raises(UserError, match="words must be auto"):
        aligner.align(PAIRS, "letters")
    with pytest.raises(UserError, match="Line 2 has over"):
        aligner.align([PAIRS[0], ("dog " * 1001, "Hund")])
    with pytest.raises(UserError, match="no sentence pair has"):
        aligner.fit_parameters([("dog", "")])


def test_fitted_parameters_round_trip(model_directory, tmp_path):
    model_directory = shutil.copytree(model_directory, tmp_path / "model")
    fitted_aligner = Aligner.load(model_directory)
    fitted_aligner.fit_parameters(PAIRS).save(model_directory)
    for expected, actual in zip(
        fitted_aligner.align(PAIRS[:9]), Aligner.load(model_directory).align(PAIRS[:9]), strict=True
    ):
        np.testing.assert_array_equal(expected.probabilities, actual.probabilities)


def test_feature_weights_are_ignored_after_the_model_weights_change(model_directory, tmp_path, caplog):
    model_directory = shutil.copytree(model_directory, tmp_path / "model")
    assert AlignerParameters.load(model_directory).feature_weights is not None
    model, tokenizer, metadata, *_ = load_model(model_directory)
    model.output_bias.data += 1
    save_weights(model_directory, model, tokenizer, metadata, {})
    assert AlignerParameters.load(model_directory).feature_weights is None
    assert "weights" in caplog.text


def test_reverse_model_must_have_the_opposite_language_pair(model_directory, tmp_path):
    with pytest.raises(UserError, match="must translate de to en"):
        Aligner.load(model_directory, reverse=shutil.copytree(model_directory, tmp_path / "same"))
