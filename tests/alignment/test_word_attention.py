"""Word-level attention of hand-written token-level weights."""

from dataclasses import replace

import numpy as np
import pytest

from nmt.errors import UserError
from nmt.text.words import WordSpan, split_words
from nmt.translation import Alignment


@pytest.fixture
def alignment():
    """Both sides have five tokens, but the source has two words and the target has three."""
    source, target = "snowboard dog.", "a b c!"
    source_offsets, target_offsets = [(0, 4), (4, 9), (10, 13), (13, 14)], [(0, 1), (2, 3), (4, 5), (5, 6)]
    eos_weights = np.eye(5)[[4] * 5]
    return Alignment(
        source_tokens=["▁snow", "board", "▁dog", ".", "</s>"],
        target_tokens=["▁a", "▁b", "▁c", "!", "</s>"],
        weights=eos_weights.copy(),
        attention={
            "cross.0": np.stack([eos_weights, np.full((5, 5), 0.2)])[None],
            "encoder.0": np.eye(5)[None, None],
            "decoder.0": np.eye(5)[None, None],
        },
        source=source,
        target=target,
        source_pieces=[WordSpan(source[start:end], start, end) for start, end in source_offsets],
        target_pieces=[WordSpan(target[start:end], start, end) for start, end in target_offsets],
        source_words=split_words(source),
        target_words=split_words(target),
        probabilities=np.zeros((3, 2)),
        links=[],
    )


def test_eos_has_a_column_and_punctuation_belongs_to_its_word(alignment):
    eos_head, uniform_head = alignment.pool_to_words(alignment.attention["cross.0"])[0]
    np.testing.assert_allclose(eos_head, [[0, 0, 1]] * 3)
    np.testing.assert_allclose(uniform_head, [[0.4, 0.4, 0.2]] * 3)


def test_self_attention_is_pooled_by_its_own_side(alignment):
    np.testing.assert_allclose(alignment.pool_to_words(alignment.attention["encoder.0"][0, 0]), [[1, 0, 0], [0, 1, 0]])
    # The diagonal of the decoder is the previous token: <s> for "a", "a" for "b", and "b" for "c".
    np.testing.assert_allclose(alignment.pool_to_words(alignment.attention["decoder.0"][0, 0]), np.eye(4)[[3, 0, 1]])
    assert alignment.get_word_axes("decoder")[1].labels == ["a", "b", "c!", "<s>"]


def test_ambiguous_weights_require_the_attention_type(alignment):
    mean_weights = alignment.attention["encoder.0"].mean(axis=(0, 1))
    with pytest.raises(UserError, match="Pass attention_type"):
        alignment.pool_to_words(mean_weights)
    assert alignment.pool_to_words(mean_weights, "encoder").shape == (2, 3)
    cross_only = replace(alignment, attention={"cross.0": alignment.attention["cross.0"]})
    assert cross_only.pool_to_words(mean_weights).shape == (3, 3)


def test_the_shape_determines_the_type_if_token_counts_differ(alignment):
    shorter = replace(
        alignment,
        target_tokens=["▁a", "</s>"],
        target_pieces=alignment.target_pieces[:1],
        target_words=alignment.target_words[:1],
    )
    assert [shorter.pool_to_words(np.ones(shape)).shape for shape in [(2, 5), (5, 5), (2, 2)]] == [
        (1, 3),
        (2, 3),
        (1, 2),
    ]
    for arguments in [(np.ones((5, 2)),), (np.ones((5, 5)), "cross")]:
        with pytest.raises(UserError, match="weights has shape"):
            shorter.pool_to_words(*arguments)


def test_an_implicit_language_tag_has_a_column_and_a_space_belongs_to_the_next_word(alignment):
    spans = [WordSpan("", 0, 0), WordSpan("snowboard", 0, 9), WordSpan("", 10, 10), WordSpan("dog.", 10, 14)]
    tagged = replace(alignment, source_tokens=[">>deu<<", "▁snowboard", "▁", "dog.", "</s>"], source_pieces=spans)
    assert tagged.get_word_axes()[1].labels == ["snowboard", "dog.", ">>deu<<", "</s>"]
    np.testing.assert_allclose(tagged.pool_to_words(np.full((5, 5), 0.2), "cross"), [[0.2, 0.4, 0.2, 0.2]] * 3)


def test_figures_and_exports_show_eos_but_links_do_not(alignment):
    for show, column_count in {"attention": 3, "heads": 3, "links": 2}.items():
        axes = replace(alignment, windowed=True).figure(show=show).axes[0]
        assert axes.images[0].get_array().shape == (3, column_count)
        assert ("</s>" in [text.get_text() for text in axes.texts]) == (show != "links")
    record = alignment.to_json()
    assert record["word_attention"] == alignment.to_arrays()["word_attention"].tolist() == [[0, 0, 1]] * 3
    assert record["word_attention_columns"] == ["snowboard", "dog.", "</s>"]
