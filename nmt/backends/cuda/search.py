"""The beam loop on the device. The host only checks every few steps which sentences have finished."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from nmt.backends.cuda.beam import (
    TOKEN_BLOCK_SIZE,
    BeamOptions,
    BeamState,
    advance_beams,
    create_beam_state,
    read_hypotheses,
)
from nmt.backends.cuda.decoder import StaticDecoder, StaticDecoderState
from nmt.backends.protocol import DecodingOptions
from nmt.inputs import Source
from nmt.models.static_batch import BatchShape, StaticBatch
from nmt.ops.batch_layout import copy_to_device, round_up
from nmt.ops.cuda_graphs import GraphedFunction, copy_tensors, count_bytes
from nmt.ops.pytree import iterate_tensors, select_batch_rows
from nmt.search import Hypothesis
from nmt.search.kernels.scoring import compute_max_lengths

STEPS_PER_CHECK = 4
LENGTH_MULTIPLE = 16  # fused attention needs aligned key counts
MAX_GRAPHED_SOURCE_TOKENS = 1024
SMALL_BATCH_CAPACITY = 64
GRAPH_MEMORY_FRACTION = 1 / 8  # of the device, for the states of all graphs together
GRAPHED_STATE_MEMORY_FRACTION = 1 / 64  # a step on a larger state is not bound by kernel launches


class SearchState(NamedTuple):
    position: Tensor  # (1,) the number of tokens that the decoder has read
    beams: BeamState
    decoder: StaticDecoderState


class DeviceBeamSearch:
    """Beam search over `decoder`. It is not thread-safe, because its CUDA graphs own the search state.

    is_visible: (vocabulary,) whether a token adds text; a hypothesis needs one such token before EOS
    """

    def __init__(self, decoder: StaticDecoder, is_visible: np.ndarray) -> None:
        self.decoder, self.device = decoder, decoder.model.device
        self._is_visible = copy_to_device(np.pad(is_visible, (0, -len(is_visible) % TOKEN_BLOCK_SIZE)), self.device)
        memory = torch.cuda.get_device_properties(self.device).total_memory if self.device.type == "cuda" else math.inf
        self._max_graphed_state_bytes = GRAPHED_STATE_MEMORY_FRACTION * memory
        self._start_graphed = GraphedFunction(self._start_search, self.device, self._max_graphed_state_bytes)
        self._step_graphed = GraphedFunction(self._run_step, self.device, GRAPH_MEMORY_FRACTION * memory)

    def search_batch(self, sources: Sequence[Source], decoding_options: DecodingOptions) -> list[list[Hypothesis]]:
        """Return each source's `n_best` hypotheses, best first. A source whose scores overflow has none."""
        config, pruning_margin, target_prefix = decoding_options
        special_ids = self.decoder.model.special_ids
        prompt_ids = special_ids.bos, *target_prefix
        options = BeamOptions(
            config.beam, config.n_best, config.length_penalty, pruning_margin, prompt_ids, special_ids.eos
        )
        source_lengths = np.array([len(source) for source in sources])
        max_lengths = compute_max_lengths(source_lengths, config.max_length_ratio, config.max_length_margin)
        return self._run_search_loop(self._encode_batch(sources, max_lengths, options), len(sources), options)

    def _run_search_loop(self, state: SearchState, source_count: int, options: BeamOptions) -> list[list[Hypothesis]]:
        """Step until every sentence has finished. The batch shrinks as they do, and the cache grows as needed."""
        results: list[list[Hypothesis]] = [[] for _ in range(source_count)]
        source_indices = np.arange(source_count)  # the source of each row of the state, without the padding rows
        position = len(options.prompt_ids) - 1
        while True:
            position += STEPS_PER_CHECK
            if position > (capacity := state.beams.token_ids.size(2)):
                state = _extend_capacity(state, _round_up_length(position) - capacity)
            run_step = self._step_graphed if count_bytes(state) <= self._max_graphed_state_bytes else self._run_step
            for _ in range(STEPS_PER_CHECK):
                state = run_step(state, options)
            is_active = state.beams.is_active.cpu().numpy()[: len(source_indices)]
            active_rows, finished_rows = np.flatnonzero(is_active), np.flatnonzero(~is_active)
            if not len(active_rows) or round_up_to_bucket(len(active_rows)) < len(state.beams.log_probs):
                finished = read_hypotheses(state.beams, copy_to_device(finished_rows, self.device), options.eos_id)
                for index, hypotheses in zip(source_indices[finished_rows].tolist(), finished, strict=True):
                    results[index] = hypotheses
                if not len(active_rows):
                    return results
                state, source_indices = self._select_sentences(state, active_rows), source_indices[active_rows]

    def _encode_batch(self, sources: Sequence[Source], max_lengths: np.ndarray, options: BeamOptions) -> SearchState:
        """Return the initial state. Padding sentences have a length limit of zero, so they finish at the first step."""
        sentence_count, max_length = round_up_to_bucket(len(sources)), _round_up_length(max(map(len, sources)) + 1)
        is_small = sentence_count * max_length <= MAX_GRAPHED_SOURCE_TOKENS
        token_count = sentence_count * max_length if is_small else sum(map(len, sources)) + len(sources)
        shape = BatchShape(sentence_count, round_up(token_count + 1, 8), max_length)
        return (self._start_graphed if is_small else self._start_search)(
            StaticBatch.pack(sources, self.decoder.model.special_ids, shape, self.device),
            copy_to_device(np.pad(max_lengths, (0, sentence_count - len(sources))), self.device),
            max(SMALL_BATCH_CAPACITY if is_small else 0, _round_up_length(len(options.prompt_ids))),
            options,
        )

    def _start_search(
        self, source: StaticBatch, max_lengths: Tensor, capacity: int, options: BeamOptions
    ) -> SearchState:
        """Run the encoder and read the prompt, apart from its last token, which is the input of the first step."""
        position, beams = (
            max_lengths.new_zeros(1),
            create_beam_state(max_lengths, capacity, options, self.decoder.score_dtype),
        )
        decoder_state = self.decoder.encode_source(source, options.beam, capacity)
        for token_id in options.prompt_ids[:-1]:
            _, decoder_state = self.decoder.decode_step(
                decoder_state, torch.full_like(beams.last_token_ids, token_id), position
            )
            position = position + 1
        return SearchState(position, beams, decoder_state)

    def _run_step(self, state: SearchState, options: BeamOptions) -> SearchState:
        """Generate one token. `state` is updated in place, so that the graph's next replay needs no copy of it."""
        log_probs, decoder_state = self.decoder.decode_step(state.decoder, state.beams.last_token_ids, state.position)
        generated_count = state.position - (len(options.prompt_ids) - 1)
        beams, parents = advance_beams(state.beams, log_probs, generated_count, self._is_visible, options)
        copy_tensors([*iterate_tensors((state.beams, state.decoder))], (beams, decoder_state.reorder_slots(parents)))
        state.position.add_(1)
        return state

    def _select_sentences(self, state: SearchState, rows: np.ndarray) -> SearchState:
        """Keep the sentences at `rows`, and repeat the last of them up to the next bucket size."""
        padded_rows = np.pad(rows, (0, round_up_to_bucket(len(rows)) - len(rows)), mode="edge")
        beams, decoder_state = select_batch_rows((state.beams, state.decoder), copy_to_device(padded_rows, self.device))
        return SearchState(state.position, beams, decoder_state)


def _extend_capacity(state: SearchState, position_count: int) -> SearchState:
    """Return `state` with storage for `position_count` more tokens."""
    beams = state.beams._replace(
        token_ids=pad(state.beams.token_ids, (0, position_count)),
        finished_token_ids=pad(state.beams.finished_token_ids, (0, position_count)),
    )
    return SearchState(state.position, beams, state.decoder.extend_capacity(position_count))


def round_up_to_bucket(size: int) -> int:
    """Return the first of 1, 2, 3, 4, 6, 8, 12, 16, 24, ... that is at least `size`. Few sizes need few graphs."""
    return round_up(size, 1 << max((size - 1).bit_length() - 2, 0))


def _round_up_length(length: int) -> int:
    return round_up(round_up_to_bucket(length), LENGTH_MULTIPLE)
