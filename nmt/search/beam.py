"""Beam search. Every decision is per sentence, so a result is independent of its batch.

A finished hypothesis keeps its beam slot, which reduces the number of active hypotheses. Beam size 1 is therefore
greedy search, and shorter finished hypotheses never displace the best active one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nmt.ops.kernels.jit import Array, jit_subroutine, jit_with_gil
from nmt.search.config import SearchConfig
from nmt.search.kernels.scoring import can_improve, compute_max_lengths, compute_score, is_pruned
from nmt.search.session import DecodingSession, StepInput

MIN_COVERAGE = 1e-6  # keeps the logarithm in the coverage penalty finite


class Hypothesis(NamedTuple):
    ids: list[int]  # excluding the target prefix and EOS
    score: float  # `log_prob` with the length penalty and the coverage penalty
    log_prob: float  # of `ids` and EOS
    truncated: bool  # whether `ids` has the maximum length


class _ActiveHypotheses(NamedTuple):
    sentence_indices: Array  # (rows,)
    parent_indices: Array  # (rows,)
    token_ids: Array  # (rows, length), including the start token
    log_probs: Array  # (rows,)
    has_text: Array  # (rows,) whether the hypothesis has a visible token


class _FinishedHypotheses(NamedTuple):
    """The `n_best` finished hypotheses of each sentence, unsorted."""

    max_lengths: Array  # (batch,) excluding EOS
    open_slot_counts: Array  # (batch,) the beam size minus the number of finished hypotheses
    token_ids: Array  # (batch, n_best, max_lengths.max())
    statistics: Array  # (batch, n_best, 3): score (-inf in an empty slot), log-probability and length


def run_beam_search(
    session: DecodingSession,
    source_lengths: Sequence[int],
    config: SearchConfig,
    is_visible: np.ndarray,
    start_id: int,
    eos_id: int,
    pruning_margin: float = math.inf,
) -> list[list[Hypothesis]]:
    """Return up to `config.n_best` hypotheses per sentence, best first.

    source_lengths: token counts, excluding EOS
    is_visible:     (vocabulary,) whether a token adds text; a hypothesis needs one such token before EOS
    start_id:       the decoder's input at the first step
    pruning_margin: a hypothesis is pruned if its log-probability is more than this below the best of its sentence
    """
    batch_size, lengths = len(source_lengths), np.array(source_lengths)
    max_lengths = compute_max_lengths(lengths, config.max_length_ratio, config.max_length_margin)
    finished = _FinishedHypotheses(
        max_lengths,
        np.full(batch_size, config.beam),
        np.empty((batch_size, config.n_best, max_lengths.max()), np.int32),
        np.full((batch_size, config.n_best, 3), -np.inf),
    )
    indices, start_ids = np.arange(batch_size), np.full((batch_size, 1), start_id)
    active = _ActiveHypotheses(indices, indices, start_ids, np.zeros(batch_size), np.zeros(batch_size, bool))
    coverage = np.arange(lengths.max() + 1) > lengths[:, None]  # (rows, source); 1 at padding positions
    while len(active.sentence_indices):
        must_end = max_lengths[active.sentence_indices] < active.token_ids.shape[1]
        last_ids, may_end = active.token_ids[:, -1].copy(), active.has_text | must_end
        step = StepInput(active.sentence_indices, active.parent_indices, last_ids, may_end, must_end, eos_id)
        token_ids, log_probs, attention = session.compute_top_k(step, config.beam)
        penalties = np.zeros(len(token_ids))
        if config.coverage_penalty:
            assert attention is not None
            coverage = coverage[active.parent_indices] + attention[:, : coverage.shape[1]]  # omits character columns
            penalties += config.coverage_penalty * np.log(coverage.clip(MIN_COVERAGE, 1)).sum(axis=1)
        active = _advance_beams(
            active, finished, token_ids, log_probs, penalties, is_visible, eos_id, config.length_penalty, pruning_margin
        )
    return list(map(_rank_hypotheses, finished.token_ids, finished.statistics.tolist(), max_lengths.tolist()))


def _rank_hypotheses(token_ids: np.ndarray, statistics: list[list[float]], max_length: int) -> list[Hypothesis]:
    hypotheses = [
        Hypothesis(token_ids[slot, : int(length)].tolist(), score, log_prob, length == max_length)
        for slot, (score, log_prob, length) in enumerate(statistics)
        if score > -math.inf
    ]
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)


@jit_with_gil
def _advance_beams(
    active: _ActiveHypotheses,
    finished: _FinishedHypotheses,
    candidate_ids: Array,
    candidate_log_probs: Array,
    coverage_penalties: Array,
    is_visible: Array,
    eos_id: int,
    length_penalty: float,
    pruning_margin: float,
) -> _ActiveHypotheses:
    """Select each sentence's best candidates. Store those that end in `finished`, and return the others.

    candidate_ids, candidate_log_probs: (rows, k) the next tokens of each row, best first
    coverage_penalties:                 (rows,) added to the score of a row that ends
    """
    row_count, k = candidate_ids.shape
    length = active.token_ids.shape[1]  # including the candidate, and excluding the start token
    capacity = min(row_count * k, finished.open_slot_counts.sum())
    parents, next_ids, log_probs = np.empty(capacity, np.int64), np.empty(capacity, np.int64), np.empty(capacity)
    next_ranks = np.zeros(row_count, np.int64)  # the rank of each row's best unselected candidate
    output_count = end_row = 0
    while end_row < row_count:
        start_row, sentence, first_output = end_row, active.sentence_indices[end_row], output_count
        while end_row < row_count and active.sentence_indices[end_row] == sentence:
            end_row += 1
        threshold = -np.inf
        for _ in range(finished.open_slot_counts[sentence]):
            parent, log_prob = -1, threshold
            for row in range(start_row, end_row):
                rank = next_ranks[row]
                if rank < k and active.log_probs[row] + candidate_log_probs[row, rank] > log_prob:
                    parent, log_prob = row, active.log_probs[row] + candidate_log_probs[row, rank]
            if parent < 0:
                break
            token_id, threshold = candidate_ids[parent, next_ranks[parent]], max(threshold, log_prob - pruning_margin)
            next_ranks[parent] += 1
            if token_id == eos_id:
                score = compute_score(log_prob, length, length_penalty) + coverage_penalties[parent]
                _finish_hypothesis(finished, sentence, active.token_ids[parent, 1:], score, log_prob)
            else:
                parents[output_count], next_ids[output_count], log_probs[output_count] = parent, token_id, log_prob
                output_count += 1

        score_to_beat = finished.statistics[sentence, _find_worst_slot(finished, sentence), 0]
        while output_count > first_output and is_pruned(
            log_probs[output_count - 1], length, score_to_beat, length_penalty, pruning_margin
        ):
            output_count -= 1
        if output_count > first_output and not can_improve(
            log_probs[first_output], finished.max_lengths[sentence], score_to_beat, length_penalty
        ):
            output_count = first_output

    sentence_indices, has_text = np.empty(output_count, np.int64), np.empty(output_count, np.bool_)
    token_ids = np.empty((output_count, length + 1), np.int64)
    for row in range(output_count):
        for position in range(length):
            token_ids[row, position] = active.token_ids[parents[row], position]
        sentence_indices[row], token_ids[row, length] = active.sentence_indices[parents[row]], next_ids[row]
        has_text[row] = active.has_text[parents[row]] or is_visible[next_ids[row]]
    return _ActiveHypotheses(sentence_indices, parents[:output_count], token_ids, log_probs[:output_count], has_text)


@jit_subroutine
def _finish_hypothesis(
    finished: _FinishedHypotheses, sentence: int, token_ids: Array, score: float, log_prob: float
) -> None:
    """Close one beam slot of `sentence`, and store the hypothesis if `score` is among its `n_best` highest."""
    finished.open_slot_counts[sentence] -= 1
    slot = _find_worst_slot(finished, sentence)
    statistics = finished.statistics[sentence, slot]
    if score > statistics[0]:
        statistics[0], statistics[1], statistics[2] = score, log_prob, len(token_ids)
        for position in range(len(token_ids)):
            finished.token_ids[sentence, slot, position] = token_ids[position]


@jit_subroutine
def _find_worst_slot(finished: _FinishedHypotheses, sentence: int) -> int:
    """Return the index of an empty slot of `sentence`, or else of its lowest-scoring finished hypothesis."""
    worst_slot = 0
    for slot in range(1, finished.statistics.shape[1]):
        if finished.statistics[sentence, slot, 0] < finished.statistics[sentence, worst_slot, 0]:
            worst_slot = slot
    return worst_slot
