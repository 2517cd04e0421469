"""The HMM alignment model of Vogel et al. (1996), in which adjacent words tend to align to adjacent words.

Each row aligns to one column or to null. With `state` the column after the last aligned one:

    p(column | state) = (1 - UNIFORM_JUMP_PROBABILITY) * JUMP_DECAY ** |column - state| / normalizer(state)
                        + UNIFORM_JUMP_PROBABILITY / column_count
"""

import numpy as np

from nmt.ops.kernels.jit import jit_nogil

JUMP_DECAY = 0.7
UNIFORM_JUMP_PROBABILITY = 0.15
NULL_ALIGNMENT_WEIGHT = 0.1  # the emission weight of a null alignment; an uninformative link has weight 1


def run_forward_backward(emissions: np.ndarray) -> np.ndarray:
    """Return the (rows, columns) posterior of each link, given its likelihood ratio in `emissions`."""
    emissions = np.ascontiguousarray(emissions, dtype=np.float64)
    return _compute_posteriors(emissions, JUMP_DECAY, UNIFORM_JUMP_PROBABILITY, NULL_ALIGNMENT_WEIGHT)


@jit_nogil
def _compute_posteriors(
    emissions: np.ndarray, decay: float, uniform_probability: float, null_weight: float
) -> np.ndarray:
    row_count, column_count = emissions.shape
    state_count = column_count + 1
    mass, convolved_mass = np.zeros(state_count), np.zeros(state_count)

    def convolve_mass() -> None:
        """Set `convolved_mass[i]` to the sum over k of `mass[k] * decay ** |i - k|`, in linear time."""
        left_sum = right_sum = 0.0
        for i in range(state_count):
            convolved_mass[i] = left_sum = decay * left_sum + mass[i]
        for i in range(state_count - 1, -1, -1):
            convolved_mass[i] += decay * right_sum
            right_sum = decay * right_sum + mass[i]

    mass[:column_count] = 1
    convolve_mass()
    jump_scales = (1 - uniform_probability) / convolved_mass

    posteriors, normalizers, alpha = np.empty((row_count, column_count)), np.empty(row_count), np.zeros(state_count)
    alpha[0] = 1
    for row in range(row_count):
        for i in range(state_count):
            mass[i] = alpha[i] * jump_scales[i]
        convolve_mass()
        for i in range(column_count):
            posteriors[row, i] = (convolved_mass[i] + uniform_probability / column_count) * emissions[row, i]
        normalizers[row] = normalizer = posteriors[row].sum() + null_weight
        alpha[0] *= null_weight / normalizer
        for i in range(column_count):
            alpha[i + 1] = (alpha[i + 1] * null_weight + posteriors[row, i]) / normalizer

    beta = np.ones(state_count)
    mass[column_count] = 0
    for row in range(row_count - 1, -1, -1):
        for i in range(column_count):
            posteriors[row, i] *= beta[i + 1] / normalizers[row]
            mass[i] = emissions[row, i] * beta[i + 1]
        convolve_mass()
        uniform_mass = mass.sum() * uniform_probability / column_count
        for i in range(state_count):
            beta[i] = (convolved_mass[i] * jump_scales[i] + uniform_mass + beta[i] * null_weight) / normalizers[row]
    return posteriors
