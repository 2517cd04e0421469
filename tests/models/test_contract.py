"""Contract tests that every combination of registered components must pass."""

import pytest
import torch
from torch.testing import assert_close

from nmt.alignment.attention_extraction import extract_attention
from nmt.attention import AttentionOutputs
from nmt.config import parse_config
from nmt.models import ModelConfig, Seq2Seq
from nmt.models.seq2seq import average_last_cross_attention
from nmt.ops import select_batch_rows
from nmt.storage.tensor_file import load_tensors, save_tensors
from tests.model_factories import (
    MODEL_VARIANTS,
    SPECIAL_IDS,
    VOCAB_SIZE,
    build_tiny_model,
    generate_sentences,
    pack_batch,
)

SOURCES, TARGETS = generate_sentences(3, 11, 0, 6), generate_sentences(5, 2, 9, 0, seed=1)


@pytest.fixture(params=MODEL_VARIANTS)
def model(request):
    return build_tiny_model(*MODEL_VARIANTS[request.param])


def run_teacher_forcing(model, sources, targets, pad_to_multiple=False):
    """Return the (batch, target, vocabulary) log-probabilities and the (batch, target, source) attention weights."""
    source, target = pack_batch(sources, pad_to_multiple), pack_batch(targets, pad_to_multiple)
    outputs = AttentionOutputs(need_weights=True)
    logits = model(source, target, outputs) @ model.embeddings[-1].T + model.output_bias
    weights = target.layout.pad_rows(average_last_cross_attention(outputs)) if model.config.has_attention else None
    return target.layout.pad_rows(logits.log_softmax(dim=1)), weights


def test_stepwise_decoding_equals_the_full_forward_pass(model):
    # Two hypotheses share each sentence's cache, and swap rows at every step as in beam search.
    targets = generate_sentences(*[7] * 8, seed=2)
    expected, expected_weights = run_teacher_forcing(model, [source for source in SOURCES for _ in "ab"], targets)
    inputs = torch.tensor([[SPECIAL_IDS.bos, *target] for target in targets])
    cache, state = model.encode_and_init_state(pack_batch(SOURCES))
    rows = torch.arange(8)
    state = select_batch_rows(state, rows // 2)
    for t in range(inputs.size(1)):
        hidden_states, state, weights = model.decode_step(inputs[rows, t], cache, state, model.config.has_attention)
        assert_close(model.compute_logits(hidden_states).log_softmax(dim=1), expected[rows, t])
        if model.config.has_attention:
            assert_close(weights, expected_weights[rows, t])
        rows, state = rows ^ 1, select_batch_rows(state, torch.arange(8) ^ 1)


def test_batched_outputs_equal_unbatched_outputs(model):
    batched, weights = run_teacher_forcing(model, SOURCES, TARGETS, pad_to_multiple=True)
    for i, (source, target) in enumerate(zip(SOURCES, TARGETS, strict=True)):
        unbatched, unbatched_weights = run_teacher_forcing(model, [source], [target])
        assert_close(batched[i, : len(target) + 1], unbatched[0])
        if model.config.has_attention:
            assert_close(weights[i, : len(target) + 1, : len(source) + 1], unbatched_weights[0])
            assert weights[i, :, len(source) + 1 :].sum() == 0


def test_batched_gradients_equal_unbatched_gradients(model):
    def compute_gradients(*batches):
        losses = [
            model.compute_loss(pack_batch(sources, pad_to_multiple), pack_batch(targets, pad_to_multiple), 0.1).total
            for sources, targets, pad_to_multiple in batches
        ]
        return torch.autograd.grad(sum(losses), list(model.parameters()), materialize_grads=True)

    single_batches = [([source], [target], False) for source, target in zip(SOURCES, TARGETS, strict=True)]
    assert_close(compute_gradients((SOURCES, TARGETS, True)), compute_gradients(*single_batches))


def test_extracted_attention_is_independent_of_the_batch(model):
    if not model.config.has_attention:
        pytest.skip("the model has no cross-attention")
    for i, batched in enumerate(extract_attention(model, SOURCES, TARGETS)):
        (unbatched,) = extract_attention(model, [SOURCES[i]], [TARGETS[i]])
        assert batched.last_layer_weights.shape == (len(TARGETS[i]) + 1, len(SOURCES[i]) + 1)
        assert_close(batched.attention, unbatched.attention)
        assert_close(batched.first_step_logits, unbatched.first_step_logits)
        for weights in batched.attention.values():
            assert 0 < weights.sum(axis=-1).min() <= weights.sum(axis=-1).max() < 1 + 1e-9


def test_decoder_is_causal(model):
    source, (target, other_target) = generate_sentences(8), generate_sentences(9, 9, seed=3)
    original, modified = (
        run_teacher_forcing(model, source, [ids])[0][0] for ids in (target, target[:4] + other_target[4:])
    )
    assert_close(original[:5], modified[:5])
    assert not torch.allclose(original[5:], modified[5:])


def test_save_and_load_round_trip_preserves_outputs(model, tmp_path):
    save_tensors(tmp_path / "file", model.state_dict(), model.config.model_dump(mode="json"))
    weights, config = load_tensors(tmp_path / "file", "")
    loaded = Seq2Seq(parse_config(ModelConfig, config), VOCAB_SIZE, SPECIAL_IDS).double().eval()
    loaded.load_state_dict(weights)
    assert torch.equal(
        run_teacher_forcing(loaded, SOURCES, TARGETS)[0], run_teacher_forcing(model, SOURCES, TARGETS)[0]
    )


def test_every_parameter_gets_a_finite_gradient_in_bf16(model):
    model.bfloat16().train().compute_loss(pack_batch(SOURCES, True), pack_batch(TARGETS, True), 0.1).total.backward()
    # The location score does not use the key projection.
    used_parameters = [
        parameter for name, parameter in model.named_parameters() if parameter.grad is not None or ".key." not in name
    ]
    assert all(parameter.grad.isfinite().all() for parameter in used_parameters)
