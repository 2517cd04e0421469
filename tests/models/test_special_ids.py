"""A model must compute the same function under any layout of the special ids."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from nmt.attention import AttentionOutputs
from nmt.inputs import to_encoder_input
from nmt.models import TokenBatch
from nmt.models.static_batch import BatchShape, StaticBatch
from nmt.tokenization import SpecialIds
from tests.model_factories import CPU, SENTENCE_PRESETS, SPECIAL_IDS, VOCAB_SIZE, build_tiny_model
from tests.models.test_structured_inputs import IDS, MODELS, TARGETS, build_model_and_sources

# The ids 0 to 3 are ordinary tokens in these layouts, so that a hard-coded special id changes the result.
LAYOUTS = {
    "distinct": SpecialIds(pad=20, unk=9, bos=23, eos=5),
    "bos is pad": SpecialIds(pad=23, unk=9, bos=23, eos=5),
    "bos is eos": SpecialIds(pad=20, unk=9, bos=5, eos=5),
}


@pytest.fixture(params=LAYOUTS)
def special_ids(request):
    return LAYOUTS[request.param]


def test_packing_inserts_the_special_ids(special_ids):
    pad, _, bos, eos = special_ids
    sentences = [[0, 1], [], np.array([2, 3])]
    batch = TokenBatch.pack(sentences, special_ids, CPU, pad_to_multiple=True)
    assert batch.layout.row_count > 7
    assert batch.ids.tolist() == [0, 1, eos, eos, 2, 3, eos] + [pad] * (batch.layout.row_count - 7)
    static_batch = StaticBatch.pack(sentences, special_ids, BatchShape(4, 16, 4), CPU).to_token_batch()
    for packed in (batch, static_batch):
        assert packed.shift_right()[:7].tolist() == [bos, 0, 1, bos, bos, 2, 3]


def build_id_mapping(special_ids):
    """Return the id under `special_ids` of each id under `SPECIAL_IDS`."""
    ordinary_ids = [token_id for token_id in range(VOCAB_SIZE) if token_id not in special_ids]
    return [*special_ids, *ordinary_ids[: VOCAB_SIZE - len(special_ids)]]


def map_source(source, id_mapping):
    source = to_encoder_input(source)
    token_ids, *context = ([id_mapping[token_id] for token_id in ids] for ids in (source.token_ids, *source.context))
    return replace(source, token_ids=token_ids, context=context)


def compute_outputs(model, sources, targets):
    """Return the hidden states and the first-step logits, without padding."""
    source, target = (
        TokenBatch.pack(side, model.special_ids, CPU, pad_to_multiple=True) for side in (sources, targets)
    )
    outputs = AttentionOutputs()
    hidden_states = model(source, target, outputs)[: target.layout.token_count]
    logits = model.compute_per_position_logits(outputs.encoder_output, target)
    return hidden_states, logits[target.layout.mask]


@pytest.mark.parametrize("name", [*SENTENCE_PRESETS, *MODELS])
@torch.no_grad()
def test_outputs_are_invariant_under_renumbering_the_vocabulary(name, special_ids):
    if name in MODELS:
        model, sources = build_model_and_sources(name, special_ids)
    else:
        model, sources = build_tiny_model(name, special_ids=special_ids), IDS
    id_mapping, reference = build_id_mapping(special_ids), copy.deepcopy(model)
    reference.special_ids = SPECIAL_IDS
    for parameter_name, parameter in reference.named_parameters():
        if parameter_name.startswith(("embeddings.", "encoder.tables")):
            parameter.copy_(parameter[id_mapping])
    sides = ([map_source(sentence, id_mapping) for sentence in side] for side in (sources, TARGETS))
    assert_close(compute_outputs(model, *sides), compute_outputs(reference, sources, TARGETS))
