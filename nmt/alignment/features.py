"""Alignment features from a model's forced pass, and their log-linear combination.

A feature gives each target word a distribution over the source words. Each head of each hop and layer has two: its
attention at the step that predicts a token, and at the next step, whose input is that token (Chen et al., 2020). The
last feature is the softmax of the first-step logits: the token's logit when the decoder attends to one source position.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nmt.text.words import pool_attention_to_words

PROBABILITY_FLOOR = 1e-3  # added to each feature, so that no single feature can exclude a link
DEFAULT_HEAD_WEIGHT, DEFAULT_FIRST_STEP_WEIGHT, HEAD_SELECTION_EXPONENT = 0.4, 1.2, 4  # for estimated weights
SELECTED_HEAD_COUNT, SELECTED_HEAD_WEIGHT, SELECTED_FIRST_STEP_WEIGHT = 4, 0.2, 0.5  # for `select_heads`
SINKHORN_ITERATIONS = 3
RIDGE_PENALTY, NEWTON_STEPS = 1.0, 8


class AlignmentFeatures(NamedTuple):
    head_weights: np.ndarray  # (2 steps, layers, hops * heads, target, source)
    first_step_probabilities: np.ndarray  # (target, source)

    @classmethod
    def from_attention(
        cls,
        attention: Sequence[np.ndarray],
        first_step_logits: np.ndarray,
        target_membership: np.ndarray,
        source_membership: np.ndarray,
    ) -> "AlignmentFeatures":
        """Pool token-level values, which include EOS, to words.

        attention:         (hops, heads, target, source) for each layer
        first_step_logits: (target, source)
        *_membership:      (words, tokens) from `build_membership_matrix`
        """
        layers = np.stack(attention)
        layers = layers.reshape(len(layers), -1, *layers.shape[-2:])
        head_weights, logits = np.stack([layers[..., :-1, :], layers[..., 1:, :]]), first_step_logits[:-1, :-1]
        probabilities = _compute_softmax(logits - logits.mean(axis=0))  # some source positions raise every logit
        return cls(
            pool_attention_to_words(head_weights, target_membership, source_membership) + PROBABILITY_FLOOR,
            pool_attention_to_words(probabilities, target_membership, source_membership) + PROBABILITY_FLOOR,
        )

    def compute_log_features(self) -> np.ndarray:
        """Return the (features, target, source) logarithms of all features."""
        head_features = self.head_weights.reshape(-1, *self.first_step_probabilities.shape)
        return np.log(np.concatenate([head_features, self.first_step_probabilities[None]]))

    def compute_log_linear_scores(self, feature_weights: np.ndarray | None) -> np.ndarray:
        """Return the (target, source) weighted sum of the log features. None selects `estimate_feature_weights`."""
        if feature_weights is None:
            feature_weights = self.estimate_feature_weights()
        return np.tensordot(feature_weights, self.compute_log_features(), axes=1)

    def estimate_feature_weights(self) -> np.ndarray:
        """Return (features,) weights that favor the heads whose attention is closest to one-to-one.

        Upper layers align with the token that they predict and lower layers with their input; only that step counts.
        """
        weights, middle_layer = self.head_weights.astype(float), self.head_weights.shape[1] // 2
        head_scores = _compute_agreement(weights) ** HEAD_SELECTION_EXPONENT
        head_scores[0, :middle_layer] = head_scores[1, middle_layer:] = 0
        return np.append(DEFAULT_HEAD_WEIGHT * head_scores / head_scores.sum(), DEFAULT_FIRST_STEP_WEIGHT)


def select_heads(examples: Sequence[AlignmentFeatures]) -> np.ndarray:
    """Return (features,) weights that select the heads whose attention in `examples` is closest to one-to-one."""
    head_scores = _average_agreement([features.head_weights for features in examples]).ravel()
    feature_weights = np.zeros(len(head_scores))
    feature_weights[np.argsort(-head_scores, kind="stable")[:SELECTED_HEAD_COUNT]] = SELECTED_HEAD_WEIGHT
    return np.append(feature_weights, SELECTED_FIRST_STEP_WEIGHT)


def select_layer(examples: Sequence[AlignmentFeatures]) -> int:
    """Return the layer whose mean attention at the predicting step is closest to one-to-one in `examples`."""
    return int(_average_agreement([features.head_weights[0].mean(axis=1) for features in examples]).argmax())


def _average_agreement(weights_by_pair: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (...) mean of `_compute_agreement` per word, over arrays of shape (..., target, source)."""
    return np.mean([_compute_agreement(weights) / min(weights.shape[-2:]) for weights in weights_by_pair], axis=0)


def _compute_agreement(weights: np.ndarray) -> np.ndarray:
    """Return the (...) sum of the row-normalized times the column-normalized (..., target, source) `weights`."""
    agreement = weights**2 / weights.sum(axis=-1, keepdims=True) / weights.sum(axis=-2, keepdims=True)
    return agreement.sum(axis=(-2, -1))


def apply_sinkhorn_normalization(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax of the (target, source) `scores`, scaled to a row mean of 1 and to a column mean of 1.

    Alternating the two normalizations reduces the weight of source words that act as attention sinks.
    """
    column_normalized = _compute_softmax(scores) + 1e-30
    for _ in range(SINKHORN_ITERATIONS):
        row_normalized = column_normalized / column_normalized.mean(axis=1, keepdims=True)
        column_normalized = row_normalized / row_normalized.mean(axis=0)
    return row_normalized, column_normalized


def fit_feature_weights(examples: Sequence[tuple[AlignmentFeatures, np.ndarray]]) -> np.ndarray:
    """Return the (features,) weights that best predict the (target, source) soft labels of `examples`.

    This is a ridge-penalized softmax regression over the row of each target word, solved by Newton's method.
    """
    inputs = np.concatenate(
        [features.compute_log_features().reshape(-1, labels.size).T for features, labels in examples]
    )
    targets = np.concatenate([labels.ravel() for _, labels in examples])
    row_lengths = np.concatenate([np.full(len(labels), labels.shape[1]) for _, labels in examples])
    row_offsets = row_lengths.cumsum() - row_lengths
    row_weights = np.add.reduceat(targets, row_offsets)  # 0 for an unaligned target word

    def compute_probs_and_loss(weights: np.ndarray) -> tuple[np.ndarray, float]:
        scores = (inputs @ weights.astype(inputs.dtype)).astype(float)
        log_probs = scores - np.logaddexp.reduceat(scores, row_offsets).repeat(row_lengths)
        return np.exp(log_probs), RIDGE_PENALTY * weights @ weights / 2 - targets @ log_probs

    weights = np.zeros(inputs.shape[1])
    probs, loss = compute_probs_and_loss(weights)
    for _ in range(NEWTON_STEPS):
        centered = inputs - np.add.reduceat(inputs * probs[:, None], row_offsets).repeat(row_lengths, axis=0)
        hessian = centered.T @ (centered * (probs * row_weights.repeat(row_lengths))[:, None])
        hessian += RIDGE_PENALTY * np.eye(len(weights))
        step = np.linalg.solve(hessian, targets @ centered - RIDGE_PENALTY * weights)
        while (candidate := compute_probs_and_loss(weights + step))[1] > loss and np.abs(step).max() > 1e-6:
            step /= 2
        weights, (probs, loss) = weights + step, candidate
    return weights.astype(np.float32)


def _compute_softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
