"""Link posteriors from the model's log-linear scores, the lexicon and the HMM, and the selection of links.

The posteriors are between terms, the units of the `split` word segmentation. `pool_to_words` maps them to other units.
"""

from typing import NamedTuple

import numpy as np

from nmt.alignment.features import AlignmentFeatures, apply_sinkhorn_normalization
from nmt.alignment.hmm import run_forward_backward
from nmt.alignment.lexicon import Lexicon
from nmt.alignment.links import AlignmentLink

LEXICON_WEIGHT = 0.3
ISOLATED_LINK_PRIOR = 0.1  # the second-pass prior of a link without adjacent links
LINK_THRESHOLD = 0.4
RELIABLE_STEM_COUNT = 20_000  # the lexicon's stem count at which the model's weight in the pseudo-labels is halved


class AlignmentPosteriors(NamedTuple):
    forward: np.ndarray  # (target, source): each target term aligns to one source term or to null
    backward: np.ndarray  # (source, target)

    def pool_to_words(self, source_membership: np.ndarray, target_membership: np.ndarray) -> np.ndarray:
        """Return the (target words, source words) mean of both directions, given (words, terms) membership matrices."""
        forward = _pool_posterior(self.forward, target_membership, source_membership)
        backward = _pool_posterior(self.backward, source_membership, target_membership)
        return (forward + backward.T) / 2


def compute_bidirectional_posteriors(
    scores: np.ndarray,
    lexicon: Lexicon,
    source_stems: np.ndarray,
    target_stems: np.ndarray,
    lexicon_weight: float = LEXICON_WEIGHT,
) -> AlignmentPosteriors:
    """Run the HMM in both directions on the (target, source) log-linear `scores`, combined with `lexicon`."""
    row_normalized, column_normalized = apply_sinkhorn_normalization(scores)
    forward_ratios, backward_ratios = lexicon.compute_likelihood_ratios(source_stems, target_stems)
    return AlignmentPosteriors(
        run_forward_backward(row_normalized * forward_ratios**lexicon_weight),
        run_forward_backward((column_normalized * backward_ratios**lexicon_weight).T),
    )


def compute_alignment_posteriors(
    scores: np.ndarray, lexicon: Lexicon, source_stems: np.ndarray, target_stems: np.ndarray
) -> AlignmentPosteriors:
    """Run two passes over `scores`. The second favors links adjacent to the first's, as in a one-to-many alignment."""
    forward, backward = compute_bidirectional_posteriors(scores, lexicon, source_stems, target_stems)
    padded = np.pad((forward + backward.T) / 2, 1)
    adjacency = np.maximum(padded[:-2, 1:-1], padded[2:, 1:-1]) + np.maximum(padded[1:-1, :-2], padded[1:-1, 2:])
    scores = scores + np.log(ISOLATED_LINK_PRIOR + adjacency)
    return compute_bidirectional_posteriors(scores, lexicon, source_stems, target_stems)


def build_pseudo_labels(
    features: AlignmentFeatures, lexicon: Lexicon, source_stems: np.ndarray, target_stems: np.ndarray
) -> np.ndarray:
    """Return (target, source) soft labels for `fit_feature_weights`.

    They come from `lexicon`, which is independent of the model. `features` contribute only while its counts are low.
    """
    scores = features.compute_log_linear_scores(None)
    scores = scores * RELIABLE_STEM_COUNT / (RELIABLE_STEM_COUNT + lexicon.target_seen.total)
    forward, backward = compute_bidirectional_posteriors(scores, lexicon, source_stems, target_stems, lexicon_weight=1)
    return forward * backward.T


def select_links(probabilities: np.ndarray) -> list[AlignmentLink]:
    """Return the sorted links whose value in the (target, source) `probabilities` exceeds `LINK_THRESHOLD`."""
    return [(source, target) for source, target in np.argwhere(probabilities.T > LINK_THRESHOLD).tolist()]


def _pool_posterior(posterior: np.ndarray, row_membership: np.ndarray, column_membership: np.ndarray) -> np.ndarray:
    """Sum `posterior` over the terms of each column word, then take the maximum over the terms of each row word."""
    column_sums = posterior @ column_membership.T
    return np.array([column_sums[term_mask].max(axis=0, initial=0) for term_mask in row_membership])
