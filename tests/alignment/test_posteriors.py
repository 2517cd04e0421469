"""The HMM, the lexicon, the alignment features and the link posteriors."""

import random
from itertools import product

import numpy as np
import pytest
import torch

from nmt.alignment import hmm
from nmt.alignment.count_table import HashedCountTable
from nmt.alignment.features import (
    PROBABILITY_FLOOR,
    RIDGE_PENALTY,
    AlignmentFeatures,
    fit_feature_weights,
    select_heads,
    select_layer,
)
from nmt.alignment.lexicon import Lexicon, hash_stems
from nmt.alignment.posteriors import (
    AlignmentPosteriors,
    compute_alignment_posteriors,
    compute_bidirectional_posteriors,
    select_links,
)


@pytest.mark.parametrize(("row_count", "column_count"), [(1, 1), (1, 4), (4, 1), (4, 3), (3, 5)])
def test_forward_backward_equals_enumeration_of_all_alignments(row_count, column_count):
    emissions = np.random.default_rng(0).gamma(0.5, size=(row_count, column_count))
    expected, total = np.zeros_like(emissions), 0
    for alignment in product([None, *range(column_count)], repeat=row_count):
        links = [(row, column) for row, column in enumerate(alignment) if column is not None]
        weight, state = hmm.NULL_ALIGNMENT_WEIGHT ** (row_count - len(links)), 0
        for row, column in links:
            jump_weights = hmm.JUMP_DECAY ** np.abs(np.arange(column_count) - state)
            weight *= (
                (1 - hmm.UNIFORM_JUMP_PROBABILITY) * jump_weights[column] / jump_weights.sum()
                + hmm.UNIFORM_JUMP_PROBABILITY / column_count
            ) * emissions[row, column]
            state = column + 1
        total += weight
        for link in links:
            expected[link] += weight
    np.testing.assert_allclose(hmm.run_forward_backward(emissions), expected / total)


def test_table_counts_equal_list_counts():
    rng = np.random.default_rng(0)
    keys = np.concatenate([rng.integers(2**32, size=500), [0, 1, 2**32 - 1] * 2]).astype(np.uint32)
    counts = HashedCountTable.from_entries([(keys[:400], np.ones(400)), (keys[300:], np.ones(206))])
    query_keys = np.append(keys, keys + 7)
    inserted_keys = [*keys[:400], *keys[300:]]
    assert counts[query_keys].tolist() == [inserted_keys.count(key) for key in query_keys]
    assert not HashedCountTable.from_entries([])[query_keys].any()


def test_stems_ignore_case_accents_width_and_suffixes():
    assert hash_stems(["Élections", "Ｅ", "हिन्दी"]).tolist() == hash_stems(["election", "e", "हिन्दु"]).tolist()
    assert len(set(hash_stems(["का", "की", "猫", "犬"]))) == 4


def test_the_lexicon_learns_translations_despite_shuffled_word_order():
    rng = random.Random(0)
    sentences = [rng.sample(range(40), 6) for _ in range(300)]
    pairs = [
        (" ".join(f"s{word}" for word in words), " ".join(f"t{word}" for word in rng.sample(words, 6)))
        for words in sentences
    ]
    source, target = hash_stems(["s1", "s2", "s3", "Nowak"]), hash_stems(["t3", "nowak", "t1", "t2"])
    lexicon = Lexicon.create_empty().fit_counts(pairs).fit_counts([("s1", "t1")])  # a second fit retains the counts
    posteriors = compute_bidirectional_posteriors(np.zeros((4, 4)), lexicon, source, target, lexicon_weight=1)
    assert select_links(posteriors.pool_to_words(*[np.eye(4, dtype=bool)] * 2)) == [(0, 2), (1, 3), (2, 0), (3, 1)]


def test_the_second_pass_favors_a_link_adjacent_to_another():
    scores = np.log(np.array([[1, 0, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]]) + 1e-3)
    arguments = scores, Lexicon.create_empty(), hash_stems("abcd"), hash_stems("vwxyz")
    assert (
        compute_alignment_posteriors(*arguments).forward[1, 0]
        > compute_bidirectional_posteriors(*arguments).forward[1, 0] + 0.1
    )


def test_head_features_use_the_prediction_step_and_the_input_step():
    attention = np.random.default_rng(0).random((1, 2, 4, 3))
    words = np.eye(3, dtype=bool), np.eye(2, dtype=bool)
    features = AlignmentFeatures.from_attention([attention], np.zeros((4, 3)), *words)
    np.testing.assert_allclose(
        features.head_weights[:, 0] - PROBABILITY_FLOOR, [attention[0, :, :3, :2], attention[0, :, 1:, :2]]
    )


def generate_features(rng, word_count):
    """Return `(features, links)`, where only head 1 of layer 0, at the input step, correlates with the links."""
    links = np.eye(word_count)[rng.permutation(word_count)]
    heads = rng.dirichlet(np.ones(word_count), (2, 2, 3, word_count))
    heads[1, 0, 1] = 0.7 * links + 0.3 * heads[1, 0, 1]
    heads[0, 1, 2] = np.eye(word_count)[0]  # low entropy, but uninformative
    first_step_probabilities = rng.dirichlet(np.ones(word_count), word_count)
    return AlignmentFeatures(
        np.float32(heads + PROBABILITY_FLOOR), np.float32(first_step_probabilities + PROBABILITY_FLOOR)
    ), links


def test_fitted_and_estimated_weights_select_the_informative_head():
    rng = np.random.default_rng(0)
    examples = [generate_features(rng, word_count) for word_count in range(5, 25)]
    for feature_weights in (fit_feature_weights(examples), examples[-1][0].estimate_feature_weights()):
        head_weights = feature_weights[:-1].reshape(2, 2, 3)
        assert head_weights[1, 0, 1] > 0.7 * np.abs(head_weights).sum()


def test_the_loss_gradient_is_zero_at_the_fitted_weights():
    rng = np.random.default_rng(1)
    examples = [
        (generate_features(rng, word_count)[0], rng.random((word_count, word_count)) ** 8)
        for word_count in range(3, 12)
    ]
    feature_weights = torch.tensor(fit_feature_weights(examples), requires_grad=True)
    loss = RIDGE_PENALTY * feature_weights.square().sum() / 2
    for features, links in examples:
        log_probs = torch.tensordot(feature_weights, torch.tensor(features.compute_log_features()), 1).log_softmax(1)
        loss = loss - (torch.tensor(links) * log_probs).sum()
    assert torch.autograd.grad(loss, feature_weights)[0].abs().max() < 1e-2


def test_pooling_takes_the_maximum_over_rows_and_the_sum_over_columns():
    source, target = np.array([[1, 0, 0], [0, 1, 1]], dtype=bool), np.array([[1, 1], [0, 0]], dtype=bool)
    forward, backward = np.array([[0.1, 0.2, 0.6], [0.3, 0.4, 0.1]]), np.array([[0.1, 0.2], [0.3, 0.3], [0.5, 0]])
    np.testing.assert_allclose(
        AlignmentPosteriors(forward, backward).pool_to_words(source, target), [[0.3, 0.7], [0, 0]]
    )


def test_selection_finds_the_one_to_one_heads_and_layer():
    rng, examples = np.random.default_rng(0), []
    for length in (5, 8, 11):
        head_weights = rng.random((2, 3, 4, length, length)) / length
        head_weights[:, 2, :, :, 0] = 1  # a sharp attention sink
        head_weights[0, 1] += np.eye(length)[rng.permutation(length)]
        examples.append(AlignmentFeatures(head_weights, np.ones((length, length))))
    assert select_layer(examples) == 1
    assert np.argwhere(select_heads(examples)[:-1].reshape(2, 3, 4)).tolist() == [[0, 1, head] for head in range(4)]
