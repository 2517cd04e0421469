"""Combine the candidates of a line's sentences into candidates for the line."""

import heapq
from collections.abc import Sequence
from operator import itemgetter

from nmt.translation.results import Candidate, Segment
from nmt.translation.segmentation import SegmentedLine


def join_segments(line: SegmentedLine, segments: Sequence[Segment], n_best: int) -> list[Candidate]:
    """Return the `n_best` highest-scoring combinations of one candidate from each of `segments`."""
    if len(segments) == 1 and not any(line.separators):
        return list(segments[0].candidates)
    # A path is a linked list, (last text, previous path), so the cost is linear in the number of segments.
    paths: list[tuple[float, tuple]] = [(0.0, ())]
    for segment in segments:
        extended_paths = [
            (score + candidate.score, (candidate.text, path))
            for score, path in paths
            for candidate in segment.candidates
        ]
        paths = heapq.nlargest(n_best, extended_paths, key=itemgetter(0))
    return [Candidate(line.join_translations(_collect_texts(path)), score) for score, path in paths]


def join_samples(line: SegmentedLine, segments: Sequence[Segment], n_best: int) -> list[Candidate]:
    """Return `n_best` samples for `line`. Sample i concatenates sample i of each of `segments`."""
    candidates = []
    for index in range(n_best if segments else 1):
        samples = [segment.candidates[index % len(segment.candidates)] for segment in segments]
        text = line.join_translations([sample.text for sample in samples])
        candidates.append(Candidate(text, sum((sample.score for sample in samples), 0.0)))
    return candidates


def _collect_texts(path: tuple) -> list[str]:
    texts = []
    while path:
        text, path = path
        texts.append(text)
    return texts[::-1]
