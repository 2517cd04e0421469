"""Checks whether a model is a standard Transformer, the only type that other toolkits run, and adapts its weights."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from nmt.data.example_encoding import get_language_prefixes
from nmt.errors import UserError
from nmt.models import ModelConfig
from nmt.pretrained.languages import get_target_prefix_ids
from nmt.storage.model_directory import SavedModel
from nmt.tokenization import Tokenizer
from nmt.translation.languages import requires_languages

SUPPORTED_SCORES = ("scaled-dot", "dot")


class LinearWeights(NamedTuple):
    weight: Tensor
    bias: Tensor | None


def raise_if_unsupported(heading: str, reasons: Iterable[str], hint: str = "") -> None:
    """Raise `UserError` with `heading`, one line for each of `reasons`, and `hint`, unless `reasons` is empty."""
    if reasons := list(reasons):
        raise UserError("\n  ".join([heading, *reasons]) + (f"\n{hint}" if hint else ""))


def get_transformer_configs(config: ModelConfig) -> dict[str, Any]:
    """Return the configs of the Transformer stacks in `config`, keyed by "encoder" and "decoder"."""
    stacks = {"encoder": config.encoder, "decoder": config.decoder}
    return {side: stack for side, stack in stacks.items() if stack.type == "transformer"}


def find_unsupported_settings(config: ModelConfig) -> Iterator[str]:
    """Yield an error message for each setting in `config` that a standard Transformer does not support."""
    stacks = get_transformer_configs(config)
    for side in ("encoder", "decoder"):
        if side not in stacks:
            yield f"model.{side}.type is {getattr(config, side).type}, and must be transformer."
    if len(stacks) < 2:
        return
    if config.pooling:
        yield "model.pooling is set, and must be null: the decoder must attend directly to the source tokens."
    self_attention, cross_attention = stacks["decoder"].self_attention, stacks["decoder"].attention
    if self_attention.heads != cross_attention.heads:
        yield (
            f"model.decoder.attention.heads is {cross_attention.heads}, and must equal "
            f"model.decoder.self_attention.heads, {self_attention.heads}."
        )
    elif (
        len({attention.head_dim or config.dim // attention.heads for attention in (self_attention, cross_attention)})
        > 1
    ):
        yield (
            f"model.decoder.attention.head_dim is {cross_attention.head_dim}, and must equal "
            f"model.decoder.self_attention.head_dim, {self_attention.head_dim}."
        )
    for key, attention in {
        "model.encoder.self_attention": stacks["encoder"].self_attention,
        "model.decoder.self_attention": self_attention,
        "model.decoder.attention": cross_attention,
    }.items():
        if attention.score.type not in SUPPORTED_SCORES:
            yield f"{key}.score is {attention.score.type}, and must be {' or '.join(SUPPORTED_SCORES)}."
        if attention.window.type != "global":
            yield f"{key}.window is {attention.window.type}, and must be global."
        if attention.hops > 1:
            yield f"{key}.hops is {attention.hops}, and must be 1."
        if attention.hop_update != "add":
            yield f"{key}.hop_update is {attention.hop_update}, and must be add."


def get_default_prefixes(saved: SavedModel) -> tuple[list[int], list[int]]:
    """Return the source and the target prefix that nmt uses by default. Both are empty if it requires languages."""
    tokenizer, language_pair = saved.tokenizer, saved.metadata.language_pair
    if tokenizer.language_tags:
        return tokenizer.encode([""])[0], []
    if requires_languages(tokenizer, language_pair):
        return [], []
    source_prefix, target_prefix = get_language_prefixes(tokenizer, *language_pair)
    return list(source_prefix or ()), list(target_prefix or ())


def get_exported_suppressed_ids(tokenizer: Tokenizer) -> list[int]:
    """Return the ids that an exported model must not generate. Other toolkits cannot force a suppressed prefix."""
    return sorted(set(tokenizer.suppressed_ids) - get_target_prefix_ids(tokenizer))


def get_attention_projections(attention: Any, is_score_scaled: bool = True) -> dict[str, LinearWeights]:
    """Return the query, key, value and output weights of `attention`, as ungrouped dot-product attention.

    `is_score_scaled` is whether the other toolkit divides the scores by the square root of the head dimension.
    """
    head_dim, group_size = attention.head_dim, attention.heads // attention.kv_heads

    def apply_score_scale(rows: Tensor) -> Tensor:
        return rows * (attention.score.scale * (head_dim**0.5 if is_score_scaled else 1))

    def repeat_kv_heads(rows: Tensor) -> Tensor:
        if group_size == 1:
            return rows.detach()
        return rows.unflatten(0, (-1, head_dim)).repeat_interleave(group_size, dim=0).flatten(0, 1)

    projections = {}
    for name, transform in {
        "query": apply_score_scale,
        "key": repeat_kv_heads,
        "value": repeat_kv_heads,
        "output": Tensor.detach,
    }.items():
        linear = getattr(attention, name)
        projections[name] = LinearWeights(
            transform(linear.weight), None if linear.bias is None else transform(linear.bias)
        )
    return projections
