"""Extraction of attention weights by forced decoding of sentence pairs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmt.attention import AttentionOutputs, get_cross_attention_weights
from nmt.inputs import SENTENCE_INPUT, Source
from nmt.models import Seq2Seq, TokenBatch
from nmt.models.seq2seq import average_last_cross_attention
from nmt.ops.length_batching import map_pair_batches

MAX_BATCH_TOKENS = 2048


class ForcedDecodingAttention(NamedTuple):
    """The attention for one sentence pair. The axes include EOS and the source prefix, but not the target prefix."""

    source: Source
    target: list[int]
    attention: dict[str, np.ndarray]
    """(hops, heads, queries, keys) by name, as in `AttentionOutputs.weights`."""
    first_step_logits: np.ndarray
    """(target, source) from `Seq2Seq.compute_per_position_logits`; empty without `supports_word_alignment`."""
    hierarchical_weights: dict[str, np.ndarray]
    """`AttentionOutputs.hierarchical_weights`, and as `memory` the last layer over all encoder outputs; padded."""

    @property
    def last_layer_weights(self) -> np.ndarray:
        """(target, source) the last cross-attention, averaged over hops and heads."""
        return get_cross_attention_weights(self.attention)[-1].mean(axis=(0, 1))


def extract_attention(
    model: Seq2Seq, sources: Sequence[Source], targets: Sequence[list[int]], target_prefix: Sequence[int] = ()
) -> list[ForcedDecodingAttention]:
    """Return the attention of `model` for each pair of `sources` and `targets`, decoded after `target_prefix`."""
    return map_pair_batches(partial(_extract_batch_attention, model, target_prefix), sources, targets, MAX_BATCH_TOKENS)


@torch.inference_mode()
def _extract_batch_attention(
    model: Seq2Seq, target_prefix: Sequence[int], sources: Sequence[Source], targets: Sequence[list[int]]
) -> Iterator[ForcedDecodingAttention]:
    prefix_length, prefixed_targets = len(target_prefix), [[*target_prefix, *target] for target in targets]
    source, target = (TokenBatch.pack(side, model.special_ids, model.device) for side in (sources, prefixed_targets))
    outputs = AttentionOutputs(need_weights=True)
    model(source, target, outputs)
    padded_weights = {
        name: (source if name.startswith("encoder") else target).layout.pad_rows(rows).permute(0, 2, 3, 1, 4)
        for name, rows in outputs.weights.items()
    }
    for name, weights in padded_weights.items():
        if prefix_length and name.startswith("decoder"):  # BOS and the prefix become one key, so rows keep their sums
            weights[..., prefix_length] += weights[..., :prefix_length].sum(dim=-1)
    hierarchical_weights = dict(outputs.hierarchical_weights)
    if model.config.input_type != SENTENCE_INPUT:
        hierarchical_weights["memory"] = target.layout.pad_rows(average_last_cross_attention(outputs))
    if model.config.supports_word_alignment:
        logits = model.compute_per_position_logits(outputs.encoder_output, target, target_prefix)
    else:
        logits = model.output_bias.new_empty(len(sources), 0, 0)

    arrays = iter(copy_to_host([*padded_weights.values(), *hierarchical_weights.values(), logits]))
    attention_arrays = {name: next(arrays) for name in padded_weights}
    hierarchical_arrays = {name: next(arrays) for name in hierarchical_weights}
    logit_array = next(arrays)
    for index, pair in enumerate(zip(sources, targets, strict=True)):
        source_slice, target_slice = slice(len(pair[0]) + 1), slice(prefix_length, prefix_length + len(pair[1]) + 1)
        slices_by_type = {  # of the queries and the keys
            "encoder": (source_slice, source_slice),
            "decoder": (target_slice, target_slice),
            "cross": (target_slice, source_slice),
        }
        yield ForcedDecodingAttention(  # a view would keep the arrays of the entire batch alive
            *pair,
            {
                name: array[index, :, :, *slices_by_type[name.partition(".")[0]]].copy()
                for name, array in attention_arrays.items()
            },
            logit_array[index, target_slice, source_slice].copy(),
            {name: array[index].copy() for name, array in hierarchical_arrays.items()},
        )


def copy_to_host(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Return `tensors` as arrays, with at most one device-to-host copy: each copy synchronizes with the device."""
    if tensors[0].is_cpu:
        return [tensor.numpy() for tensor in tensors]
    chunks = torch.cat([tensor.flatten() for tensor in tensors]).cpu().split([tensor.numel() for tensor in tensors])
    return [chunk.view(tensor.shape).numpy() for chunk, tensor in zip(chunks, tensors, strict=True)]
