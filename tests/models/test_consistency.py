"""Windows with a history, and the start-up check that compares teacher forcing with incremental decoding."""

import random
import re

import numpy as np
import pytest
import torch
from torch import nn

from nmt.attention import SCORES, WINDOWS, Window
from nmt.attention.windows import WindowContext
from nmt.config import parse_config
from nmt.config.loading import list_presets
from nmt.errors import UserError
from nmt.models import DECODERS, ENCODERS, ModelConfig, consistency
from nmt.models.base import is_sentence_encoder
from nmt.models.consistency import MAX_DIFFERENCE, check_incremental_decoding, measure_logit_difference
from nmt.models.transformer import TransformerDecoder, TransformerEncoder
from tests.backends.factories import SETTINGS, SOURCES, compute_log_prob_errors, run_search
from tests.model_factories import (
    MODEL_VARIANTS,
    SENTENCE_PRESETS,
    _load_model_settings,
    build_tiny_model,
    build_tiny_model_settings,
)
from tests.test_docs import extract_code_blocks

ATTENTION_LOCATIONS = {
    "transformer cross": ("transformer", "decoder.attention", {}),
    "transformer self": ("transformer", "decoder.self_attention", {}),
    "transformer encoder": ("transformer", "encoder.self_attention", {}),
    "convolutional": ("convs2s", "decoder.attention", {}),
    "bahdanau": ("bahdanau", "decoder.attention", {}),
    "luong": ("luong-global", "decoder.attention", {}),
    "luong without input feeding": ("luong-global", "decoder.attention", {"decoder.input_feeding": False}),
}
ATTENTION_SETTINGS = {
    "default": {},
    "hops": {"hops": 3},
    "gated hops": {"hops": 2, "hop_update": "gated", "heads": 4, "kv_heads": 2},
    "per-feature": {"score": "per-feature", "hops": 2},
    "local": {"window": "local-coverage"},
}


class SingleQueryCoverage(Window):
    """Incorrect: within a call, a query does not see the coverage of the queries before it."""

    def weigh(self, scores, context):
        coverage = 0 if context.history is None else context.history
        weights = (scores - getattr(self, "strength", 1) * coverage).softmax(dim=-1)
        return weights, coverage + weights


class ZeroInitializedCoverage(SingleQueryCoverage):
    def __init__(self, options, query_dim):
        super().__init__(options, query_dim)
        self.strength = nn.Parameter(torch.zeros(()))


class NonCausalWindow(Window):
    def forward(self, scores, offsets):
        return (scores + scores.mean(dim=-2, keepdim=True)).softmax(dim=-1)


class NoisyWindow(Window):
    def forward(self, scores, offsets):
        return (scores + torch.rand_like(scores) * random.random() * np.random.rand()).softmax(dim=-1)


class StatelessDecoder(TransformerDecoder):
    def forward(self, embedded, layout, keys, state, attention_outputs):
        return super().forward(embedded, layout, keys, state, attention_outputs)[0], state


class ArrayEncoder(TransformerEncoder):
    def read(self, source, embed, attention_outputs):
        return [encoder_input.load_array() for encoder_input in source.encoder_inputs]


@pytest.fixture(autouse=True)
def _register_plugins(monkeypatch):
    for registry in SCORES, WINDOWS, ENCODERS, DECODERS:
        monkeypatch.setattr(registry, "_components", dict(registry._components))
    namespace = {"__name__": "user_plugin"}
    exec(extract_code_blocks("docs/attention.md", "python")[-1], namespace)
    WINDOWS.register("local-coverage")(type("LocalCoverage", (namespace["Coverage"],), {"half_width": 1}))
    WINDOWS.register("single-query")(SingleQueryCoverage)
    WINDOWS.register("zero-initialized")(ZeroInitializedCoverage)
    WINDOWS.register("non-causal")(NonCausalWindow)
    WINDOWS.register("noisy")(NoisyWindow)
    DECODERS.register("stateless")(StatelessDecoder)
    ENCODERS.register("array")(ArrayEncoder)


def create_config(preset, changes):
    return parse_config(ModelConfig, build_tiny_model_settings(preset, changes))


@pytest.mark.parametrize("attention", ATTENTION_SETTINGS)
@pytest.mark.parametrize("location", ATTENTION_LOCATIONS)
def test_documented_coverage_window_matches_teacher_forcing_in_search(location, attention):
    preset, key, changes = ATTENTION_LOCATIONS[location]
    changes = changes | {key: {"window": "coverage"} | ATTENTION_SETTINGS[attention]}
    assert measure_logit_difference(create_config(preset, changes), seed=0) < MAX_DIFFERENCE / 5
    model = build_tiny_model(preset, changes).float()
    assert max(compute_log_prob_errors(model, run_search(model, SOURCES, **SETTINGS))) < 1e-4


def test_the_documented_coverage_window_subtracts_the_earlier_weights():
    scores = torch.tensor([3.0, 1.0]).log().expand(1, 1, 2, 2)
    weights, history = WINDOWS.build_component(WINDOWS.parse_options("coverage"), 4).weigh(
        scores, WindowContext(None, None, None, None)
    )
    second_weights = torch.tensor([3 * np.exp(-0.75), np.exp(-0.25)], dtype=torch.float32)
    torch.testing.assert_close(
        weights[0, 0], torch.stack([torch.tensor([0.75, 0.25]), second_weights / second_weights.sum()])
    )
    torch.testing.assert_close(history, weights.sum(dim=2, keepdim=True))


@pytest.mark.parametrize("window", ["single-query", "zero-initialized", "non-causal"])
@pytest.mark.parametrize("location", ["transformer cross", "convolutional", "luong without input feeding"])
def test_an_inconsistent_window_is_named_with_its_key_and_file(location, window):
    preset, key, changes = ATTENTION_LOCATIONS[location]
    expected = re.escape(f"'{window}' (model.{key}.window, defined in {__file__})") + ".* logits differ by"
    with pytest.raises(UserError, match=expected):
        check_incremental_decoding(create_config(preset, changes | {f"{key}.window": window}))


def test_an_exception_in_a_plugin_is_reported_with_its_location():
    with pytest.raises(UserError, match=rf"'single-query'.*incremental.*RuntimeError.*{re.escape(__file__)}, line"):
        check_incremental_decoding(create_config("transformer", {"decoder.self_attention.window": "single-query"}))


def test_an_inconsistent_decoder_is_named():
    with pytest.raises(UserError, match=r"'stateless' \(model.decoder,"):
        check_incremental_decoding(create_config("transformer", {"decoder": "stateless"}))


@pytest.mark.parametrize("preset", ["bahdanau", "luong-global"])
def test_a_single_query_window_is_correct_in_a_time_loop(preset):
    config = create_config(preset, {"decoder.attention.window": "single-query"})
    assert measure_logit_difference(config, seed=0) < MAX_DIFFERENCE


@pytest.mark.parametrize("name", MODEL_VARIANTS)
def test_built_in_components_are_well_within_the_tolerance(name):
    assert measure_logit_difference(create_config(*MODEL_VARIANTS[name]), seed=0) < MAX_DIFFERENCE / 5


@pytest.mark.parametrize("preset", sorted(set(list_presets()) - set(SENTENCE_PRESETS)))
def test_a_correct_plugin_passes_with_every_input_type(preset):
    settings = _load_model_settings(preset)
    assert not is_sentence_encoder(settings["encoder"]["type"])
    settings["decoder"]["attention"] = settings["decoder"].get("attention", {}) | {"score": "distance", "heads": 2}
    assert measure_logit_difference(parse_config(ModelConfig, settings), seed=0) < MAX_DIFFERENCE / 5


@pytest.mark.parametrize(
    "changes", [{"decoder.attention.window": "noisy"}, {"encoder": "array", "decoder.attention.window": "sharp"}]
)
def test_a_model_without_a_reference_is_not_rejected_and_random_states_are_restored(changes, caplog):
    def get_random_states():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
        )

    expected = get_random_states()
    check_incremental_decoding(create_config("transformer", changes))
    assert "could not be compared" in caplog.text
    assert get_random_states() == expected


def test_no_model_is_built_without_a_plugin(monkeypatch):
    configs = []
    monkeypatch.setattr(consistency, "measure_logit_difference", lambda config, seed: configs.append(config) or 0.0)
    plugin_config = create_config("transformer", {"decoder.attention.score": "distance"})
    check_incremental_decoding(create_config("transformer", {}))
    check_incremental_decoding(plugin_config)
    assert configs == [plugin_config]
