"""Measure the alignment error rate of a bidirectional model, of ablations of its aligner, and of eflomal.

python benchmarks/alignment/measure.py MODEL PREPARED GOLD [--development]
"""

import argparse
from collections.abc import Iterable
from itertools import islice, product
from pathlib import Path

import numpy as np

from nmt.alignment import AlignmentLink, read_links, score_links
from nmt.alignment.features import PROBABILITY_FLOOR
from nmt.alignment.lexicon import Lexicon, hash_stems
from nmt.alignment.pairs import read_pairs
from nmt.alignment.parameters import AlignerParameters
from nmt.alignment.posteriors import compute_alignment_posteriors, compute_bidirectional_posteriors, select_links
from nmt.text import read_lines
from nmt.text.words import build_membership_matrix, split_words
from nmt.translation import Aligner, Alignment
from nmt.visualization.tables import format_markdown_table

DEVELOPMENT_PAIR_COUNT = 100  # the leading pairs, on which the aligner's hyperparameters were tuned


def apply_grow_diag(
    forward: set[AlignmentLink], backward: set[AlignmentLink], final: bool = False
) -> set[AlignmentLink]:
    """Symmetrize `forward` and `backward` with grow-diag (Koehn et al., 2005); with `final`, grow-diag-final-and."""
    links, previous_link_count = forward & backward, -1

    def count_unaligned_words(link: AlignmentLink) -> int:
        return sum(all(link[side] != other[side] for other in links) for side in (0, 1))

    while previous_link_count < (previous_link_count := len(links)):
        for i, j in sorted((forward | backward) - links):
            if count_unaligned_words((i, j)) and links & set(product(range(i - 1, i + 2), range(j - 1, j + 2))):
                links.add((i, j))
    for link in [*sorted(forward), *sorted(backward)] if final else []:
        if count_unaligned_words(link) == 2:
            links.add(link)
    return links


def symmetrize_links(
    name: str, pairs: list[tuple[set[AlignmentLink], set[AlignmentLink]]]
) -> dict[str, list[set[AlignmentLink]]]:
    return {
        f"{name}, intersection": [forward & backward for forward, backward in pairs],
        f"{name}, grow-diag": [apply_grow_diag(*pair) for pair in pairs],
        f"{name}, grow-diag-final-and": [apply_grow_diag(*pair, final=True) for pair in pairs],
    }


def get_argmax_links(alignment: Alignment) -> list[AlignmentLink]:
    word_weights = alignment.pool_to_words(alignment.weights)[:, : len(alignment.source_words)]
    return [(source, target) for target, source in enumerate(word_weights.argmax(axis=1))]


def compute_ablation_links(
    forward: Alignment, backward: Alignment, lexicon: Lexicon
) -> tuple[list[AlignmentLink], list[AlignmentLink]]:
    """Return the links of the HMM over last-layer attention only, and those of the lexicon only."""
    weights = np.sqrt(
        (forward.pool_to_words(forward.weights)[:, : len(forward.source_words)] + PROBABILITY_FLOOR)
        * (backward.pool_to_words(backward.weights)[:, : len(backward.source_words)].T + PROBABILITY_FLOOR)
    )
    source, target = (split_words(text, "split") for text in (forward.source, forward.target))
    memberships = (
        build_membership_matrix(forward.source_words, source),
        build_membership_matrix(forward.target_words, target),
    )
    scores = np.log(memberships[1].T @ weights @ memberships[0] + PROBABILITY_FLOOR)
    stems = [hash_stems(term.text for term in terms) for terms in (source, target)]
    attention_posteriors = compute_alignment_posteriors(scores, Lexicon.create_empty(), *stems)
    lexicon_posteriors = compute_bidirectional_posteriors(0 * scores, lexicon, *stems, lexicon_weight=1)
    attention_links = select_links(attention_posteriors.pool_to_words(*memberships))
    return attention_links, select_links(lexicon_posteriors.pool_to_words(*memberships))


def read_eflomal_links(path: Path, pair_count: int) -> Iterable[set[AlignmentLink]]:
    return (
        {tuple(map(int, link.split("-"))) for link in line.split()} for line in islice(read_lines(path), pair_count)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "prepared", "gold"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--development", action="store_true", help="score the development pairs, not the test pairs")
    options = parser.parse_args()
    pairs = read_pairs(options.prepared / "gold.source", options.prepared / "gold.target")
    pairs = pairs[:DEVELOPMENT_PAIR_COUNT] if options.development else pairs
    gold = read_links(options.gold, base=1)[: len(pairs)]

    directions = (
        read_eflomal_links(options.prepared / f"eflomal.{direction}", len(pairs))
        for direction in ("forward", "reverse")
    )
    systems = symmetrize_links("eflomal", list(zip(*directions, strict=True)))
    aligner = Aligner.load(options.model)
    forward, backward = aligner.align(pairs, "spaces"), aligner.align([pair[::-1] for pair in pairs], "spaces")
    alignment_pairs = list(zip(forward, backward, strict=True))
    argmax_links = [
        (set(get_argmax_links(alignment)), {link[::-1] for link in get_argmax_links(reverse_alignment)})
        for alignment, reverse_alignment in alignment_pairs
    ]
    systems |= symmetrize_links("last-layer attention", argmax_links)
    fitted_parameters = aligner.parameters
    hmm_links, lexicon_links = zip(
        *(compute_ablation_links(*alignment_pair, fitted_parameters.lexicon) for alignment_pair in alignment_pairs),
        strict=True,
    )
    systems |= {"last-layer attention, with the HMM": hmm_links, "lexicon only": lexicon_links}

    variants = {"nmt-align, default parameters": AlignerParameters(), "nmt-align": fitted_parameters}
    for name, aligner.parameters in variants.items():
        systems[name] = [alignment.links for alignment in aligner.align(pairs, "spaces")]
    aligner.reverse = aligner
    systems["nmt-align --reverse"] = [alignment.links for alignment in aligner.align(pairs, "spaces")]

    start = 0 if options.development else DEVELOPMENT_PAIR_COUNT
    rows = [
        [name, *(f"{metric:.1f}" for metric in score_links(links[start:], gold[start:]))]
        for name, links in systems.items()
    ]
    print(format_markdown_table([[f"Sentences {start + 1} to {len(pairs)}", "AER", "Precision", "Recall"], *rows]))


if __name__ == "__main__":
    main()
