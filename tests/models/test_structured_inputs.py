"""Contract tests and reference formulas for the encoders that read side inputs."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from nmt.attention import AttentionOutputs
from nmt.attention.windows import NestedWindow
from nmt.config import ComponentConfig, parse_config
from nmt.errors import UserError
from nmt.inputs import EncoderInput
from nmt.models import ModelConfig, Seq2Seq, TokenBatch
from nmt.models.memory_network import sum_with_position_encoding
from nmt.models.seq2seq import average_last_cross_attention
from nmt.ops import BatchLayout, select_batch_rows
from nmt.training.fine_tuning import map_base_state_dict
from tests.model_factories import CPU, SPECIAL_IDS, VOCAB_SIZE, build_tiny_model, generate_sentences, pack_batch

IDS, TARGETS = generate_sentences(3, 7, 0, 5), generate_sentences(4, 2, 6, 0, seed=1)
CONTEXTS = [generate_sentences(2, 6, 1, seed=2), [], generate_sentences(4, seed=3), generate_sentences(0, 9, seed=4)]
GROUPS = [[0, 1, 1], [0, 0, 0, 1, 2, 2, 3], [], [0] * 5]
WORDS = [["a", "cat"], ["sat", "on", "a", "mättresses"], [], ["猫"]]


def generate_image_inputs(shape, dtype):
    grids = np.random.default_rng(0).uniform(0, 255, (4, *shape)).astype(dtype)
    return [EncoderInput([0] * 3, load_array=lambda grid=grid: grid) for grid in grids]


SOURCES = {
    "context": list(map(EncoderInput, IDS, CONTEXTS)),
    "sentences": [EncoderInput(ids, groups=groups) for ids, groups in zip(IDS, GROUPS, strict=True)],
    "words": [EncoderInput(ids, (), *side_inputs) for ids, *side_inputs in zip(IDS, GROUPS, WORDS, strict=True)],
    "pixels": generate_image_inputs((9, 9, 3), np.uint8),
    "features": generate_image_inputs((2, 2, 5), np.float32),
}
TRANSFORMER = {"type": "transformer", "layers": 1, "feed_forward_dim": 16}
NESTED = {"attention": {"window": "nested"}}
IMAGE = {"type": "image", "size": 9, "grid": 2, "channels": 4}
MODELS = {  # name: (key of SOURCES, encoder settings, decoder settings)
    "hierarchical": ("context", {"type": "hierarchical", "base": TRANSFORMER}, TRANSFORMER),
    "hierarchical rnn": ("context", {"type": "hierarchical", "base": "recurrent"}, "luong"),
    "document": ("sentences", {"type": "document", "base": "recurrent"}, "bahdanau"),
    "document transformer": ("sentences", {"type": "document", "base": TRANSFORMER}, TRANSFORMER),
    "nested": ("words", {"type": "nested", "base": TRANSFORMER}, TRANSFORMER | NESTED),
    "nested rnn": ("words", {"type": "nested", "base": "recurrent"}, {"type": "bahdanau"} | NESTED),
    "memory": ("context", "memory", "luong"),
    "pixels": ("pixels", IMAGE, "bahdanau"),
    "features": ("features", IMAGE | {"features": 5}, TRANSFORMER),
}


def build_model_and_sources(name, special_ids=SPECIAL_IDS, **encoder_changes):
    source_type, encoder, decoder = MODELS[name]
    encoder = (encoder if isinstance(encoder, dict) else {"type": encoder}) | encoder_changes
    torch.manual_seed(0)
    model = Seq2Seq(
        parse_config(ModelConfig, {"dim": 16, "encoder": encoder, "decoder": decoder}), VOCAB_SIZE, special_ids
    )
    if name.startswith("hierarchical"):
        torch.nn.init.ones_(model.encoder.last_norm.weight)  # its initial zeros would disable the context
    return model.double().eval(), SOURCES[source_type]


def run_teacher_forcing(model, sources, targets, pad_to_multiple=False):
    target, outputs = pack_batch(targets, pad_to_multiple), AttentionOutputs(need_weights=True)
    return target.layout.pad_rows(model(pack_batch(sources, pad_to_multiple), target, outputs)), outputs


@pytest.mark.parametrize("name", MODELS)
def test_stepwise_decoding_equals_the_full_forward_pass(name):
    (model, sources), targets = build_model_and_sources(name), generate_sentences(*[3] * 8, seed=2)
    expected, _ = run_teacher_forcing(model, [source for source in sources for _ in "ab"], targets)
    cache, state = model.encode_and_init_state(pack_batch(sources))
    state = select_batch_rows(state, torch.arange(8) // 2)
    for t, token_ids in enumerate(torch.tensor([[SPECIAL_IDS.bos, *target] for target in targets]).T):
        hidden_states, state, _ = model.decode_step(token_ids, cache, state)
        assert_close(hidden_states, expected[:, t])


@pytest.mark.parametrize("name", MODELS)
def test_batched_loss_and_gradients_equal_unbatched_ones(name):
    model, sources = build_model_and_sources(name)

    def compute_loss_and_gradients(*batches):
        loss = sum(
            model.compute_loss(
                pack_batch(batch_sources, pad_to_multiple), pack_batch(batch_targets, pad_to_multiple)
            ).total
            for batch_sources, batch_targets, pad_to_multiple in batches
        )
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    single_batches = [([source], [target], False) for source, target in zip(sources, TARGETS, strict=True)]
    assert_close(compute_loss_and_gradients((sources, TARGETS, True)), compute_loss_and_gradients(*single_batches))


@pytest.mark.parametrize("name", MODELS)
def test_training_reads_nothing_back_from_the_device_and_works_in_bf16(name):
    (model, sources), meta = build_model_and_sources(name), torch.device("meta")
    model.bfloat16().train().compute_loss(pack_batch(sources, True), pack_batch(TARGETS, True)).total.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    meta_batches = (TokenBatch.pack(side, SPECIAL_IDS, meta, pad_to_multiple=True) for side in (sources, TARGETS))
    assert model.to(meta).compute_loss(*meta_batches).total.is_meta


def test_hierarchical_encoder_matches_formula():
    model, sources = build_model_and_sources("hierarchical")
    encoder, source = model.encoder, sources[0]

    def encode_sentence(ids):
        return encoder.base.read(pack_batch([ids]), lambda i: model.embeddings[0][i] * 4, AttentionOutputs()).keys

    def compute_context(attention, queries, keys):
        prepared = attention.prepare_key_values(keys, keys, BatchLayout([len(keys)], CPU))
        return attention(queries, BatchLayout([len(queries)], CPU), prepared, AttentionOutputs())[0]

    h = encode_sentence(source.token_ids)
    s = torch.stack(
        [encoder.word_norm(compute_context(encoder.words, h, encode_sentence(ids))) for ids in source.context], dim=1
    )
    s = s + encoder.distances.flip(0)
    d = encoder.sentence_norm(torch.cat([compute_context(encoder.sentences, h[[t]], s[t]) for t in range(len(h))]))
    d = encoder.last_norm(d + encoder.feed_forward(d))
    _, outputs = run_teacher_forcing(model, sources, TARGETS)
    assert_close(outputs.encoder_output.keys[: len(h)], h + encoder.gate(torch.cat([h, d], dim=1)).sigmoid() * d)
    assert_close(outputs.hierarchical_weights["sentences"][0, : len(h)].sum(dim=1), torch.ones(len(h)).double())
    assert (outputs.hierarchical_weights["words"][0, 0] > 0).sum(dim=1).tolist() == [
        len(ids) + 1 for ids in source.context
    ]


@pytest.mark.parametrize("preset", ["transformer", "luong-global", "convs2s"])
def test_hierarchical_model_initialized_from_sentence_model_has_equal_outputs(preset):
    base_model = build_tiny_model(preset)
    settings = base_model.config.model_dump(mode="json")
    settings["encoder"] = {"type": "hierarchical", "base": settings["encoder"]}
    context_model = Seq2Seq(parse_config(ModelConfig, settings), VOCAB_SIZE, SPECIAL_IDS).double().eval()
    context_model.load_state_dict(map_base_state_dict(context_model, base_model.state_dict()))
    assert_close(
        run_teacher_forcing(context_model, SOURCES["context"], TARGETS)[0],
        run_teacher_forcing(base_model, IDS, TARGETS)[0],
    )


def test_document_encoder_distributes_sentence_weights_over_tokens():
    model, sources = build_model_and_sources("document")
    _, outputs = run_teacher_forcing(model, sources[1:2], TARGETS[:1])
    (pooling_weights,) = outputs.encoder_output.pooling_weights
    assert [row.nonzero().flatten().tolist() for row in pooling_weights] == [[0, 1, 2], [3], [4, 5], [6, 7]]
    assert_close(pooling_weights.sum(dim=1), torch.ones(4).double())
    assert_close(average_last_cross_attention(outputs).sum(dim=1), torch.ones(5).double())


def test_nested_attention_distributes_word_weights_over_characters():
    scores = torch.tensor([1.0, 2.0, 0.5, 300.0, 301.0, -200.0, -202.0, -201.0], dtype=torch.double)
    groups = torch.tensor([0, 0, 1, ~0, ~0, ~1, ~1, ~1])
    alpha = scores[:3].softmax(0)
    expected = torch.cat([alpha, alpha[:2].sum() * scores[3:5].softmax(0), alpha[2] * scores[5:].softmax(0)])
    assert_close(NestedWindow(ComponentConfig(type="nested"), 1).compute_nested_weights(scores, groups), expected)


def test_nested_encoder_output_depends_on_characters():
    model, (source, *_) = build_model_and_sources("nested")
    modified_source = EncoderInput(source.token_ids, groups=source.groups, words=["a", "act"])
    assert not torch.allclose(
        run_teacher_forcing(model, [source], TARGETS[:1])[0],
        run_teacher_forcing(model, [modified_source], TARGETS[:1])[0],
    )


def test_memory_position_encoding_matches_formula():
    words = torch.randn(3, 1, 4, dtype=torch.double)
    weights = [[(1 - j / 3) - (k / 4) * (1 - 2 * j / 3) for k in (1, 2, 3, 4)] for j in (1, 2, 3)]
    expected = (words[:, 0] * torch.tensor(weights)).sum(dim=0)
    assert_close(sum_with_position_encoding(words, BatchLayout([3], CPU))[0, 0], expected, atol=1e-6, rtol=0)


def test_memory_hops_use_previous_values_as_keys():
    model, sources = build_model_and_sources("memory", sentences=2, linear_start=0)
    encoder, source = model.encoder, sources[0]
    tables = torch.cat([model.embeddings[0], encoder.tables], dim=1).view(VOCAB_SIZE, 4, 16)

    def embed_sentence(ids):
        return sum_with_position_encoding(tables[[*ids, SPECIAL_IDS.eos]], BatchLayout([len(ids) + 1], CPU))[0]

    slots = torch.stack([embed_sentence(ids) for ids in ([], *source.context[1:])]) + encoder.get_temporal_embeddings()[
        [0, 2, 1]
    ].view(3, 4, 16)
    u, (_, outputs) = embed_sentence(source.token_ids)[0], run_teacher_forcing(model, sources, TARGETS)
    for k in range(3):
        p = (slots[:, k] @ u).softmax(0)
        u = u + p @ slots[:, k + 1]
        assert_close(outputs.hierarchical_weights["hops"][0, k], p)
    assert_close(outputs.encoder_output.values[0], u)


def test_softmax_is_enabled_after_linear_start():
    model, sources = build_model_and_sources("memory", linear_start=2, blanks=0)
    sums = [
        run_teacher_forcing(model.train(), sources, TARGETS)[1].hierarchical_weights["hops"].sum(dim=2)
        for _ in range(3)
    ]
    assert [torch.allclose(weight_sums, torch.ones_like(weight_sums)) for weight_sums in sums] == [False, False, True]


def test_doubly_stochastic_penalty_matches_formula():
    model, sources = build_model_and_sources("pixels", doubly_stochastic=0.5)
    cell_weight_sums = average_last_cross_attention(run_teacher_forcing(model, sources[:1], TARGETS[:1])[1]).sum(dim=0)
    loss = model.compute_loss(pack_batch(sources[:1]), pack_batch(TARGETS[:1]))
    assert float(loss.auxiliary_losses["doubly_stochastic"].detach()) == pytest.approx(
        0.5 * ((1 - cell_weight_sums) ** 2).sum().item()
    )
    assert (
        not build_model_and_sources("pixels", doubly_stochastic=0)[0]
        .compute_loss(pack_batch(sources), pack_batch(TARGETS))
        .auxiliary_losses
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": {"type": "nested", "base": "recurrent"}}, "window to be nested"),
        ({"encoder": {"type": "hierarchical", "base": "memory"}}, "must be a sentence encoder"),
        ({"encoder": {"type": "hierarchical", "base": "recurrent", "heads": 5}}, "heads .5. must divide"),
        ({"encoder": "memory", "decoder": {"type": "luong", "attention": "none"}}, "attention is none"),
        ({"encoder": "image", "pooling": {"slots": 2}}, "pooling would discard"),
        ({"encoder": {"type": "image", "pretrained": "microsoft/resnet-50"}}, "requires encoder.features"),
    ],
)
def test_invalid_config_is_rejected(settings, message):
    with pytest.raises(UserError, match=message):
        parse_config(ModelConfig, {"decoder": "luong"} | settings)
