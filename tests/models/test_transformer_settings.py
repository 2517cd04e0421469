"""Compare the Transformer settings of T5, NLLB and BART with the formulas of their papers, implemented as loops."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from nmt.attention import AttentionOutputs, RelativePositionBias
from nmt.errors import UserError
from nmt.models import Seq2Seq
from nmt.models.positions import compute_fairseq_sinusoids
from tests.model_factories import (
    FAMILY_SETTINGS,
    SPECIAL_IDS,
    VOCAB_SIZE,
    build_tiny_model,
    generate_sentences,
    pack_batch,
    set_in_both_stacks,
)

(SOURCE,), (TARGET,) = generate_sentences(15), generate_sentences(14, seed=1)
SOURCE_IDS, DECODER_INPUT_IDS = [*SOURCE, SPECIAL_IDS.eos], [SPECIAL_IDS.bos, *TARGET]


def build_random_model(changes):
    model = build_tiny_model("transformer", changes)
    for parameter in model.parameters():  # including biases and gains
        nn.init.normal_(parameter, std=0.3)
    return model


def compute_logits(model):
    return model.compute_logits(model(pack_batch([SOURCE]), pack_batch([TARGET])))


def compute_bucket(offset, bucket_count, max_distance, causal):
    """Return the bucket of `offset`, a key position minus a query position (Raffel et al., 2020)."""
    if not causal:
        half_count = bucket_count // 2
        return compute_bucket(-abs(offset), half_count, max_distance, causal=True) + half_count * (offset > 0)
    distance, exact_count = max(-offset, 0), bucket_count // 2
    if distance < exact_count:
        return distance
    # Logarithmic bucket i starts at exact_count (max_distance / exact_count)^(i / log_count): compare in integers.
    log_count = bucket_count - exact_count
    return exact_count + sum(
        distance**log_count >= exact_count ** (log_count - i) * max_distance**i for i in range(1, log_count)
    )


def apply_attention(attention, x, memory, scale, causal=False, get_bias=lambda head, t, s: 0):
    queries, keys, values = (
        projection(rows).chunk(attention.heads, dim=1)
        for projection, rows in ((attention.query, x), (attention.key, memory), (attention.value, memory))
    )
    contexts = []
    for t in range(len(x)):
        key_count, head_contexts = t + 1 if causal else len(memory), []
        for head in range(attention.heads):
            scores = [scale * queries[head][t] @ keys[head][s] + get_bias(head, t, s) for s in range(key_count)]
            head_contexts.append(torch.stack(scores).softmax(dim=0) @ values[head][:key_count])
        contexts.append(torch.cat(head_contexts))
    return attention.output(torch.stack(contexts))


def apply_rms_norm(norm, x):
    return norm.weight * x / (x.square().mean(dim=1, keepdim=True) + 1e-6).sqrt()


def apply_gelu_tanh(x):
    return x / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def run_t5_stack(stack, x, memory=None):
    causal = memory is not None

    def get_bias(head, t, s):
        return stack.position_bias.table[compute_bucket(s - t, 8, 12, causal), head]

    for layer in stack.layers:
        h = apply_rms_norm(layer.self_attention.residual.norm, x)
        x = x + apply_attention(layer.self_attention.attention, h, h, 1, causal, get_bias)
        if causal:
            x = x + apply_attention(layer.attention, apply_rms_norm(layer.residual.norm, x), memory, 1)
        block = layer.feed_forward
        h = apply_rms_norm(block.residual.norm, x)
        x = (
            x
            + (apply_gelu_tanh(h @ block.expand.weight.T) * (h @ block.expand_linear.weight.T))
            @ block.contract.weight.T
        )
    return apply_rms_norm(stack.norm, x)


def test_t5_matches_its_formulas():
    model = build_random_model(FAMILY_SETTINGS["t5"])
    input_embeddings, output_embeddings = model.embeddings
    memory = run_t5_stack(model.encoder, input_embeddings[SOURCE_IDS])
    hidden_states = run_t5_stack(model.decoder, input_embeddings[DECODER_INPUT_IDS], memory)
    assert_close(compute_logits(model), hidden_states @ output_embeddings.T)
    assert not [name for name in model.state_dict() if name.endswith("bias")]
    assert model.decoder.layers[0].attention.output.weight.shape == (16, 3 * 16)


def run_bart_stack(stack, x, memory=None):
    x = stack.embedding_norm(x + 4 * stack.positions.table.weight[[min(t, 7) for t in range(len(x))]])
    for layer in stack.layers:
        context = apply_attention(layer.self_attention.attention, x, x, 0.5, causal=memory is not None)
        x = layer.self_attention.residual.norm(x + context)
        if memory is not None:
            x = layer.residual.norm(x + apply_attention(layer.attention, x, memory, 0.5))
        block = layer.feed_forward
        x = block.residual.norm(x + block.contract(nn.functional.gelu(block.expand(x))))
    return x


def test_bart_matches_its_formulas():
    model = build_random_model(FAMILY_SETTINGS["bart"])
    (embeddings,) = model.embeddings
    memory = run_bart_stack(model.encoder, embeddings[SOURCE_IDS])
    hidden_states = run_bart_stack(model.decoder, embeddings[DECODER_INPUT_IDS], memory)
    assert_close(compute_logits(model), hidden_states @ embeddings.T + model.output_bias)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("bucket_count", "max_distance"), [(32, 128), (4, 3), (11, 50)])
def test_relative_buckets_match_their_formula(bucket_count, max_distance, causal):
    offsets = range(-300, 300)
    actual = RelativePositionBias(1, bucket_count, max_distance, causal).compute_buckets(torch.tensor(offsets))
    assert actual.tolist() == [compute_bucket(offset, bucket_count, max_distance, causal) for offset in offsets]


def test_a_local_window_gathers_the_position_bias_of_its_keys():
    window = {"window": {"type": "local-m", "half_width": 1}}
    model = build_random_model(set_in_both_stacks(positions="relative", self_attention=window))
    cache, state = model.encode_and_init_state(pack_batch([SOURCE, SOURCE[:3]]))
    steps = []
    for token_id in DECODER_INPUT_IDS:  # Later steps score only the three keys of the window.
        hidden_states, state, _ = model.decode_step(torch.full((4,), token_id), cache, state)
        steps.append(model.compute_logits(hidden_states[1]))
    assert_close(torch.stack(steps), compute_logits(model))


@pytest.mark.parametrize("dim", [8, 9])
def test_fairseq_sinusoids_match_their_formula(dim):
    expected = [
        [function((p + 2) / 10000 ** (i / 3)) for function in (math.sin, math.cos) for i in range(4)] + [0] * (dim - 8)
        for p in range(20)
    ]
    assert_close(compute_fairseq_sinusoids(torch.arange(20), dim), torch.tensor(expected))


def test_nllb_adds_fairseq_sinusoids_to_scaled_embeddings():
    model, layer_inputs = build_random_model(FAMILY_SETTINGS["nllb"]), []
    model.encoder.layers[0].register_forward_pre_hook(lambda _, arguments: layer_inputs.append(arguments[0]))
    model.encode_and_init_state(pack_batch([SOURCE]), AttentionOutputs())
    sinusoids = compute_fairseq_sinusoids(torch.arange(len(SOURCE_IDS)), 16)
    assert_close(layer_inputs, [4 * model.embeddings[0][SOURCE_IDS] + sinusoids])


@pytest.mark.parametrize(("activation", "function"), [("relu", torch.relu), ("swish", lambda x: x * x.sigmoid())])
def test_gated_feed_forward_matches_its_formula(activation, function):
    model = build_random_model(set_in_both_stacks(gated_feed_forward=True, activation=activation))
    block, x = model.encoder.layers[0].feed_forward, torch.randn(5, 16, dtype=torch.double)
    h = block.residual.norm(x)
    assert_close(block(x), x + block.contract(function(block.expand(h)) * block.expand_linear(h)))


def test_a_max_distance_inside_the_exact_buckets_is_rejected():
    with pytest.raises(UserError, match=r"encoder.*relative_max_distance \(16\).*relative_buckets \(32\)"):
        build_tiny_model("transformer", {"encoder.relative_max_distance": 16})


@pytest.mark.parametrize("family", FAMILY_SETTINGS)
def test_an_uninitialized_model_samples_no_matrix_and_loads_exactly(family, monkeypatch):
    model, sampled_shapes = build_random_model(FAMILY_SETTINGS[family]), set()
    for method in ("normal_", "uniform_"):
        monkeypatch.setattr(torch.Tensor, method, lambda tensor, *_, **__: sampled_shapes.add(tensor.shape) or tensor)
    loaded_model = Seq2Seq.build_uninitialized(model.config, VOCAB_SIZE, SPECIAL_IDS).double().eval()
    assert sampled_shapes <= {(8, 16)}  # BART's position tables
    loaded_model.load_state_dict(model.state_dict(), assign=True)
    assert torch.equal(compute_logits(loaded_model), compute_logits(model))


def test_a_constant_output_bias_follows_the_dtype_of_the_parameters():
    model, batches = build_random_model(FAMILY_SETTINGS["nllb"]), (pack_batch([SOURCE]), pack_batch([TARGET]))
    expected = compute_logits(model), model.compute_loss(*batches, 0.1).total
    model.output_bias = model.output_bias.float()
    assert_close((compute_logits(model), model.compute_loss(*batches, 0.1).total), expected)


@pytest.mark.parametrize("target_prefix", [[], [5, 9]])
def test_per_position_logits_follow_the_target_prefix(target_prefix):
    model, target = build_random_model(FAMILY_SETTINGS["nllb"]), pack_batch([TARGET])
    source, outputs = pack_batch([[]]), AttentionOutputs()  # The only source position is EOS.
    expected = model.compute_logits(model(source, pack_batch([target_prefix]), outputs))[-1, target.ids]
    actual = model.compute_per_position_logits(outputs.encoder_output, target, target_prefix)
    assert_close(actual[0, :, 0], expected)
