"""One step of beam search as tensor operations of fixed shape, with no host synchronization.

It takes the same decisions as `nmt.search.beam`. Every sentence has `beam` slots; an unused slot has a
log-probability of -inf.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nmt.search import Hypothesis
from nmt.search.kernels.scoring import can_improve, compute_score, is_pruned

TOKEN_BLOCK_SIZE = 128  # the vocabulary is padded to a multiple of this


class BeamOptions(NamedTuple):
    """The search settings as hashable values, since they are part of a CUDA graph's signature."""

    beam: int
    n_best: int
    length_penalty: float
    pruning_margin: float
    prompt_ids: tuple[int, ...]  # BOS, then the target prefix
    eos_id: int


class BeamState(NamedTuple):
    max_lengths: Tensor  # (sentences, 1) of a hypothesis, without EOS; floating-point, like the scores
    open_slot_counts: Tensor  # (sentences, 1) the beam size minus the number of finished hypotheses
    last_token_ids: Tensor  # (sentences, beam)
    log_probs: Tensor  # (sentences, beam)
    has_text: Tensor  # (sentences, beam) whether the hypothesis has a visible token, and so may end
    token_ids: Tensor  # (sentences, beam, capacity) without BOS
    finished_scores: Tensor  # (sentences, n_best) best first; -inf if there is none, and NaN after an overflow
    finished_log_probs: Tensor  # (sentences, n_best)
    finished_token_ids: Tensor  # (sentences, n_best, capacity) with EOS

    @property
    def is_active(self) -> Tensor:
        """(sentences,) whether the sentence has an unfinished hypothesis."""
        return self.log_probs.amax(dim=1) > -torch.inf


def create_beam_state(max_lengths: Tensor, capacity: int, options: BeamOptions, dtype: torch.dtype) -> BeamState:
    """Return one empty hypothesis for each of the (sentences,) `max_lengths`, with storage for `capacity` tokens."""
    beam_shape, finished_shape = (len(max_lengths), options.beam), (len(max_lengths), options.n_best)
    log_probs = max_lengths.new_full(beam_shape, -torch.inf, dtype=dtype)
    log_probs[:, 0].zero_()
    return BeamState(
        max_lengths=max_lengths[:, None].to(dtype),
        open_slot_counts=torch.full_like(max_lengths, options.beam)[:, None],
        last_token_ids=max_lengths.new_full(beam_shape, options.prompt_ids[-1]),
        log_probs=log_probs,
        has_text=max_lengths.new_zeros(beam_shape, dtype=torch.bool),
        token_ids=max_lengths.new_zeros((*beam_shape, capacity)),
        finished_scores=log_probs.new_full(finished_shape, -torch.inf),
        finished_log_probs=log_probs.new_zeros(finished_shape),
        finished_token_ids=max_lengths.new_zeros((*finished_shape, capacity)),
    )


def advance_beams(
    state: BeamState, token_log_probs: Tensor, position: Tensor, is_visible: Tensor, options: BeamOptions
) -> tuple[BeamState, Tensor]:
    """Extend each beam by one token. Returns the new state, and (sentences, beam) the slot that each slot continues.

    token_log_probs: (sentences, beam, vocabulary) of the next token; it is overwritten
    position:        (1,) the number of tokens generated so far
    is_visible:      (vocabulary,) whether a token adds text
    """
    totals, parents, token_ids = _select_candidates(state, token_log_probs, position, options)
    ranks = torch.arange(options.beam, device=totals.device)
    is_dropped = (ranks >= state.open_slot_counts) | (totals <= totals[:, :1] - options.pruning_margin)
    totals = totals.masked_fill(is_dropped, -torch.inf)
    is_finished = (token_ids == options.eos_id) & (totals > -torch.inf) | totals.isnan()
    sequences = select_slots(state.token_ids, parents).index_copy_(2, position, token_ids[..., None])

    length = (position + 1).to(totals.dtype)
    scores = torch.where(is_finished, compute_score(totals, length, options.length_penalty), -torch.inf)
    finished_scores, best_indices = torch.cat([state.finished_scores, scores], dim=1).topk(options.n_best)
    score_to_beat = finished_scores[:, -1:]

    is_inactive = is_finished | is_pruned(totals, length, score_to_beat, options.length_penalty, options.pruning_margin)
    log_probs = totals.masked_fill(is_inactive, -torch.inf)
    best_log_probs = log_probs.amax(dim=1, keepdim=True)
    continues = can_improve(best_log_probs, state.max_lengths, score_to_beat, options.length_penalty)
    return BeamState(
        max_lengths=state.max_lengths,
        open_slot_counts=state.open_slot_counts - is_finished.sum(dim=1, keepdim=True),
        last_token_ids=torch.where(
            log_probs > -torch.inf, token_ids, options.eos_id
        ),  # an unused slot may hold a padding id
        log_probs=torch.where(continues, log_probs, -torch.inf),
        has_text=state.has_text.gather(1, parents) | is_visible[token_ids],
        token_ids=sequences,
        finished_scores=finished_scores,
        finished_log_probs=torch.cat([state.finished_log_probs, totals], dim=1).gather(1, best_indices),
        finished_token_ids=select_slots(torch.cat([state.finished_token_ids, sequences], dim=1), best_indices),
    ), parents


def _select_candidates(
    state: BeamState, token_log_probs: Tensor, position: Tensor, options: BeamOptions
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the log-probability, parent slot and token id of the best continuations, each (sentences, beam).

    The best k values lie in the k blocks with the highest maxima. Searching only those is exact, and much faster than
    a top-k over the vocabulary. EOS has constraints of its own, so each slot's EOS is a separate candidate.
    """
    sentence_count, beam, vocab_size = token_log_probs.shape
    must_end, eos_log_probs = position >= state.max_lengths, token_log_probs[..., options.eos_id]
    eos_totals = torch.where(state.has_text | must_end, state.log_probs + eos_log_probs, -torch.inf)
    eos_log_probs.fill_(-torch.inf)

    blocks = token_log_probs.view(sentence_count, -1, TOKEN_BLOCK_SIZE)
    block_offsets = state.log_probs.masked_fill(must_end, -torch.inf)[..., None]
    block_offsets = block_offsets.expand(-1, -1, vocab_size // TOKEN_BLOCK_SIZE).flatten(1)
    best_blocks = (blocks.amax(dim=2) + block_offsets).topk(beam, sorted=False).indices
    totals = select_slots(blocks, best_blocks) + block_offsets.gather(1, best_blocks)[..., None]
    indices = torch.arange(TOKEN_BLOCK_SIZE, device=totals.device).add(best_blocks[..., None], alpha=TOKEN_BLOCK_SIZE)
    eos_indices = torch.arange(options.eos_id, beam * vocab_size, vocab_size, device=totals.device)

    totals, best_indices = torch.cat([totals.flatten(1), eos_totals], dim=1).topk(beam)
    indices = torch.cat([indices.flatten(1), eos_indices.expand(sentence_count, -1)], dim=1).gather(1, best_indices)
    return totals, indices // vocab_size, indices % vocab_size


def select_slots(tensor: Tensor, slots: Tensor) -> Tensor:
    """Return `tensor[s, slots[s, k]]` at [s, k], for a (sentences, any, ...) `tensor` and (sentences, k) `slots`."""
    indices = slots.view(*slots.shape, *[1] * (tensor.dim() - 2))
    return tensor.gather(1, indices.expand(*slots.shape, *tensor.shape[2:]))


def read_hypotheses(state: BeamState, rows: Tensor, eos_id: int) -> list[list[Hypothesis]]:
    """Copy the finished hypotheses of the sentences at `rows` to the host. A sentence that overflowed has none."""
    token_ids = state.finished_token_ids[rows].cpu().numpy()
    scores, log_probs, max_lengths = (
        tensor[rows].tolist() for tensor in (state.finished_scores, state.finished_log_probs, state.max_lengths[:, 0])
    )
    lengths = (token_ids == eos_id).argmax(axis=2).tolist()
    return [
        [
            Hypothesis(token_ids[row, rank, :length].tolist(), score, log_probs[row][rank], length == max_lengths[row])
            for rank, (length, score) in enumerate(zip(lengths[row], scores[row], strict=True))
            if score > -math.inf and not math.isnan(scores[row][0])
        ]
        for row in range(len(scores))
    ]
