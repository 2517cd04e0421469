"""Equalization of outlier dimensions before int8 quantization (SmoothQuant; Xiao et al., 2023).

A few dimensions of T5's final hidden state are 100 times larger than the others, and would determine the quantization
step of the whole row. With scales s, x W^T = (x / s) (W s)^T moves part of their magnitude to the weights.
"""

import numpy as np

from nmt.backends.cpu.traced_model import TracedDecoder, TracedModel
from nmt.search import StepInput

PROBE_SHAPE = 8, 4  # sentences, tokens
OUTLIER_RATIO = 4  # a dimension is an outlier if its root mean square exceeds this multiple of the median


def compute_outlier_scales(traced_model: TracedModel) -> np.ndarray:
    """Return the (dim,) scales for the hidden states of the decoder. They are exactly 1 except for outliers.

    The same dimensions are outliers for any input, so they are measured on fixed pseudorandom tokens.
    """
    special_ids, batch_size = traced_model.model.special_ids, PROBE_SHAPE[0]
    token_ids = np.random.default_rng(0).integers(len(traced_model.model.output_bias), size=PROBE_SHAPE)
    decoder = TracedDecoder(traced_model, token_ids.tolist())
    indices, can_end = np.arange(batch_size), np.zeros(batch_size, bool)
    hidden_states = [
        decoder.run_step(StepInput(indices, indices, step_ids, can_end, can_end, special_ids.eos))[0]
        for step_ids in (np.full(batch_size, special_ids.bos), *token_ids.T.copy())
    ]
    magnitudes = np.sqrt(np.square(np.concatenate(hidden_states[1:])).mean(axis=0))  # all first steps read BOS
    threshold = OUTLIER_RATIO * np.median(magnitudes)
    return np.sqrt(np.maximum(magnitudes / threshold, 1)) if threshold > 0 else np.ones_like(magnitudes)
