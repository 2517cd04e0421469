"""Export to transformers' format, without importing transformers.

A model with a pretrained tokenizer returns to its own family. Any other model is exported as a Marian model.
"""

import json
from collections.abc import Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nmt.attention import Attention
from nmt.interop import compatibility
from nmt.io.hub import CONFIG_FILE
from nmt.models import ModelConfig, Seq2Seq
from nmt.pretrained.checkpoint import SAFETENSORS_FILE
from nmt.pretrained.families import FAMILIES, Family
from nmt.pretrained.families.base import ATTENTION_KEYS
from nmt.pretrained.families.marian import MarianFamily
from nmt.pretrained.families.marian_vocabulary import VOCABULARY_FILE
from nmt.pretrained.languages import read_language_prefixes
from nmt.pretrained.repository import GENERATION_CONFIG_FILE, TOKENIZER_CONFIG_FILE
from nmt.storage.model_directory import SavedModel
from nmt.storage.tensor_file import write_safetensors
from nmt.tokenization import SPACE_MARKER, PretrainedTokenizer, Tokenizer
from nmt.tokenization.language_prefixes import ANY_LANGUAGE


def export_model(saved: SavedModel, output_directory: Path) -> None:
    """Write `saved` to `output_directory` in transformers' format. Raise `UserError` if the model is unsupported."""
    model, tokenizer, metadata, _ = saved
    family_class: type[Family] = MarianFamily
    max_positions = metadata.max_length + 1
    if isinstance(tokenizer, PretrainedTokenizer):
        files, hint = tokenizer.read_original_files(), ""
        # The families differ in their fixed settings, which fine-tuning does not change.
        family_class = min(
            (candidate for candidate in FAMILIES.values() if candidate is not MarianFamily),
            key=lambda candidate: len(list(find_unsupported_family_settings(model.config, candidate))),
        )
    else:
        files = {f"{side}.spm": contents for side, contents in tokenizer.side_models.items()}
        hint = "Train with the `marian` preset, or change these settings and train again."
    compatibility.raise_if_unsupported(
        f"{family_class.architecture} does not support this model:",
        find_unsupported_family_settings(model.config, family_class),
        hint,
    )
    family = _build_family(model.config, family_class, max_positions)
    for name, contents in _build_json_files(saved, family, files).items():
        files[name] = (json.dumps(contents, indent=2) + "\n").encode()
    for name, data in files.items():
        (output_directory / name).write_bytes(data)
    write_safetensors(output_directory / SAFETENSORS_FILE, _convert_weights(model, family), {"format": "pt"})


def find_unsupported_family_settings(config: ModelConfig, family_class: type[Family]) -> Iterator[str]:
    """Yield an error message for each setting in `config` that the architecture of `family_class` does not support."""
    if reasons := list(compatibility.find_unsupported_settings(config)):
        yield from reasons
        return
    for key, required_value in family_class.get_fixed_settings().items():
        # `_convert_weights` folds the score's scale into the weights, and writes zeros for absent attention biases.
        is_converted = key.endswith(".score") or (key.endswith("attention.bias") and required_value)
        if not is_converted and _get_setting(config, key) != required_value:
            yield f"model.{key} is {_get_setting(config, key)}, and must be {required_value}."
    mappings = [mapping for mapping in family_class.get_setting_mappings().values() if not mapping.training_only]
    for first_key, *other_keys in (mapping.keys for mapping in mappings):
        for key in other_keys:
            if (value := _get_setting(config, key)) != (first_value := _get_setting(config, first_key)):
                yield f"model.{key} is {value}, and must equal model.{first_key}, {first_value}."
    for key in ATTENTION_KEYS:
        attention, head_dim_key = _get_setting(config, key), f"{key}.head_dim"
        is_mapped = any(head_dim_key in mapping.keys for mapping in mappings)
        if not is_mapped and attention.head_dim and attention.head_dim * attention.heads != config.dim:
            yield f"model.{head_dim_key} is {attention.head_dim}, and must be null."


def _get_setting(config: ModelConfig, key: str) -> Any:
    return attrgetter(key)(config)


def _build_family(config: ModelConfig, family_class: type[Family], max_positions: int) -> Family:
    """Return the `family_class` that describes `config`. `max_positions` applies unless its positions are learned."""
    fields: dict[str, Any] = {
        name: max(field.default, max_positions)
        for name, field in family_class.model_fields.items()
        if name in ("max_position_embeddings", "n_positions")
    }
    fields["tie_word_embeddings"] = config.tie_embeddings is True
    if family_class is MarianFamily:
        fields["share_encoder_decoder_embeddings"] = config.tie_embeddings is True
    for name, mapping in family_class.get_setting_mappings().items():
        if (value := _get_setting(config, mapping.keys[0])) != "auto":  # a scheduled dropout rate has no equivalent
            fields[name] = next((key for key, nmt_value in mapping.values.items() if nmt_value == value), value)
    return family_class(**fields)


def _build_json_files(saved: SavedModel, family: Family, files: Mapping[str, bytes]) -> dict[str, dict[str, Any]]:
    """Return the contents of the config files and of Marian's vocabulary. `files` has the original tokenizer files."""
    _, tokenizer, metadata, _ = saved
    (pad_id, _, bos_id, eos_id), pieces = tokenizer.special_ids, tokenizer.pieces
    special_ids = {"pad_token_id": pad_id, "eos_token_id": eos_id, "decoder_start_token_id": bos_id}
    config = family.dump_config() | special_ids | {"vocab_size": len(tokenizer)} | _build_task_config(tokenizer)
    generation_config = special_ids | {
        "forced_eos_token_id": eos_id,
        "suppress_tokens": compatibility.get_exported_suppressed_ids(tokenizer),
        "max_length": family.get_max_positions(),
        "num_beams": metadata.search.beam,
        **({"length_penalty": metadata.search.length_penalty} if metadata.search.beam > 1 else {}),
    }
    source_prefix, target_prefix = compatibility.get_default_prefixes(saved)
    if target_prefix:
        generation_config["forced_bos_token_id"] = target_prefix[0]
    if isinstance(family, MarianFamily):
        config |= {"decoder_vocab_size": len(tokenizer), "bos_token_id": bos_id}
        tokenizer_config = {
            "tokenizer_class": "MarianTokenizer",
            "source_lang": metadata.source_lang,
            "target_lang": metadata.target_lang,
            **{f"{name}_token": pieces[token_id] for name, token_id in tokenizer.special_ids._asdict().items()},
            "model_max_length": family.get_max_positions(),
            "clean_up_tokenization_spaces": False,
        }
        json_files = {VOCABULARY_FILE: {piece: token_id for token_id, piece in enumerate(pieces)}}
    else:
        tokenizer_config, json_files = json.loads(files.get(TOKENIZER_CONFIG_FILE, "{}")), {}
    if source_prefix and family.model_type in ("marian", "t5"):  # the caller prepends this text to each source
        config["prefix"] = _format_prefix(tokenizer, source_prefix)
    elif source_prefix and family.model_type != "bart":  # the tokenizer adds these tags
        tags = {"src_lang": source_prefix[0], "tgt_lang": target_prefix[0]}
        tokenizer_config |= {key: pieces[token_id].strip("_") for key, token_id in tags.items()}
    return json_files | {
        CONFIG_FILE: config,
        GENERATION_CONFIG_FILE: generation_config,
        TOKENIZER_CONFIG_FILE: tokenizer_config,
    }


def _build_task_config(tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the entry of config.json that lists T5's task prefixes, or no entry if `tokenizer` has none."""
    tasks = {
        f"translation_{source_lang}_to_{target_lang}": {"prefix": _format_prefix(tokenizer, prefix)}
        for source_lang, prefixes in read_language_prefixes(tokenizer).task_prefixes.items()
        for target_lang, prefix in prefixes.items()
        if source_lang != ANY_LANGUAGE
    }
    return {"task_specific_params": tasks} if tasks else {}


def _format_prefix(tokenizer: Tokenizer, prefix: list[int]) -> str:
    return "".join(tokenizer.pieces[token_id] for token_id in prefix).replace(SPACE_MARKER, " ").strip() + " "


@torch.no_grad()
def _convert_weights(model: Seq2Seq, family: Family) -> dict[str, Tensor]:
    weights = model.state_dict()
    is_score_scaled = family.fixed_settings["attention.score"] == "scaled-dot"
    for path, module in model.named_modules():
        if isinstance(module, Attention):
            for name, (weight, bias) in compatibility.get_attention_projections(module, is_score_scaled).items():
                weights[f"{path}.{name}.weight"] = weight
                weights[f"{path}.{name}.bias"] = torch.zeros(len(weight)) if bias is None else bias
    shared, source, target, output = family.embedding_names
    table_indices = {shared: 0} if len(model.embeddings) == 1 else {shared: 0, output: len(model.embeddings) - 1}
    if len(model.embeddings) > (2 if family.model_type == "t5" else 1):
        # Unless the output layer is tied, transformers ties the input tables only in T5.
        table_indices |= {source: 0, target: len(model.embeddings) - 2}
        if isinstance(family, MarianFamily):
            del table_indices[shared]
    mappings = [family.get_embedding_mapping(index, name) for name, index in table_indices.items()]
    tensors = {
        mapping.huggingface_name: mapping.export_tensor(weights[mapping.nmt_name].float())
        for mapping in (*mappings, *family.iterate_weight_mappings())
    }
    return tensors | ({family.output_bias_name: model.output_bias[None].float()} if family.output_bias_name else {})
