"""Import of a Hugging Face model of any supported family, without importing transformers."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from nmt.config import Config, parse_config
from nmt.config.generated import TOKENIZER_FILE
from nmt.errors import UserError
from nmt.io.hub import CONFIG_FILE
from nmt.models import Seq2Seq
from nmt.pretrained import languages, weights
from nmt.pretrained.checkpoint import Checkpoint
from nmt.pretrained.families import FAMILIES, Family
from nmt.pretrained.families.base import STACKS
from nmt.pretrained.families.marian import MarianFamily
from nmt.pretrained.families.marian_vocabulary import TARGET_VOCABULARY_FILE, VOCABULARY_FILE, read_vocabulary_mapping
from nmt.pretrained.generation import GenerationConfig
from nmt.pretrained.repository import (
    ADDED_TOKENS_FILE,
    GENERATION_CONFIG_FILE,
    MODEL_CARD_FILE,
    TOKENIZER_CONFIG_FILE,
    HuggingFaceRepository,
)
from nmt.storage.metadata import ModelMetadata
from nmt.storage.model_card import (
    EvaluationRow,
    describe_license,
    format_attribution,
    render_model_card,
    write_model_card,
)
from nmt.storage.model_directory import SavedModel, save_weights
from nmt.tokenization import TOKENIZER_FILES, Side, Tokenizer, convert_tokenizer

logger = logging.getLogger(__name__)

# Everything that any family needs besides config.json and the weights. They are fetched in one request.
_AUXILIARY_FILES = (
    *(GENERATION_CONFIG_FILE, MODEL_CARD_FILE, TOKENIZER_CONFIG_FILE, ADDED_TOKENS_FILE, *TOKENIZER_FILES),
    *(VOCABULARY_FILE, TARGET_VOCABULARY_FILE, "source.spm", "target.spm"),
)


def import_model(
    repository: HuggingFaceRepository,
    model_directory: Path,
    source_lang: str | None = None,
    target_lang: str | None = None,
    evaluate_model: Callable[[Path, ModelMetadata], Sequence[EvaluationRow]] | None = None,
) -> None:
    """Write the model in `repository` and its card to `model_directory`, and log its license.

    `source_lang` and `target_lang` are as in `load_pretrained_model`. `evaluate_model` receives the written directory,
    and returns the scores for the card.
    """
    saved = load_pretrained_model(repository, source_lang, target_lang)
    (model_directory / TOKENIZER_FILE).write_bytes(saved.tokenizer.model)
    save_weights(model_directory, *saved)
    scores = evaluate_model(model_directory, saved.metadata) if evaluate_model else []
    license_name = repository.read_license()
    history = [format_attribution(repository.name, license_name)]
    write_model_card(model_directory, render_model_card(saved.metadata, saved.model, saved.tokenizer, history, scores))
    logger.warning(f"Converted {repository}. {describe_license(license_name)}")


def load_pretrained_model(
    repository: HuggingFaceRepository, source_lang: str | None = None, target_lang: str | None = None
) -> SavedModel:
    """Load the model in `repository`. `source_lang` and `target_lang` override its languages, or set its default."""
    family, generation = _read_configs(repository)
    model_settings = family.build_model_settings()
    checkpoint = Checkpoint(repository)
    tables = weights.read_embedding_tables(checkpoint, family)
    row_count, suppressed_rows = len(tables[-1]), generation.get_suppressed_ids()
    excluded_rows = set(suppressed_rows if generation.renormalize_logits else ())
    vocabulary = None
    tokenizer: Tokenizer
    if isinstance(family, MarianFamily):
        row_counts: dict[Side, int] = {"source": len(tables[0]), "target": row_count}
        vocabulary = read_vocabulary_mapping(repository, row_counts, generation.decoder_start_token_id, suppressed_rows)
        excluded_rows |= vocabulary.get_appended_padding_rows()
        default_lang = target_lang or languages.read_prefix_language(repository)
        tokenizer = vocabulary.tokenizer.with_target_language(default_lang) if default_lang else vocabulary.tokenizer
        declared_pair = languages.read_marian_pair(repository)
    else:
        tokenizer = convert_tokenizer(repository.directory, family.model_type, row_count)
        declared_pair = languages.read_default_pair(repository, tokenizer, generation)
        if source_lang and target_lang:
            tokenizer.get_source_prefix(source_lang, target_lang)  # raises `UserError` for an unsupported pair

    state_dict = weights.convert_embeddings(tables, family, vocabulary)
    model_settings["tie_embeddings"] = {1: True, 2: "input", 3: False}[len(state_dict)]
    output_bias = weights.convert_output_bias(checkpoint, family, row_count, excluded_rows, vocabulary)
    model_settings["output_bias"] = output_bias is not None
    state_dict |= weights.convert_layers(checkpoint, family)
    if output_bias is not None:
        state_dict["output_bias"] = output_bias
    metadata_settings = {
        "source_lang": source_lang or declared_pair[0],
        "target_lang": target_lang or declared_pair[1],
        "model": model_settings,
        "search": generation.get_search_settings(),
        "max_length": family.get_max_positions() - 1,
    }
    metadata = _parse_imported_config(repository, ModelMetadata, metadata_settings)
    return SavedModel(_build_model(metadata, tokenizer, state_dict, checkpoint), tokenizer, metadata, validation={})


def _read_configs(repository: HuggingFaceRepository) -> tuple[Family, GenerationConfig]:
    """Return the architecture and the generation settings, and log a warning about unsupported ones."""
    config = {key: value for key, value in repository.read_json(CONFIG_FILE).items() if value is not None}
    if not (family_class := FAMILIES.get(str(config.get("model_type")))):
        raise UserError(
            f"{repository} has model_type {config.get('model_type')!r:.40}. "
            f"The supported types are {', '.join(FAMILIES)}."
        )
    repository.fetch_files(_AUXILIARY_FILES)
    generation_config = repository.read_json(GENERATION_CONFIG_FILE, required=False)
    generation_config = config | {key: value for key, value in generation_config.items() if value is not None}
    family = _parse_imported_config(repository, family_class, family_class.normalize_config(config))
    generation = _parse_imported_config(repository, GenerationConfig, generation_config)
    ignored_names = generation.find_unsupported_settings(generation_config)
    if family.model_type in ("marian", "t5") and generation.forced_bos_token_id is not None:  # they have no target tags
        ignored_names.append("forced_bos_token_id")
    if ignored_names:
        logger.warning(f"nmt ignores {', '.join(ignored_names)}, so translations may differ from transformers'.")
    return family, generation


def _parse_imported_config[C: Config](
    repository: HuggingFaceRepository, config_class: type[C], config: Mapping[str, Any]
) -> C:
    """Parse those keys of `config` that are fields of `config_class`."""
    try:
        return parse_config(config_class, {key: config[key] for key in config_class.model_fields if key in config})
    except UserError as error:
        raise UserError(f"The settings of {repository} cannot be imported:\n{error}") from None


def _build_model(
    metadata: ModelMetadata, tokenizer: Tokenizer, state_dict: dict[str, Tensor], checkpoint: Checkpoint
) -> Seq2Seq:
    """Return the model that `metadata` describes, with the tensors of `state_dict` as its parameters."""
    config = metadata.model
    for stack in STACKS:  # checked before a model of this size is allocated
        expected_shape = getattr(config, stack).feed_forward_dim, config.dim
        if state_dict[f"{stack}.layers.0.feed_forward.expand.weight"].shape != expected_shape:
            raise UserError(checkpoint.shape_error_message)
    try:
        model = Seq2Seq.build_uninitialized(config, len(tokenizer), tokenizer.special_ids)
        model.load_state_dict(state_dict, assign=True)
    except RuntimeError:
        raise UserError(checkpoint.shape_error_message) from None
    return model.eval()
