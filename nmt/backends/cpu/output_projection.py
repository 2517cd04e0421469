"""The output layer as CPU kernels, over the full vocabulary or a shortlist."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nmt.backends.cpu.kernels.gemm import GemmWeights, compute_linear, pad_to_panel_size
from nmt.backends.cpu.kernels.top_k_log_softmax import VocabularyPanels, compute_top_k_log_probs
from nmt.backends.cpu.lowering import convert_to_array
from nmt.backends.shortlist import Shortlist
from nmt.inputs import Source, get_token_ids
from nmt.models import Seq2Seq
from nmt.ops.kernels.gemm_microkernel import PANEL_SIZE
from nmt.search import StepInput

CHUNK_ROWS = 256

SentencePanels = tuple[VocabularyPanels, np.ndarray]  # the panels of all sentences, and their cumulative counts


class OutputProjection:
    """The packed output weights of `model`. `compute_top_k` omits `suppressed_ids` and ids outside `shortlist`.

    input_scales: (dim,) divisors of the hidden states, by which the int8 weights are multiplied
    """

    def __init__(
        self,
        model: Seq2Seq,
        suppressed_ids: Sequence[int],
        int8: bool,
        shortlist: Shortlist | None,
        input_scales: np.ndarray | None = None,
    ) -> None:
        weight, bias = convert_to_array(model.embeddings[-1]), convert_to_array(model.output_bias)
        self._input_scales = input_scales
        self._weights = (
            GemmWeights.from_arrays(weight, bias, int8)
            if input_scales is None
            else _quantize_scaled_weights(weight, bias, input_scales)
        )
        self._shortlist, self._vocab_size = shortlist, len(bias)
        self._output_ids = np.append(np.arange(self._vocab_size), -1)  # maps suppressed ids and the padding -1 to -1
        self._output_ids[list(suppressed_ids)] = -1

    def _scale_inputs(self, hidden_states: np.ndarray) -> np.ndarray:
        return hidden_states if self._input_scales is None else hidden_states / self._input_scales

    def _pack_panels(self, token_ids: np.ndarray) -> VocabularyPanels:
        return *self._weights.pack_panels(token_ids), self._output_ids[token_ids]

    @cached_property
    def _vocabulary_panels(self) -> VocabularyPanels:
        return self._pack_panels(pad_to_panel_size(np.arange(self._vocab_size)))

    @cached_property
    def _common_panels(self) -> VocabularyPanels:
        if self._shortlist is None:
            return self._vocabulary_panels
        return self._pack_panels(pad_to_panel_size(self._shortlist.common))

    def pack_sentence_panels(self, sources: Sequence[Source]) -> SentencePanels:
        """Return the weights of the tokens that the shortlist allows for each of `sources` beyond the common ones."""
        if self._shortlist is None:
            return self._common_panels, np.zeros(len(sources) + 1, np.int64)
        token_ids, offsets = self._shortlist.get_sentence_token_ids(list(map(get_token_ids, sources)), PANEL_SIZE)
        return self._pack_panels(token_ids), offsets // PANEL_SIZE

    def compute_top_k(
        self, hidden_states: np.ndarray, sentence_panels: SentencePanels, step: StepInput, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows, k) ids and log-probabilities of the most probable tokens that `step` allows."""
        eos_constraints = step.sentence_indices, step.may_end, step.must_end, step.eos_id
        hidden_states, k = self._scale_inputs(hidden_states), min(k, self._vocab_size)
        return compute_top_k_log_probs(hidden_states, self._common_panels, *sentence_panels, eos_constraints, k)

    def compute_logits(self, hidden_states: np.ndarray) -> np.ndarray:
        """Return the (rows, vocabulary) logits, ignoring the shortlist."""
        packed_weights, column_parameters, token_ids = self._vocabulary_panels
        logits = compute_linear(self._scale_inputs(hidden_states), packed_weights, column_parameters, len(token_ids))
        return logits[:, : self._vocab_size]


def _quantize_scaled_weights(weight: np.ndarray, bias: np.ndarray, input_scales: np.ndarray) -> GemmWeights:
    """Return `weight * input_scales` in int8. It is computed in chunks, to avoid an fp32 copy of `weight`."""
    row_slices = (slice(start, start + CHUNK_ROWS) for start in range(0, len(weight), CHUNK_ROWS))
    chunks = [GemmWeights.from_arrays(weight[rows] * input_scales, bias[rows], int8=True) for rows in row_slices]
    data, coefficients = zip(*chunks, strict=True)
    return GemmWeights(np.concatenate(data), np.concatenate(coefficients, axis=1))
