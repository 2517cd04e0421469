"""Fused output projection, log-softmax and top-k, which keeps the logits in the L1 cache."""

from typing import Any, NamedTuple

import numpy as np

from nmt.backends.cpu.kernels.gemm import GemmInputs, dequantize_sums, multiply_tile, quantize_inputs
from nmt.ops.kernels import LANES
from nmt.ops.kernels.gemm_microkernel import PANEL_SIZE, TILE_ROWS
from nmt.ops.kernels.jit import Array, allocate_aligned, jit_inline, jit_nogil, jit_subroutine
from nmt.ops.kernels.simd import (
    broadcast_scalar,
    compute_unclamped_exp,
    count_trailing_zeros,
    get_first_lane,
    get_greater_mask,
    load_scalar,
    load_vector,
    maximum,
    reduce_max,
    reduce_sum,
    store_vector,
)
from nmt.ops.softmax import MASK_VALUE

# Weight panels, their coefficients, and the token id of each column (-1 for suppressed tokens and padding).
VocabularyPanels = tuple[Array, Array, Array]


class _TopKState(NamedTuple):
    token_ids: Array  # (rows, k)
    logits: Array  # (rows, k), in descending order
    max_logits: Array  # (rows, LANES), the running maximum in every lane
    exp_sums: Array  # (rows, LANES), partial sums of exp(logit - max_logit)


@jit_nogil
def compute_top_k_log_probs(
    x: Array,
    shared_vocabulary: VocabularyPanels,
    sentence_vocabulary: VocabularyPanels,
    panel_offsets: Array,
    eos_constraints: tuple[Array, Array, Array, int],
    k: int,
) -> tuple[Array, Array]:
    """Return the top `k` token ids and log-probabilities for each row of `x`, in descending order, padded with -inf.

    The candidates of sentence s are `shared_vocabulary` and the panels `panel_offsets[s]` to `panel_offsets[s + 1]` of
    `sentence_vocabulary`.
    eos_constraints: the sentence index of each row (a sentence's rows are adjacent), whether EOS is allowed in each
                     row, whether it is forced, and the EOS id
    """
    row_count, sentence_indices = len(x), eos_constraints[0]
    inputs, sums = (
        quantize_inputs(x, shared_vocabulary[0], shared_vocabulary[1]),
        allocate_aligned(TILE_ROWS, PANEL_SIZE),
    )
    state = _TopKState(
        np.empty((row_count, k), np.int64),
        allocate_aligned(row_count, k),
        allocate_aligned(row_count, LANES),
        allocate_aligned(row_count, LANES),
    )
    for row in range(row_count):
        store_vector(state.max_logits, row, 0, MASK_VALUE)
        store_vector(state.exp_sums, row, 0, 0)
        for rank in range(k):
            state.logits[row, rank] = -np.inf

    start_row: Any = np.int64(0)  # Numba would type a literal 0 separately and compile twice.
    _scan_panels(
        inputs,
        range(row_count),
        shared_vocabulary,
        range(len(shared_vocabulary[2]) // PANEL_SIZE),
        eos_constraints,
        state,
        sums,
    )
    for end_row in range(1, row_count + 1):
        if end_row == row_count or sentence_indices[end_row] != sentence_indices[start_row]:
            panel_indices = range(
                panel_offsets[sentence_indices[start_row]], panel_offsets[sentence_indices[start_row] + 1]
            )
            _scan_panels(
                inputs, range(start_row, end_row), sentence_vocabulary, panel_indices, eos_constraints, state, sums
            )
            start_row = end_row

    for row in range(row_count):
        log_sum = np.log(get_first_lane(reduce_sum(load_vector(state.exp_sums, row, 0))))
        for rank in range(k):
            state.logits[row, rank] = state.logits[row, rank] - state.max_logits[row, 0] - log_sum
    return state.token_ids, state.logits


@jit_subroutine
def _scan_panels(
    inputs: GemmInputs,
    rows: range,
    vocabulary: VocabularyPanels,
    panel_indices: range,
    eos_constraints: tuple,
    state: _TopKState,
    sums: Array,
) -> None:
    (weights, coefficients, token_ids), last_rank = vocabulary, state.logits.shape[1] - 1
    for panel_index in panel_indices:
        for tile in range(rows.start, rows.stop, TILE_ROWS):
            tile_row_count = min(TILE_ROWS, rows.stop - tile)
            multiply_tile(inputs, tile, tile_row_count, weights, panel_index, sums)
            for tile_row in range(tile_row_count):
                row, panel_max = tile + tile_row, broadcast_scalar(MASK_VALUE)
                step, minimum = (
                    load_scalar(inputs.quantization_ranges, row, 0),
                    load_scalar(inputs.quantization_ranges, row, 1),
                )
                for i in range(0, PANEL_SIZE, LANES):
                    logits = dequantize_sums(
                        load_vector(sums, tile_row, i), step, minimum, coefficients, panel_index * PANEL_SIZE + i
                    )
                    store_vector(sums, tile_row, i, logits)
                    panel_max = maximum(panel_max, logits)
                max_logit, exp_sum = load_vector(state.max_logits, row, 0), load_vector(state.exp_sums, row, 0)
                if get_greater_mask(
                    panel_max, load_scalar(state.logits, row, last_rank)
                ):  # Rare after the first panels.
                    _insert_candidates(sums, tile_row, token_ids, panel_index * PANEL_SIZE, eos_constraints, state, row)
                    new_max = maximum(max_logit, reduce_max(panel_max))
                    max_logit, exp_sum = new_max, exp_sum * compute_unclamped_exp(max_logit - new_max)
                    store_vector(state.max_logits, row, 0, max_logit)
                for i in range(0, PANEL_SIZE, LANES):
                    exp_sum += compute_unclamped_exp(load_vector(sums, tile_row, i) - max_logit)
                store_vector(state.exp_sums, row, 0, exp_sum)


@jit_inline
def _insert_candidates(
    logits: Array,
    tile_row: int,
    token_ids: Array,
    first_column: int,
    eos_constraints: tuple,
    state: _TopKState,
    row: int,
) -> None:
    """Insert the entries of `logits[tile_row]` that exceed the current k-th best into the top k of `state` at `row`."""
    _, is_eos_allowed, is_eos_forced, eos_id = eos_constraints
    last_rank = state.logits.shape[1] - 1
    for i in range(0, PANEL_SIZE, LANES):
        candidate_mask = get_greater_mask(load_vector(logits, tile_row, i), state.logits[row, last_rank])
        while candidate_mask:
            column, candidate_mask = i + count_trailing_zeros(candidate_mask), candidate_mask & (candidate_mask - 1)
            token_id, logit, rank = token_ids[first_column + column], logits[tile_row, column], last_rank
            if is_eos_allowed[row] if token_id == eos_id else token_id >= 0 and not is_eos_forced[row]:
                while rank and logit > state.logits[row, rank - 1]:
                    state.token_ids[row, rank] = state.token_ids[row, rank - 1]
                    state.logits[row, rank] = state.logits[row, rank - 1]
                    rank -= 1
                state.token_ids[row, rank], state.logits[row, rank] = token_id, logit
                candidate_mask &= get_greater_mask(load_vector(logits, tile_row, i), state.logits[row, last_rank])
