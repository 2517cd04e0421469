"""Lexically constrained decoding with dynamic beam allocation (Post and Vilar, 2018)."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, groupby, islice, zip_longest
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from nmt.search.session import DecodingSession, StepInput, TopKCandidates, apply_eos_constraints

TokenIds = tuple[int, ...]
UNMET_CONSTRAINT_PENALTY = -1000.0  # added to a hypothesis that reaches its maximum length with an unmet constraint


class LexicalConstraint(NamedTuple):
    """The two tokenizations of a required term."""

    sentence_initial_ids: TokenIds
    mid_sentence_ids: TokenIds


class _ConstraintState(NamedTuple):
    unmet: tuple[LexicalConstraint, ...]
    matched_ids: TokenIds = ()  # the last tokens, if they are a prefix of an unmet term; it is met at a word boundary
    is_sentence_initial: bool = True  # whether `matched_ids` starts at position 0

    def get_unmet_token_ids(self) -> list[TokenIds]:
        return [term.sentence_initial_ids if self.is_sentence_initial else term.mid_sentence_ids for term in self.unmet]

    def get_required_tokens(self) -> list[int]:
        """Return the token ids that continue `matched_ids`, or else those that start an unmet term."""
        length, terms = len(self.matched_ids), self.get_unmet_token_ids()
        continuations = [ids[length] for ids in terms if ids[:length] == self.matched_ids and len(ids) > length]
        return continuations or [term.mid_sentence_ids[0] for term in self.unmet]

    def consume_token(self, token_id: int, is_word_boundary: bool) -> "_ConstraintState":
        terms, matched_ids, unmet = self.get_unmet_token_ids(), (*self.matched_ids, token_id), self.unmet
        if any(ids[: len(matched_ids)] == matched_ids for ids in terms):
            return self._replace(matched_ids=matched_ids)
        if is_word_boundary and self.matched_ids in terms:
            index = terms.index(self.matched_ids)
            unmet = unmet[:index] + unmet[index + 1 :]
        starts_term = any(term.mid_sentence_ids[0] == token_id for term in unmet)
        return _ConstraintState(unmet, (token_id,) if starts_term else (), False)

    @property
    def unmet_token_count(self) -> int:
        return sum(len(term.mid_sentence_ids) for term in self.unmet) - len(self.matched_ids)


class _BeamCandidate(NamedTuple):
    log_prob: float  # cumulative
    row: int
    token_id: int
    state: _ConstraintState
    bank: int = 0  # `state.unmet_token_count`


class ConstrainedSession(DecodingSession):
    """Returns k candidates per sentence, allocated evenly among the banks of equal unmet token count.

    constraints:      the required terms of each sentence
    is_word_boundary: (vocabulary,) whether a token ends the preceding word
    """

    def __init__(
        self, session: DecodingSession, constraints: Sequence[Sequence[LexicalConstraint]], is_word_boundary: np.ndarray
    ) -> None:
        @cache  # the hypotheses of a sentence have few distinct states and candidate tokens
        def advance_state(state: _ConstraintState, token_id: int) -> tuple[_ConstraintState, int]:
            next_state = state.consume_token(token_id, is_word_boundary[token_id])
            return next_state, next_state.unmet_token_count

        self.session, self._constraints, self._advance_state = session, constraints, advance_state
        self._candidates: dict[tuple[int, int], _BeamCandidate] = {}  # of the previous step, by row and token id

    def compute_top_k(self, step: StepInput, k: int) -> TopKCandidates:
        parents, self._candidates = self._get_parents(step), {}
        log_probs, attention = self.session.compute_log_probs(step)
        top_ids = apply_eos_constraints(log_probs, step).topk(min(k, log_probs.size(1))).indices.tolist()
        host_log_probs, candidate_counts, shape = log_probs.float().cpu().numpy(), [0] * len(parents), (len(parents), k)
        result = TopKCandidates(np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32), attention)
        for _, rows in groupby(range(len(parents)), step.sentence_indices.__getitem__):
            candidates = chain.from_iterable(
                self._expand_hypothesis(parents[row], row, top_ids[row], host_log_probs[row], step) for row in rows
            )
            for candidate in _sort_by_log_prob(islice(_interleave_banks(candidates), k)):
                row = candidate.row
                self._candidates[row, candidate.token_id] = candidate
                result.token_ids[row, candidate_counts[row]] = candidate.token_id
                result.log_probs[row, candidate_counts[row]] = candidate.log_prob - parents[row].log_prob
                candidate_counts[row] += 1
        return result

    def _get_parents(self, step: StepInput) -> list[_BeamCandidate]:
        """Return the candidate that the search selected for each row of `step`, or an empty one at the first step."""
        keys = zip(step.parent_indices.tolist(), step.token_ids.tolist(), strict=True)
        if self._candidates:
            return [self._candidates[key] for key in keys]
        return [
            _BeamCandidate(0.0, row, token_id, _ConstraintState(tuple(self._constraints[row])))
            for row, token_id in keys
        ]

    def _expand_hypothesis(
        self, parent: _BeamCandidate, row: int, top_ids: list[int], log_probs: np.ndarray, step: StepInput
    ) -> Iterator[_BeamCandidate]:
        """Yield the continuations of `parent` with `top_ids` and with the tokens that its constraints require."""
        for token_id in dict.fromkeys([*top_ids, *parent.state.get_required_tokens()]):
            state, bank = self._advance_state(parent.state, token_id)
            log_prob = parent.log_prob + log_probs.item(token_id)
            if token_id == step.eos_id and state.unmet:
                log_prob += UNMET_CONSTRAINT_PENALTY if step.must_end[row] else -np.inf
            if log_prob > -np.inf:
                yield _BeamCandidate(log_prob, row, token_id, state, bank)


def _sort_by_log_prob(candidates: Iterable[_BeamCandidate]) -> list[_BeamCandidate]:
    return sorted(candidates, key=attrgetter("log_prob"), reverse=True)


def _interleave_banks(candidates: Iterable[_BeamCandidate]) -> Iterator[_BeamCandidate]:
    """Yield `candidates` round-robin over the banks, in order of unmet token count, and best first within a bank."""
    banks: dict[int, list[_BeamCandidate]] = {}
    for candidate in _sort_by_log_prob(candidates):
        banks.setdefault(candidate.bank, []).append(candidate)
    return filter(None, chain(*zip_longest(*(banks[bank] for bank in sorted(banks)))))
