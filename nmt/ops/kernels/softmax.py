"""Row-wise softmax and the gradient of the softmax cross-entropy."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from nmt.ops.kernels import LANES
from nmt.ops.kernels.jit import Array, get_thread_count, get_thread_range, jit_inline, jit_parallel
from nmt.ops.kernels.simd import (
    Vector,
    accumulate_vector,
    exp,
    get_first_lane,
    get_lane_indices,
    load_vector,
    maximum,
    reduce_max,
    reduce_sum,
    select_if_less,
    store_vector,
)


@jit_inline
def exponentiate_row(
    scores: Array, row: int, score_count: int, scale: float, out: Array, out_row: int
) -> tuple[Vector, Vector]:
    """Store exp(scale (score - max_score)) for `scores[row, :score_count]` in `out[out_row]`.

    The output is zero-padded to a multiple of `LANES`. Return `max_score` and the sum of the exponentials.
    """
    tail_offset = (score_count - 1) // LANES * LANES
    max_score = tail = select_if_less(
        get_lane_indices(), score_count - tail_offset, load_vector(scores, row, tail_offset), -np.inf
    )
    for i in range(0, tail_offset, LANES):
        max_score = maximum(max_score, load_vector(scores, row, i))
    max_score = reduce_max(max_score)
    sums = exp((tail - max_score) * scale)
    store_vector(out, out_row, tail_offset, sums)
    for i in range(0, tail_offset, LANES):
        exponentials = exp((load_vector(scores, row, i) - max_score) * scale)
        store_vector(out, out_row, i, exponentials)
        sums += exponentials
    return max_score, reduce_sum(sums)


def compute_softmax_gradient(logits: Tensor, targets: Tensor, confidence: float) -> tuple[Tensor, Tensor]:
    """Overwrite `logits` (rows, vocab) with softmax(logits) - confidence * one_hot(targets).

    Return the log-sum-exp of each row of the logits, and the column sums of the gradient.
    """
    log_sum_exps, column_sums = torch.empty(len(targets)), torch.zeros(get_thread_count(), logits.size(1))
    _run_softmax_gradient_kernel(logits, targets.contiguous(), confidence, log_sum_exps, column_sums)
    return log_sum_exps, column_sums.sum(dim=0)


@jit_parallel
def _run_softmax_gradient_kernel(
    thread_count: int, logits: Array, targets: Array, confidence: float, log_sum_exps: Array, column_sums: Array
) -> None:
    column_count = logits.shape[1]
    for thread_index in prange(thread_count):
        exponentials = np.empty((1, column_count), np.float32)
        for row in get_thread_range(thread_index, thread_count, len(targets)):
            max_score, denominator = exponentiate_row(logits, row, column_count, 1.0, exponentials, 0)
            log_sum_exps[row] = get_first_lane(max_score) + np.log(get_first_lane(denominator))
            exponentials[0, targets[row]] -= confidence * get_first_lane(denominator)
            scale = 1 / denominator
            for i in range(0, column_count, LANES):
                gradient = load_vector(exponentials, 0, i) * scale
                store_vector(logits, row, i, gradient)
                accumulate_vector(column_sums, thread_index, i, gradient)
