"""Models, backends and a forced-decoding reference for the backend tests."""

import numpy as np
import torch

from nmt.backends import CpuBackend, DecodingBatch, DecodingOptions, TokenMasks
from nmt.config import parse_config
from nmt.models import ModelConfig, Seq2Seq
from nmt.search import SearchConfig
from tests.model_factories import (
    MODEL_VARIANTS,
    SPECIAL_IDS,
    VOCAB_SIZE,
    build_tiny_model_settings,
    generate_sentences,
    pack_batch,
)

SOURCES = generate_sentences(2, 19, 1, 5)
SETTINGS = {"beam": 3, "n_best": 2, "max_length_ratio": 0.3, "max_length_margin": 4}
LOWERABLE_PRESETS = (
    "transformer",
    "transformer-base",
    "transformer t5",
    "transformer nllb",
    "transformer bart",
    "bahdanau",
    "luong-global",
    "luong-local-m",
    "luong-local-p",
    "rnn",
)


def build_lowerable_model(name, special_ids=SPECIAL_IDS):
    """Return the variant `name` in fp32, with a head dimension that the kernels support.

    Biases and gains are randomized, because their initial values of 0 and 1 would hide errors.
    """
    torch.manual_seed(0)
    preset, overrides = MODEL_VARIANTS[name]
    dim = {"transformer-base": 256, "transformer": 128}.get(preset, 64)
    config = parse_config(ModelConfig, build_tiny_model_settings(preset, overrides, dim))
    model = Seq2Seq(config, VOCAB_SIZE, special_ids).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter) * (parameter.dim() == 1)
    return model


def build_token_masks(model):
    """Return masks that suppress the PAD, UNK and BOS ids of `model`, and in which every token is visible."""
    special_ids = model.special_ids
    return TokenMasks(sorted({*special_ids} - {special_ids.eos}), np.ones(len(model.output_bias), bool))


def run_search(model, sources, backend_options=None, **settings):
    """Return the hypotheses of a `CpuBackend` with `backend_options`, for the `SearchConfig` of `settings`."""
    config = SearchConfig(**settings)
    backend = CpuBackend([model], build_token_masks(model), config.coverage_penalty > 0, **backend_options or {})
    return backend.generate(DecodingBatch(sources), DecodingOptions(config))


def compute_log_prob_errors(model, results, sources=SOURCES, target_prefix=()):
    """Return the absolute difference between each `log_prob` in `results` and that of a forced pass of `model`."""
    pairs = [(source, hypothesis) for source, n_best in zip(sources, results, strict=True) for hypothesis in n_best]
    source = pack_batch([source for source, _ in pairs], special_ids=model.special_ids)
    target = pack_batch([[*target_prefix, *hypothesis.ids] for _, hypothesis in pairs], special_ids=model.special_ids)
    forced_log_probs = model.compute_loss(source, target).log_probs.split(target.layout.sequence_lengths.tolist())
    return [
        abs(hypothesis.log_prob - log_probs[len(target_prefix) :].sum().item())
        for (_, hypothesis), log_probs in zip(pairs, forced_log_probs, strict=True)
    ]
