"""Inference attention that reads keys and values through an index table, so the cache is never padded or reordered."""

import numpy as np

from nmt.ops.kernels import LANES
from nmt.ops.kernels.jit import Array, allocate_aligned, jit_inline, jit_nogil
from nmt.ops.kernels.simd import (
    Vector,
    broadcast_scalar,
    exp,
    get_lane_indices,
    load_scalar,
    load_vector,
    reduce_sum_four,
    store_vector,
    tanh,
)
from nmt.ops.kernels.softmax import exponentiate_row


@jit_nogil
def compute_indexed_attention(
    queries: Array,
    keys: Array,
    values: Array,
    index_table: Array,
    table_rows: Array,
    positions: Array,
    offset_bias: Array,
    centers: Array,
    v: Array,
    score: tuple[int, float],
    window: tuple[int, float],
) -> Array:
    """Return the attention output (rows, heads * value_dim) for `queries` (rows, heads * dim).

    Query r attends to the rows `index_table[table_rows[r]]` of `keys` and `values`, up to the first -1.
    offset_bias: empty, or (heads, 2n + 1) terms of the score for the key offsets -n to n from `positions[r]`. It must
                 be constant over the `LANES` outermost offsets on each side, whose value applies to all greater ones.
    score:       (head_count, scale). The score is scale q . k if `v` is None, and v . tanh(q + k) otherwise.
    window:      (window_radius, falloff). With a nonzero radius, a head attends within that distance of
                 `centers[r, head]`, and weights are multiplied by exp(-falloff offset^2).
    """
    (head_count, scale), (window_radius, falloff) = score, window
    dim = queries.shape[1] // head_count
    group_size = queries.shape[1] // keys.shape[1]  # Query heads per key-value head.
    value_dim = values.shape[1] * group_size // head_count
    context, inverse_sums = allocate_aligned(len(queries), head_count * value_dim), allocate_aligned(head_count, LANES)
    weights = allocate_aligned(head_count, (index_table.shape[1] // LANES + 2) * LANES)
    spans = np.empty((head_count, 3), np.int64)  # start key, end key, key-value head
    bias_width = offset_bias.shape[1]
    softmax_scale = 1.0 if bias_width else scale  # the bias is added to scaled scores
    for head in range(head_count):
        spans[head, 2] = head // group_size

    for row in range(len(queries)):
        table_row, length = table_rows[row], index_table.shape[1]
        while index_table[table_row, length - 1] < 0:
            length -= 1
        # Each stage loops over all heads, for instruction-level parallelism.
        for head in range(head_count):
            start, end = 0, length
            if window_radius and np.isfinite(centers[row, head]):
                start = max(start, int(np.ceil(centers[row, head] - window_radius)))
                end = min(end, int(centers[row, head] + window_radius) + 1)
            spans[head, 0], spans[head, 1] = start, end
            for j in range(start, end, 4):
                key_rows = _get_four_row_indices(index_table, table_row, j, end - 1)
                scores = _score_four_keys(queries, row, head * dim, keys, key_rows, spans[head, 2] * dim, dim, v)
                store_vector(weights, head, j - start, scores)
        for head in range(head_count):
            start, end = spans[head, 0], spans[head, 1]
            for j in range(0, end - start if bias_width else 0, LANES):
                column = min(max(start + j - positions[row] + bias_width // 2, 0), bias_width - LANES)
                biased_scores = load_vector(weights, head, j) * scale + load_vector(offset_bias, head, column)
                store_vector(weights, head, j, biased_scores)
            store_vector(
                inverse_sums, head, 0, 1 / exponentiate_row(weights, head, end - start, softmax_scale, weights, head)[1]
            )
            for j in range(0, end - start if falloff else 0, LANES):
                offsets = get_lane_indices() + (start + j - centers[row, head])
                store_vector(weights, head, j, load_vector(weights, head, j) * exp(offsets * offsets * -falloff))
        for head in range(head_count):
            _compute_weighted_sum(
                weights,
                load_vector(inverse_sums, head, 0),
                values,
                value_dim,
                index_table,
                table_row,
                spans,
                head,
                context,
                row,
            )
    return context


@jit_inline
def _get_four_row_indices(index_table: Array, table_row: int, start: int, last: int) -> tuple[int, int, int, int]:
    """Return `index_table[table_row, start : start + 4]`, with column indices clamped to `last`."""
    b, c, d = min(start + 1, last), min(start + 2, last), min(start + 3, last)
    return (
        load_scalar(index_table, table_row, start),
        load_scalar(index_table, table_row, b),
        load_scalar(index_table, table_row, c),
        load_scalar(index_table, table_row, d),
    )


@jit_inline
def _score_four_keys(
    queries: Array, row: int, column: int, keys: Array, key_rows: tuple[int, ...], key_column: int, dim: int, v: Array
) -> Vector:
    """Return the scores of `queries[row]` for the four `key_rows`, in lanes 0 to 3."""
    a = b = c = d = broadcast_scalar(0)
    for i in range(0, dim, LANES):
        q = load_vector(queries, row, column + i)
        a += _compute_score_terms(q, load_vector(keys, key_rows[0], key_column + i), v, i)
        b += _compute_score_terms(q, load_vector(keys, key_rows[1], key_column + i), v, i)
        c += _compute_score_terms(q, load_vector(keys, key_rows[2], key_column + i), v, i)
        d += _compute_score_terms(q, load_vector(keys, key_rows[3], key_column + i), v, i)
    return reduce_sum_four(a, b, c, d)


@jit_inline
def _compute_score_terms(query: Vector, key: Vector, v: Array, column: int) -> Vector:
    return query * key if v is None else load_vector(v, 0, column) * tanh(query + key)


@jit_inline
def _compute_weighted_sum(
    weights: Array,
    inverse_sum: Vector,
    values: Array,
    dim: int,
    index_table: Array,
    table_row: int,
    spans: Array,
    head: int,
    context: Array,
    row: int,
) -> None:
    """Store `inverse_sum` times the weighted sum of `values` for `head` in `context[row]`, four vectors at a time."""
    start, end = spans[head, 0], spans[head, 1]
    value_column, output_column, last_column = spans[head, 2] * dim, head * dim, dim - LANES
    for a in range(0, dim, 4 * LANES):  # If `dim` is not a multiple of four vectors, the last is recomputed.
        b, c, d = min(a + LANES, last_column), min(a + 2 * LANES, last_column), min(a + 3 * LANES, last_column)
        sum_a = sum_b = sum_c = sum_d = broadcast_scalar(0)
        for j in range(start, end):
            weight, value_row = load_scalar(weights, head, j - start), load_scalar(index_table, table_row, j)
            sum_a += weight * load_vector(values, value_row, value_column + a)
            sum_b += weight * load_vector(values, value_row, value_column + b)
            sum_c += weight * load_vector(values, value_row, value_column + c)
            sum_d += weight * load_vector(values, value_row, value_column + d)
        store_vector(context, row, output_column + a, sum_a * inverse_sum)
        store_vector(context, row, output_column + b, sum_b * inverse_sum)
        store_vector(context, row, output_column + c, sum_c * inverse_sum)
        store_vector(context, row, output_column + d, sum_d * inverse_sum)
