"""A check that a plugin computes the same logits in training (teacher forcing) and in search (incremental decoding)."""

import logging
import random
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nmt.attention import SCORES, WINDOWS, AttentionConfig, AttentionOutputs, Score
from nmt.config import Config, Registry
from nmt.config.registry import is_built_in
from nmt.errors import UserError
from nmt.inputs import EncoderInput
from nmt.models.base import DECODERS, CrossAttentionCache, DecoderState, TokenBatch
from nmt.models.seq2seq import ModelConfig, Seq2Seq
from nmt.ops import select_batch_rows
from nmt.tokenization import SpecialIds

logger = logging.getLogger(__name__)

VOCAB_SIZE = 64
SPECIAL_IDS = SpecialIds(pad=0, unk=1, bos=2, eos=3)
SOURCE_LENGTHS = 12, 3, 7
TARGET_LENGTH = 12
MAX_DIFFERENCE = 1e-4  # float32 rounding alone gives about 1e-6
MIN_SCORE_DEVIATION = 0.02  # limits how much `_ScoreAmplifier` amplifies rounding errors
LIBRARY_PREFIXES = "nmt.", "torch.", "contextlib"
CONTRACT_HINT = (
    "A window's `weigh` receives all queries in one call in training, and one query per call, with `history`, in "
    "search. Both must give the same weights: see the docstring of `Window.weigh`."
)


def check_incremental_decoding(config: ModelConfig) -> None:
    """Raise a `UserError` that names the decoder's plugins if teacher-forced and incremental logits differ.

    Only decoder plugins are checked: the encoder runs once in both cases, so it cannot cause a difference.
    """
    plugins = " or ".join(_describe_plugins(config.decoder))
    if not plugins:
        return
    try:
        difference = measure_logit_difference(config, seed=0)
        if difference is not None and difference > MAX_DIFFERENCE:
            # Rounding can flip a discrete choice, such as an argmax, but not in two independent models.
            difference = measure_logit_difference(config, seed=1)
    except DecoderError as error:
        raise UserError(f"The plugin {plugins} fails in {error}. {CONTRACT_HINT}") from None
    if difference is None:
        logger.warning(f"Teacher-forced and incremental logits could not be compared for the plugin {plugins}.")
    elif difference > MAX_DIFFERENCE:
        raise UserError(
            f"With the plugin {plugins}, teacher-forced and incremental logits differ by {difference:.2g}, so the "
            f"model would not decode as it was trained. {CONTRACT_HINT}"
        )


class DecoderError(Exception):
    """The decoder raised an exception. The message has the phase, the exception and its location."""


def measure_logit_difference(config: ModelConfig, seed: int) -> float | None:
    """Return the largest absolute difference between teacher-forced and incremental logits of a random model.

    Returns None if there is no reference: the encoder rejects synthetic sources, or the teacher-forced logits are
    random or not finite.
    """
    with _fork_random_state(seed), torch.no_grad():
        model = Seq2Seq(config, VOCAB_SIZE, SPECIAL_IDS).eval()
        _randomize_zero_parameters(model)
        for score in (module for module in model.decoder.modules() if isinstance(module, Score)):
            score.register_forward_hook(_ScoreAmplifier())
        sources = [_create_source(length) for length in SOURCE_LENGTHS]
        # Two hypotheses per source, as in beam search.
        source = TokenBatch.pack([sentence for sentence in sources for _ in range(2)], SPECIAL_IDS, model.device)
        target = TokenBatch.pack(
            [_draw_token_ids(TARGET_LENGTH) for _ in range(source.layout.batch_size)], SPECIAL_IDS, model.device
        )
        try:
            model.encoder.read(source, lambda ids: model.embeddings[0][ids], AttentionOutputs())
        except Exception:  # an encoder plugin may need a custom input type
            return None
        with _report_errors("teacher forcing"):
            expected, repeated = (target.layout.pad_rows(model.compute_logits(model(source, target))) for _ in range(2))
        if not (expected - repeated).abs().max() <= MAX_DIFFERENCE:
            return None
        with _report_errors("incremental decoding"):
            cache, state = model.encode_and_init_state(TokenBatch.pack(sources, SPECIAL_IDS, model.device))
            actual = _decode_incrementally(model, cache, state, target.layout.pad_rows(target.shift_right()))
        return float((actual - expected).abs().nan_to_num(torch.inf, torch.inf).max())


def _decode_incrementally(model: Seq2Seq, cache: CrossAttentionCache, state: DecoderState, token_ids: Tensor) -> Tensor:
    """Return (hypotheses, steps, vocabulary) logits. A source's two hypotheses swap rows after each step."""
    rows = torch.arange(len(token_ids))
    order, state, logits = rows, select_batch_rows(state, rows // 2), []
    for column in token_ids.T:
        hidden_states, state, _ = model.decode_step(column[order], cache, state)
        logits.append(model.compute_logits(hidden_states)[order])
        order, state = order ^ 1, select_batch_rows(state, rows ^ 1)
    return torch.stack(logits, dim=1)


def _randomize_zero_parameters(model: Seq2Seq) -> None:
    """A gate or coverage weight that is initialized to zero would disable the code that is being checked."""
    for module in model.decoder.modules():
        for parameter in () if is_built_in(type(module)) else module.parameters():
            if parameter.is_floating_point() and not parameter.any():
                parameter.uniform_(0.1, 0.5)


class _ScoreAmplifier:
    """A forward hook that scales small scores to about unit deviation, by a constant that its first call chooses.

    An untrained recurrent model attends almost uniformly, and a uniform coverage does not change a softmax.
    """

    deviation: float | None = None

    def __call__(self, module: Score, arguments: Any, scores: Tensor) -> Tensor:
        if self.deviation is None:
            self.deviation = float(scores.std(dim=-1, correction=0).mean().clamp(MIN_SCORE_DEVIATION, 1))
        return scores / self.deviation


def _draw_token_ids(token_count: int) -> list[int]:
    return random.sample(range(max(SPECIAL_IDS) + 1, VOCAB_SIZE), token_count)


def _create_source(length: int) -> EncoderInput:
    """Return a source with every field that a built-in encoder reads. Without an array, an image is blank."""
    groups = [index // 2 for index in range(length)]
    words = [f"word{group}" for group in range(groups[-1] + 1)]
    return EncoderInput(_draw_token_ids(length), context=[_draw_token_ids(4)], groups=groups, words=words)


@contextmanager
def _fork_random_state(seed: int) -> Iterator[None]:
    """Seed the global CPU generators of torch, numpy and Python, and restore their states on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)  # torch.manual_seed would also seed CUDA
            np.random.seed(seed)
            random.seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def _report_errors(phase: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = [*traceback.walk_tb(error.__traceback__)]
        plugin_frames = [entry for entry in frames if not entry[0].f_globals["__name__"].startswith(LIBRARY_PREFIXES)]
        frame, line_number = (plugin_frames or frames)[-1]
        location = f"{frame.f_code.co_filename}, line {line_number}"
        raise DecoderError(f"{phase}, with {type(error).__name__}: {error!s:.200} ({location})") from error


def _describe_plugins(decoder: Any) -> Iterator[str]:
    for key, registry, name in [("model.decoder", DECODERS, decoder.type), *_find_components("model.decoder", decoder)]:
        if not is_built_in(component := registry[name]):
            yield f"'{name}' ({key}, defined in {registry.get_plugin_path(name) or component.__module__})"


def _find_components(key: str, config: Config) -> Iterator[tuple[str, Registry[Any], str]]:
    """Yield the key, registry and name of each score and window under `config`."""
    if isinstance(config, AttentionConfig):
        yield f"{key}.score", SCORES, config.score.type
        yield f"{key}.window", WINDOWS, config.window.type
    for name, value in config:
        if isinstance(value, Config):
            yield from _find_components(f"{key}.{name}", value)
