"""Export of a Transformer to CTranslate2's format. The weights are stored in fp32; CTranslate2 quantizes on load."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ctranslate2 import specs
from torch import Tensor

from nmt.config.generated import TOKENIZER_FILE
from nmt.interop import compatibility
from nmt.models import ModelConfig, Seq2Seq
from nmt.pretrained.weights import SUPPRESSED_TOKEN_BIAS
from nmt.storage.model_directory import SavedModel
from nmt.tokenization import TOKENIZER_FILES, PretrainedTokenizer

MAX_POSITIONS = 2048  # Length of the position encoding table. CTranslate2 raises an error on a longer sequence.
_ACTIVATIONS = {
    "relu": specs.Activation.RELU,
    "swish": specs.Activation.SWISH,
    "gelu": specs.Activation.GELU,
    "gelu-tanh": specs.Activation.GELUTanh,
}


def export_model(saved: SavedModel, output_directory: Path) -> None:
    """Write the model and the tokenizer files of `saved` to `output_directory`."""
    tokenizer = saved.tokenizer
    if isinstance(tokenizer, PretrainedTokenizer):
        files = {name: data for name, data in tokenizer.read_original_files().items() if name in TOKENIZER_FILES}
    elif tokenizer.side_models["source"] == tokenizer.model:  # One SentencePiece model is the complete tokenizer.
        files = {TOKENIZER_FILE: tokenizer.model}
    else:
        files = {f"{side}.spm": contents for side, contents in tokenizer.side_models.items()}
    write_model(
        saved.model,
        tokenizer.pieces,
        output_directory,
        compatibility.get_exported_suppressed_ids(tokenizer),
        tokenizer.default_language_tag,
        add_source_eos=not isinstance(tokenizer, PretrainedTokenizer),  # transformers' tokenizers append it
    )
    for name, contents in files.items():
        (output_directory / name).write_bytes(contents)


def write_model(
    model: Seq2Seq,
    pieces: list[str],
    output_directory: Path,
    suppressed_ids: Sequence[int] = (),
    source_tag: str = "",
    add_source_eos: bool = True,
) -> None:
    """Write `model` with the vocabulary `pieces` to `output_directory`. Raise `UserError` if it is unsupported.

    suppressed_ids: excluded from the softmax, so that they are never generated
    source_tag:     if not empty, the piece that CTranslate2 prepends to each source
    add_source_eos: whether CTranslate2 appends EOS to each source
    """
    compatibility.raise_if_unsupported("CTranslate2 cannot run this model:", _find_unsupported_settings(model.config))
    spec = specs.TransformerSpec(_build_encoder_spec(model), _build_decoder_spec(model, suppressed_ids))
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    config, special_ids = spec.config, model.special_ids
    config.unk_token, config.eos_token = pieces[special_ids.unk], pieces[special_ids.eos]
    config.decoder_start_token = pieces[special_ids.bos]
    config.bos_token, config.add_source_bos = source_tag or config.decoder_start_token, bool(source_tag)
    config.add_source_eos = add_source_eos
    stack_config = compatibility.get_transformer_configs(model.config)["encoder"]
    config.layer_norm_epsilon = stack_config.norm_epsilon
    if stack_config.positions == "relative":  # T5's activations exceed the range of fp16.
        config.add_attribute("requires_float32_activations", True)
    spec.validate()
    spec.optimize()  # stores tied embeddings once
    spec.save(str(output_directory))


def _find_unsupported_settings(config: ModelConfig) -> Iterator[str]:
    yield from compatibility.find_unsupported_settings(config)
    if len(stacks := compatibility.get_transformer_configs(config)) == 2:
        encoder_epsilon, decoder_epsilon = (stack.norm_epsilon for stack in stacks.values())
        if encoder_epsilon != decoder_epsilon:
            yield (
                f"model.decoder.norm_epsilon is {decoder_epsilon}, and must equal model.encoder.norm_epsilon, "
                f"{encoder_epsilon}."
            )


def _build_encoder_spec(model: Any) -> Any:
    spec = _build_stack_spec(specs.TransformerEncoderSpec, model.config.encoder, model.encoder, model.config)
    spec.embeddings[0].weight = _convert_to_array(model.embeddings[0])
    return spec


def _build_decoder_spec(model: Any, suppressed_ids: Sequence[int]) -> Any:
    spec = _build_stack_spec(specs.TransformerDecoderSpec, model.config.decoder, model.decoder, model.config)
    spec.embeddings.weight = _convert_to_array(model.embeddings[0 if model.config.tie_embeddings else 1])
    spec.projection.weight = _convert_to_array(model.embeddings[-1])
    spec.projection.bias = _convert_to_array(model.output_bias).copy()
    spec.projection.bias[list(suppressed_ids)] = SUPPRESSED_TOKEN_BIAS
    for layer_spec, layer in zip(spec.layer, model.decoder.layers, strict=True):
        _set_attention(
            layer_spec.attention, layer.residual.norm, layer.attention, ["query"], ["key", "value"], ["output"]
        )
    return spec


def _build_stack_spec(spec_class: type, config: Any, stack: Any, model_config: ModelConfig) -> Any:
    """Return a `spec_class` with the weights that encoders and decoders have in common."""
    head_dim = stack.layers[0].self_attention.attention.head_dim
    rotary_dim = head_dim // 2 * 2  # With an odd head dim, the last feature is not rotated.
    spec = spec_class(
        config.layers,
        config.self_attention.heads,
        head_dim=head_dim,
        pre_norm=config.norm == "pre",
        activation=_ACTIVATIONS[config.activation],
        layernorm_embedding=config.embedding_norm,
        relative_attention_bias=config.positions == "relative",
        ffn_glu=config.gated_feed_forward,
        rms_norm=config.norm_type == "rms",
        **({"rotary_dim": rotary_dim, "rotary_interleave": False} if config.positions == "rotary" else {}),
    )
    spec.scale_embeddings = model_config.scale_embeddings
    if stack.positions:  # CTranslate2's built-in sinusoids have a different feature order.
        positions = torch.arange(max(MAX_POSITIONS, config.max_positions))
        spec.position_encodings.encodings = _convert_to_array(stack.positions.compute_encodings(positions))
    if config.embedding_norm:
        _set_norm(spec.layernorm_embedding, stack.embedding_norm)
    if config.norm == "pre":
        _set_norm(spec.layer_norm, stack.norm)
    for layer_spec, layer in zip(spec.layer, stack.layers, strict=True):
        norm, attention = layer.self_attention.residual.norm, layer.self_attention.attention
        _set_attention(layer_spec.self_attention, norm, attention, ["query", "key", "value"], ["output"])
        if stack.position_bias:
            layer_spec.self_attention.relative_attention_bias = _convert_to_array(stack.position_bias.table)
            layer_spec.self_attention.relative_attention_max_distance = np.int32(config.relative_max_distance)
        _set_feed_forward(layer_spec.ffn, layer.feed_forward)
    return spec


def _set_attention(spec: Any, norm: Any, attention: Any, *projection_groups: list[str]) -> None:
    """Copy `norm` and `attention` into `spec`, fusing each of `projection_groups` into one linear layer."""
    _set_norm(spec.layer_norm, norm)
    projections = compatibility.get_attention_projections(attention)
    for linear, names in zip(spec.linear, projection_groups, strict=True):
        weights, biases = zip(*(projections[name] for name in names), strict=True)
        _set_linear(linear, torch.cat(weights), None if biases[0] is None else torch.cat(biases))


def _set_feed_forward(spec: Any, block: Any) -> None:
    _set_norm(spec.layer_norm, block.residual.norm)
    linears = {"linear_0": block.expand, "linear_0_noact": block.expand_linear, "linear_1": block.contract}
    for name, linear in linears.items():
        if linear:
            _set_linear(getattr(spec, name), linear.weight, linear.bias)


def _set_linear(spec: Any, weight: Tensor, bias: Tensor | None) -> None:
    spec.weight = _convert_to_array(weight)
    if bias is not None:
        spec.bias = _convert_to_array(bias)


def _set_norm(spec: Any, norm: Any) -> None:
    spec.gamma = _convert_to_array(norm.weight)
    if isinstance(norm, torch.nn.LayerNorm):
        spec.beta = _convert_to_array(norm.bias)


def _convert_to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().numpy()
