"""Equivalence of scores and greedy search between nmt models and their CTranslate2 exports."""

import pytest
import torch

from nmt.errors import UserError
from tests.backends.factories import run_search
from tests.model_factories import (
    MODEL_VARIANTS,
    SUPPRESSED_IDS,
    VOCAB_SIZE,
    build_tiny_model,
    generate_sentences,
    pack_batch,
)

ctranslate2 = pytest.importorskip("ctranslate2")
from nmt.interop.ctranslate2 import write_model  # noqa: E402

PIECES = [f"piece{token_id}" for token_id in range(VOCAB_SIZE)]
ATTENTION_KEYS = "encoder.self_attention", "decoder.self_attention", "decoder.attention"
SUPPORTED_VARIANTS = {
    name: MODEL_VARIANTS[name]
    for name in (
        *("transformer", "transformer-base", "transformer+transformer", "transformer window=global"),
        *("transformer score=dot", "transformer score=scaled-dot", "transformer grouped", "transformer multi-query"),
        *("transformer post-norm", "transformer learned", "transformer untied", "marian"),
        *("transformer t5", "transformer nllb", "transformer bart"),
    )
} | {
    "head-dim": ("transformer", {f"{key}.head_dim": 6 for key in ATTENTION_KEYS}),
    "relative": (
        "transformer",
        {
            f"{side}.{key}": value
            for side in ("encoder", "decoder")
            for key, value in {
                "positions": "relative",
                "gated_feed_forward": True,
                "embedding_norm": True,
                "norm": "post",
                "norm_type": "rms",
            }.items()
        },
    ),
    "odd heads": ("transformer", {"dim": 20}),
    "biases": (
        "transformer",
        {"encoder.activation": "gelu", "decoder.activation": "swish"}
        | {key: {"bias": True, "score": "dot", "kv_heads": 2} for key in ATTENTION_KEYS},
    ),
    "asymmetric stacks": (
        "transformer",
        {"encoder.self_attention.heads": 2, "encoder.norm": "post", "decoder.positions": "learned"}
        | {"decoder.attention.kv_heads": 2},
    ),
}


def convert_ids_to_pieces(batch):
    return [[PIECES[token_id] for token_id in ids] for ids in batch]


def build_and_export_model(variant, output_directory):
    model = build_tiny_model(*variant)
    for parameter in model.parameters():  # Biases of 0 and norm weights of 1 would mask swapped parameters.
        parameter.data += 0.1 * torch.randn_like(parameter)
    write_model(model, PIECES, output_directory)
    return model, ctranslate2.Translator(str(output_directory), compute_type="float32", intra_threads=1)


def assert_scores_agree(model, ct2_translator, sources, targets):
    score_results = ct2_translator.score_batch(convert_ids_to_pieces(sources), convert_ids_to_pieces(targets))
    actual = torch.tensor([log_prob for result in score_results for log_prob in result.log_probs])
    with torch.no_grad():
        expected = model.compute_loss(pack_batch(sources), pack_batch(targets)).log_probs
    torch.testing.assert_close(actual, expected.float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", SUPPORTED_VARIANTS)
def test_scores_and_greedy_output_match(name, tmp_path):
    model, ct2_translator = build_and_export_model(SUPPORTED_VARIANTS[name], tmp_path)
    sources = generate_sentences(7, 1, 12, 4)
    assert_scores_agree(model, ct2_translator, sources, generate_sentences(3, 9, 1, 6, seed=1))

    max_length = 12
    expected = run_search(model.float(), sources, beam=1, max_length_ratio=0, max_length_margin=max_length)
    actual = ct2_translator.translate_batch(
        convert_ids_to_pieces(sources),
        beam_size=1,
        max_decoding_length=max_length,
        suppress_sequences=convert_ids_to_pieces([i] for i in SUPPRESSED_IDS),
    )
    assert [result.hypotheses[0] for result in actual] == convert_ids_to_pieces(best.ids for (best,) in expected)


@pytest.mark.parametrize("name", ["transformer", "transformer-base", "transformer learned"])
def test_scores_match_for_long_sentences(name, tmp_path):
    assert_scores_agree(
        *build_and_export_model(SUPPORTED_VARIANTS[name], tmp_path),
        generate_sentences(530),
        generate_sentences(520, seed=1),
    )


@pytest.mark.parametrize("name", sorted(MODEL_VARIANTS.keys() - SUPPORTED_VARIANTS.keys()))
def test_unsupported_variants_are_rejected(name, tmp_path):
    with pytest.raises(UserError, match=r"cannot run this model:\n  model\.\S+ is "):
        write_model(build_tiny_model(*MODEL_VARIANTS[name]), PIECES, tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("key", "value"),
    [(f"{attention}.{key}", value) for attention in ATTENTION_KEYS for key, value in (("score", "cosine"), ("hops", 2))]
    + [("decoder.attention.window", "local-m"), ("decoder.attention.hop_update", "gated")]
    + [("decoder.attention.heads", 2), ("pooling", {"slots": 3}), ("decoder.norm_epsilon", 0.1)],
)
def test_error_names_only_the_unsupported_setting(key, value, tmp_path):
    with pytest.raises(UserError) as exception_info:
        write_model(build_tiny_model("transformer", {key: value}), PIECES, tmp_path)
    (reason,) = str(exception_info.value).splitlines()[1:]
    assert reason.split()[0] == f"model.{key}"
