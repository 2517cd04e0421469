"""Tests that `translate` uses the model's current weights, modules and hooks."""

import copy
import functools
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.modules import module as torch_module
from torch.nn.utils import parametrize, prune

from nmt import Translator, UserError
from nmt.backends import snapshot
from nmt.backends.optimizations import InferenceProfile
from nmt.config import parse_config
from nmt.config.generated import TOKENIZER_FILE
from nmt.io.files import get_bundled_path
from nmt.models import Seq2Seq
from nmt.models.transformer import FeedForward
from nmt.ops import Linear
from nmt.storage.metadata import ModelMetadata
from nmt.storage.model_directory import save_inference_profile, save_weights
from nmt.tokenization import SentencePieceTokenizer, TokenizerConfig
from tests.model_factories import build_tiny_model_settings

LINES = ["the dog sees a cat", "a man sleeps because the woman finds a ball"]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """Save a random model with CPU kernels for all modules and the validated mode `pruning`. Return its directory."""
    directory = tmp_path_factory.mktemp("model")
    lines = (get_bundled_path("data") / "train.en").read_text("utf-8").splitlines()[:200]
    tokenizer = SentencePieceTokenizer.train(lines, TokenizerConfig())
    overrides = {"decoder.attention.window": {"type": "local-p", "half_width": 4}}
    search = {"max_length_ratio": 0, "max_length_margin": 6, "protect": "none"}
    settings = {"model": build_tiny_model_settings("transformer", overrides, dim=128, layers=1), "search": search}
    metadata = parse_config(ModelMetadata, {"source_lang": "en", "target_lang": "de", "max_length": 50, **settings})
    torch.manual_seed(0)
    (directory / TOKENIZER_FILE).write_bytes(tokenizer.model)
    save_weights(directory, Seq2Seq(metadata.model, len(tokenizer), tokenizer.special_ids), tokenizer, metadata, {})
    save_inference_profile(directory, InferenceProfile("pruning"))
    return directory


@pytest.fixture
def translator(model_directory):
    return Translator.load(model_directory, "cpu")


def get_scores(translator, **options):
    return [result.segments[0].candidates[0].score for result in translator.translate(LINES, **options)]


def get_layer(model):
    return model.decoder.layers[0]


def uses_traced_model(translator):
    """Return whether the backend for `mode="exact"` executes a traced graph for every model."""
    backend = translator.generator.selector.get_backend(translator.metadata.search, "exact")
    return all(engine.traced_model for engine in backend.engines)


def assert_edit_is_used(translator, scores_before, **options):
    scores = get_scores(translator, **options)
    assert scores == pytest.approx(get_scores(translator, mode="eager"), abs=2e-5)
    assert scores != pytest.approx(scores_before, abs=1e-4)


def halve_output(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments) * 0.5)


def remove_neurons(model):
    block = get_layer(model).feed_forward
    block.expand.weight, block.expand.bias = (nn.Parameter(tensor[:32].clone()) for tensor in block.expand.parameters())
    block.contract.weight = nn.Parameter(block.contract.weight[:, :32].clone())


def load_scaled_weights(model):
    model.load_state_dict({name: tensor * 1.5 for name, tensor in model.state_dict().items()})


TRACEABLE_EDITS = {
    "in place": lambda model: get_layer(model).attention.output.weight.detach()[:, :32].zero_(),
    "data": lambda model: get_layer(model).attention.output.weight.data[:, :32].zero_(),
    "numpy": lambda model: model.encoder.layers[0].feed_forward.contract.weight.detach().numpy().fill(0),
    "data assignment": lambda model: setattr(model.embeddings[0], "data", model.embeddings[0].data * 2),
    "load_state_dict": load_scaled_weights,
    "parameter": lambda model: setattr(get_layer(model).attention.value, "weight", nn.Parameter(torch.eye(128))),
    "parameter shape": remove_neurons,
    "submodule": lambda model: setattr(get_layer(model).attention, "output", Linear(128, 128)),
    "identity": lambda model: setattr(get_layer(model), "feed_forward", nn.Identity()),
    "half_width": lambda model: setattr(get_layer(model).attention.window, "half_width", 1),
    "scale": lambda model: setattr(get_layer(model).attention.score, "scale", 2.0),
    "eps": lambda model: setattr(model.decoder.norm, "eps", 1.0),
}
OTHER_EDITS = {
    "zero half_width": lambda model: setattr(get_layer(model).self_attention.attention.window, "half_width", 0),
    "no half_width": lambda model: setattr(get_layer(model).attention.window, "half_width", None),
    "tensor scale": lambda model: setattr(get_layer(model).attention.score, "scale", torch.tensor(2.0)),
    "approximate gelu": lambda model: setattr(get_layer(model).feed_forward, "activation", nn.GELU("tanh")),
    "torch submodule": lambda model: setattr(get_layer(model).attention, "output", nn.Linear(128, 128)),
    "attention dropout": lambda model: setattr(get_layer(model).attention, "dropout", nn.Threshold(0.2, 0)),
    "function": lambda model: setattr(get_layer(model).feed_forward, "activation", torch.cos),
    "logits": lambda model: setattr(model, "compute_logits", halve_output(model.compute_logits)),
    "prune": lambda model: prune.l1_unstructured(get_layer(model).attention.output, "weight", 0.8),
    "parametrize": lambda model: parametrize.register_parametrization(model.decoder.norm, "weight", nn.Tanh()),
    "dtype": lambda model: model.double().decoder.norm.weight.data.mul_(2),
}


@pytest.mark.parametrize("name", TRACEABLE_EDITS | OTHER_EDITS)
def test_an_edit_between_two_calls_is_used(translator, name):
    model = translator.model
    scores_before = get_scores(translator, mode="exact")
    torch.manual_seed(0)
    (TRACEABLE_EDITS | OTHER_EDITS)[name](model)
    assert_edit_is_used(translator, scores_before)
    if name in TRACEABLE_EDITS:
        assert translator.resolve_decoding_config().mode == "exact" and uses_traced_model(translator)


@pytest.mark.parametrize(
    "get_model",
    [
        lambda translator: translator.model,
        lambda translator: translator.aligner.model,
        lambda translator: translator.generator.models[0],
    ],
    ids=range(3),
)
def test_an_edit_through_any_reference_is_used(translator, get_model):
    scores_before = get_scores(translator, mode="exact")
    TRACEABLE_EDITS["data"](get_model(translator))
    assert_edit_is_used(translator, scores_before)


def test_profile_optimizations_apply_only_to_the_validated_weights(translator):
    scores_before, weights = get_scores(translator), copy.deepcopy(translator.model.state_dict())
    assert translator.resolve_decoding_config().mode == "pruning"
    TRACEABLE_EDITS["data"](translator.model)
    assert (translator.resolve_decoding_config().mode, translator.resolve_decoding_config(mode="pruning").mode) == (
        "exact",
        "pruning",
    )
    get_scores(translator)
    translator.model.load_state_dict(weights, assign=True)
    assert (translator.resolve_decoding_config().mode, get_scores(translator)) == ("pruning", scores_before)


def test_a_replaced_parameter_no_longer_has_any_effect(translator):
    old_embeddings, expected = translator.model.embeddings[0], get_scores(translator)
    translator.model.embeddings[0] = nn.Parameter(old_embeddings.detach().clone())
    old_embeddings.data.zero_()
    assert get_scores(translator) == expected


def mask_in_place(module, arguments):
    if isinstance(module, FeedForward):
        arguments[0][:, :32] = 0


def mask_clone(module, arguments, output=None):
    if isinstance(module, FeedForward):
        masked = (arguments[0] if output is None else output).clone()
        masked[:, :32] = 0
        return masked
    return None


HOOKS = {
    "in-place pre-hook": lambda translator: get_layer(translator.model).feed_forward.register_forward_pre_hook(
        mask_in_place
    ),
    "cloning pre-hook": lambda translator: get_layer(translator.model).feed_forward.register_forward_pre_hook(
        mask_clone
    ),
    "hook": lambda translator: translator.model.encoder.layers[0].feed_forward.register_forward_hook(mask_clone),
    "global pre-hook": lambda translator: torch_module.register_module_forward_pre_hook(mask_in_place),
    "global hook": lambda translator: torch_module.register_module_forward_hook(mask_clone),
}


@pytest.mark.parametrize("is_lowered_first", [False, True])
@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_applies_until_it_is_removed(translator, model_directory, name, is_lowered_first):
    expected = get_scores(translator if is_lowered_first else Translator.load(model_directory, "cpu"))
    with HOOKS[name](translator):
        assert_edit_is_used(translator, expected)
        assert_edit_is_used(translator, expected, mode="pruning")
        assert translator.resolve_decoding_config().mode == "eager"
        with pytest.raises(UserError, match="int8 is not possible, since a forward hook is registered"):
            translator.translate(LINES, mode="int8")
    assert (translator.resolve_decoding_config().mode, get_scores(translator)) == ("pruning", expected)
    assert uses_traced_model(translator)


def test_hooks_run_on_the_calling_thread(translator, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    threads = set()
    translator.model.decoder.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
    translator.translate([f"{LINES[1]} {'a ' * word_count}" for word_count in range(20)])
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize(
    "get_owner",
    [
        lambda translator: get_layer(translator.model).feed_forward.contract,
        lambda translator: Linear,
        lambda translator: nn.Linear,
    ],
    ids=range(3),
)
def test_a_patched_forward_applies_until_it_is_restored(translator, get_owner, monkeypatch):
    expected, owner = get_scores(translator), get_owner(translator)
    with monkeypatch.context() as patches:
        patches.setattr(owner, "forward", halve_output(owner.forward))
        assert_edit_is_used(translator, expected)
    assert (translator.resolve_decoding_config().mode, get_scores(translator)) == ("pruning", expected)
    assert uses_traced_model(translator)


def test_dropout_applies_in_training_mode(translator):
    expected = get_scores(translator)
    translator.model.train()
    torch.manual_seed(0)
    assert get_scores(translator, alignments=True) != get_scores(translator)
    translator.model.eval()
    assert get_scores(translator) == expected


def test_a_mutable_attribute_of_a_custom_module_is_used(translator):
    class Gain:
        value = 1.0

    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.factors = Gain(), [1.0]

        def forward(self, hidden_states):
            return hidden_states * self.gain.value * self.factors[0]

    scale = translator.model.decoder.norm = Scale().eval()
    scores = get_scores(translator)
    scale.gain.value = 0.5
    assert_edit_is_used(translator, scores)
    scale.factors[0] = 2.0
    assert get_scores(translator) == scores


def test_an_edit_of_an_ensemble_member_is_used(model_directory):
    ensemble = Translator.load([model_directory] * 2, "cpu")
    scores_before = get_scores(ensemble, mode="exact")
    TRACEABLE_EDITS["data"](ensemble.generator.models[1])
    assert_edit_is_used(ensemble, scores_before)


def test_a_replaced_model_translates_and_aligns(translator):
    scores_before = get_scores(translator, mode="exact", alignments=True)
    model = copy.deepcopy(translator.model)
    get_layer(model).attention.window.half_width = 1
    translator.model = model
    assert_edit_is_used(translator, scores_before)
    weights = translator.translate(LINES, alignments=True)[1].segments[0].alignment.attention["cross.0"]
    assert np.count_nonzero(weights, axis=-1).max() <= 3


def test_eager_mode_never_lowers_the_model(translator, monkeypatch):
    expected = get_scores(translator, mode="exact")
    translator.generator.selector.backends.clear()
    monkeypatch.setattr("nmt.backends.selection.CpuBackend", None)
    assert get_scores(translator, mode="eager") == pytest.approx(expected, abs=2e-5)
    config = translator.resolve_decoding_config(mode="eager")
    assert translator.generator.generate_hypotheses(translator.tokenizer.encode(LINES[:1]), config, terms=[["cat"]])[0]
    with pytest.raises(UserError, match="eager cannot be combined"):
        translator.translate(LINES, mode="eager+int8")


def test_weights_are_read_only_after_the_model_was_accessed_and_lowered_only_once(translator, monkeypatch):
    tensors, compute_checksum = [], snapshot._compute_checksum
    monkeypatch.setattr(
        snapshot, "_compute_checksum", lambda tensor: tensors.append(tensor) or compute_checksum(tensor)
    )
    translator.translate(LINES, alignments=True)
    translator.score(LINES, LINES)
    backends = dict(translator.generator.selector.backends)
    assert not tensors
    parameter_count = len(list(translator.model.parameters()))
    translator.translate(LINES)
    assert len(tensors) == 2 * parameter_count and translator.generator.selector.backends == backends
