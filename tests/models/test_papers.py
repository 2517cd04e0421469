"""Compare encoders and decoders with the equations of their papers, implemented as loops, or with torch's layers."""

import math

import pytest
import torch
from torch import cat, nn, stack, tanh
from torch.testing import assert_close

from nmt.attention import AttentionOutputs
from nmt.models.positions import compute_sinusoids
from tests.model_factories import SPECIAL_IDS, build_tiny_model, generate_sentences, pack_batch

(SOURCE,), (TARGET,) = generate_sentences(6), generate_sentences(4, seed=1)
BOS, EOS = SPECIAL_IDS.bos, SPECIAL_IDS.eos
RESIDUAL_SCALE = math.sqrt(0.5)


def build_random_model(preset, changes=None):
    model = build_tiny_model(preset, changes)
    for parameter in model.parameters():  # including the biases
        nn.init.normal_(parameter, std=0.3)
    return model


def embed_tokens(model, ids):
    return model.embeddings[0][ids] * math.sqrt(model.config.dim)


def encode_source(model, attention_outputs=None):
    return model.encoder(
        embed_tokens(model, [*SOURCE, EOS]), pack_batch([SOURCE]).layout, attention_outputs or AttentionOutputs()
    )


def compute_hidden_states(model):
    return model(pack_batch([SOURCE]), pack_batch([TARGET]))


def run_gru_step(cell, x, h, context_gates=0):
    (x_r, x_z, x_n), (h_r, h_z, h_n) = (cell.project(x) + context_gates).chunk(3), (cell.recur.weight @ h).chunk(3)
    r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
    return z * h + (1 - z) * tanh(x_n + r * h_n)


def run_lstm_step(cell, gates, h, c):
    i, f, o, g = (gates + cell.recur.weight @ h).chunk(4)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * tanh(g)
    return torch.sigmoid(o) * tanh(c), c


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_recurrent_encoder_matches_torch(cell):
    model = build_random_model("bahdanau", {"encoder.cell": cell, "encoder.layers": 2})
    reference = {"gru": nn.GRU, "lstm": nn.LSTM}[cell](16, 8, num_layers=2, bidirectional=True).double()
    order = [0, 1, 2] if cell == "gru" else [0, 1, 3, 2]  # torch's LSTM has the candidate third
    for index, layer in enumerate(model.encoder.layers):
        for suffix, module in zip(["", "_reverse"], (direction.cell for direction in layer), strict=True):
            weights = {"weight_ih": module.project.weight, "weight_hh": module.recur.weight}
            for name, value in (weights | {"bias_ih": module.project.bias, "bias_hh": 0 * module.project.bias}).items():
                getattr(reference, f"{name}_l{index}{suffix}").data = cat([value.split(8)[i] for i in order])
    expected, encoder_output = reference(embed_tokens(model, [*SOURCE, EOS]))[0], encode_source(model)
    assert_close(encoder_output.values, expected)
    assert_close(encoder_output.summary[0], cat([expected[-1, :8], expected[0, 8:]]))


def test_reverse_source_encodes_backwards_and_preserves_output_order():
    changes = {"encoder.bidirectional": False}
    forwards, backwards = (
        build_random_model("luong-global", changes | {"encoder.reverse_source": r}) for r in (False, True)
    )
    x, layout = embed_tokens(forwards, [*SOURCE, EOS]), pack_batch([SOURCE]).layout
    expected, encoder_output = (
        forwards.encoder(x.flip(0), layout, AttentionOutputs()),
        backwards.encoder(x, layout, AttentionOutputs()),
    )
    assert_close(encoder_output.values, expected.values.flip(0))
    assert_close(encoder_output.summary, expected.summary)


@pytest.mark.parametrize("preset", ["bahdanau", "rnn"])
def test_bahdanau_decoder_matches_formula(preset):
    model = build_random_model(preset)
    decoder, encoder_output = model.decoder, encode_source(model)
    s, c, expected = tanh(decoder.bridge(encoder_output.summary[0])), encoder_output.summary[0], []
    for y in embed_tokens(model, [BOS, *TARGET]):
        if decoder.attention:
            a = decoder.attention.score
            c = (
                stack([a.v @ tanh(a.w.weight @ s + a.u.weight @ h) for h in encoder_output.values]).softmax(0)
                @ encoder_output.values
            )
        s = run_gru_step(decoder.layers[0].cell, y, s, context_gates=decoder.feed.weight @ c)
        expected.append(decoder.readout(cat([s, c, y])).view(2, -1).amax(dim=0))
    assert_close(compute_hidden_states(model), stack(expected))


@pytest.mark.parametrize("has_attention", [True, False])
@pytest.mark.parametrize("input_feeding", [True, False])
def test_luong_decoder_matches_formula(input_feeding, has_attention):
    attention = {"score": "general"} if has_attention else "none"
    model = build_random_model("luong-global", {"decoder.input_feeding": input_feeding, "decoder.attention": attention})
    decoder, encoder_output = model.decoder, encode_source(model)
    lower, upper = (layer.cell for layer in decoder.layers)
    h1, c1, h2, c2 = tanh(decoder.bridge(encoder_output.summary[0])).chunk(4)
    attentional, expected = torch.zeros(16).double(), []
    for y in embed_tokens(model, [BOS, *TARGET]):
        h1, c1 = run_lstm_step(
            lower, lower.project(y) + (decoder.feed.weight @ attentional if input_feeding else 0), h1, c1
        )
        h2, c2 = run_lstm_step(upper, upper.project(h1), h2, c2)
        combined_inputs = [h2]
        if has_attention:
            a = stack([h2 @ decoder.attention.score.w.weight @ h for h in encoder_output.values]).softmax(0)
            combined_inputs = [a @ encoder_output.values, h2]
        attentional = tanh(decoder.combine.weight @ cat(combined_inputs))
        expected.append(attentional)
    assert_close(compute_hidden_states(model), stack(expected))


@pytest.mark.parametrize("backwards", [False, True])
def test_lstmn_matches_formula(backwards):
    changes = {"cell": "lstmn", "layers": 1, "bidirectional": False, "reverse_source": backwards}
    model, attention_outputs = (
        build_random_model("luong-global", {"encoder": changes}),
        AttentionOutputs(need_weights=True),
    )
    outputs, cell, inputs = (
        encode_source(model, attention_outputs).values,
        model.encoder.layers[0][0].cell,
        embed_tokens(model, [*SOURCE, EOS]),
    )
    (weights,) = attention_outputs.weights.values()
    order = sorted(range(len(inputs)), reverse=backwards)
    attended_h = torch.zeros(16).double()
    hs, cs = [attended_h], [attended_h]
    for step, t in enumerate(order):
        gates, w_x = cell.project(inputs[t]).split([64, 4])
        s = stack([cell.v @ tanh(cell.w_h.weight @ h + w_x + cell.w_m.weight @ attended_h) for h in hs]).softmax(0)
        attended_h = s @ stack(hs)
        h, c = run_lstm_step(cell, gates, attended_h, s @ stack(cs))
        hs, cs = [*hs, h], [*cs, c]
        assert_close(outputs[t], h)
        assert_close(weights[t, 0, 0, [t, *order[:step]]], s)


def test_pooling_and_its_penalty_match_formulas():
    model, attention_outputs = (
        build_random_model("bahdanau", {"pooling": {"slots": 3, "penalty": 0.5}}),
        AttentionOutputs(),
    )
    encoder_output, pooling = encode_source(model), model.pooling.train()
    h = encoder_output.values
    a = stack([stack([w2 @ tanh(pooling.w1.weight @ h_s) for h_s in h]).softmax(0) for w2 in pooling.w2.weight])
    assert_close(pooling(encoder_output, attention_outputs).values, a @ h)
    assert_close(attention_outputs.penalties["pooling"], 0.5 * torch.linalg.matrix_norm(a @ a.T - torch.eye(3)) ** 2)


def test_total_loss_includes_auxiliary_losses():
    model = build_tiny_model("bahdanau", {"pooling.slots": 3, "decoder.attention.window": "hard"}).train()
    loss = model.compute_loss(pack_batch([SOURCE]), pack_batch([TARGET]))
    assert_close(
        loss.total, -loss.log_probs.sum() + loss.auxiliary_losses["pooling"] + loss.auxiliary_losses["reinforce"]
    )


def test_convs2s_matches_formula():
    model = build_random_model("convs2s")

    def embed_with_positions(module, ids):
        return 0.1 * (embed_tokens(model, ids) + 4 * module.positions.table.weight[: len(ids)])

    def apply_glu_convolution(block, x, left_padding):
        kernel = block.linear.weight.view(32, 3, 16).transpose(1, 2)
        a, b = nn.functional.conv1d(
            nn.functional.pad(x.T, (left_padding, 2 - left_padding)), kernel, block.linear.bias
        ).T.chunk(2, 1)
        return a * torch.sigmoid(b)

    e = embed_with_positions(model.encoder, [*SOURCE, EOS])
    x = model.encoder.enter(e)
    for block in model.encoder.layers:
        x = RESIDUAL_SCALE * (x + apply_glu_convolution(block, x, left_padding=1))
    z, g = model.encoder.leave(x), embed_with_positions(model.decoder, [BOS, *TARGET])
    x = model.decoder.enter(g)
    for layer in model.decoder.layers:
        h, rows = apply_glu_convolution(layer.convolution, x, left_padding=2), []
        for i in range(len(g)):
            d = RESIDUAL_SCALE * (layer.ask(h[i]) + g[i])
            c = stack([d @ z_j for z_j in z]).softmax(0) @ (RESIDUAL_SCALE * (z + e)) * math.sqrt(len(z))
            rows.append(RESIDUAL_SCALE * (x[i] + RESIDUAL_SCALE * (h[i] + layer.answer(c))))
        x = stack(rows)
    assert_close(compute_hidden_states(model), model.decoder.leave(x), atol=1e-6, rtol=1e-6)


def test_sinusoids_match_formula():
    functions = [math.sin, math.cos]
    expected = [[functions[i % 2](p / 10000 ** (2 * (i // 2) / 6)) for i in range(6)] for p in range(50)]
    assert_close(compute_sinusoids(torch.arange(50), 6), torch.tensor(expected))


def copy_layer(layer, torch_layer):
    blocks = [(layer.self_attention.attention, torch_layer.self_attn)]
    norms = [layer.self_attention.residual.norm, layer.feed_forward.residual.norm]
    if hasattr(layer, "attention"):
        blocks.append((layer.attention, torch_layer.multihead_attn))
        norms.insert(1, layer.residual.norm)
    for attention, reference in blocks:
        reference.in_proj_weight.data = cat([attention.query.weight, attention.key.weight, attention.value.weight])
        reference.out_proj.weight = attention.output.weight
    for index, norm in enumerate(norms, 1):
        setattr(torch_layer, f"norm{index}", norm)
    torch_layer.linear1, torch_layer.linear2 = layer.feed_forward.expand, layer.feed_forward.contract
    return torch_layer


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_transformer_matches_torch(norm):
    model = build_random_model("transformer-base", {"encoder.norm": norm, "decoder.norm": norm})
    layer_options = {"d_model": 16, "nhead": 8, "dropout": 0, "norm_first": norm == "pre", "dtype": torch.double}
    x, y = (
        embed_tokens(model, ids) + compute_sinusoids(torch.arange(len(ids)), 16)
        for ids in ([*SOURCE, EOS], [BOS, *TARGET])
    )
    for layer in model.encoder.layers:
        x = copy_layer(layer, nn.TransformerEncoderLayer(**layer_options))(x)
    causal_mask = nn.Transformer.generate_square_subsequent_mask(len(y), dtype=torch.double)
    for layer in model.decoder.layers:
        y = copy_layer(layer, nn.TransformerDecoderLayer(**layer_options))(y, model.encoder.norm(x), causal_mask)
    assert_close(compute_hidden_states(model), model.decoder.norm(y))


@pytest.mark.parametrize("kv_heads", [4, 2, 1])
def test_cache_size_is_proportional_to_kv_heads(kv_heads):
    model = build_tiny_model(
        "transformer", {f"decoder.{key}.kv_heads": kv_heads for key in ("attention", "self_attention")}
    )
    cache, state = model.encode_and_init_state(pack_batch([SOURCE]))
    _, state, _ = model.decode_step(torch.tensor([BOS]), cache, state)
    for keys, positions in [(cache.keys[0], len(SOURCE) + 1), (state.layers[0][0], 1)]:
        for tensor in (keys.keys, keys.values):
            assert tensor.untyped_storage().nbytes() == positions * kv_heads * 4 * tensor.element_size()
