"""Merges a config file or preset with its overrides into a validated `RunConfig`."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from nmt.config import parse_config
from nmt.config.generated import UntrustedPlugins
from nmt.config.loading import list_config_files, list_presets, load_config_overrides, split_overrides
from nmt.config.merging import ConfigTree, build_nested_dict, flatten_config, is_null_value, merge_configs
from nmt.config.paths import restore_paths
from nmt.config.plugins import load_plugins
from nmt.data import get_sample_data_config
from nmt.errors import UserError
from nmt.models import ENCODERS
from nmt.models.base import is_sentence_encoder
from nmt.pretrained import resolve_model
from nmt.storage.model_directory import CORRUPT_MODEL_HINT, WEIGHTS_FILE, is_imported_model
from nmt.storage.tensor_file import load_tensors
from nmt.training.config import TRAINING_LIMIT_KEYS, RunConfig, parse_string_list
from nmt.training.fine_tuning import is_other_language
from nmt.training.fine_tuning_defaults import FINE_TUNING_KEYS, get_fine_tuning_defaults
from nmt.training.run_files import check_config_files

DEFAULT_TRAINING_LIMIT = {"epochs": 30}
LANGUAGE_KEYS = "source_lang", "target_lang"


def load_config(config: str | Path, overrides: Mapping[str, Any] | None = None) -> RunConfig:
    """Return the validated config of the file or preset `config`, with `overrides` (by dotted key) applied."""
    run_config = resolve_config(config, load_config_overrides(config) + split_overrides(overrides or {}))
    check_config_files(list_config_files(config), run_config)
    return run_config


def resolve_config(config: str | Path, config_dicts: Sequence[ConfigTree]) -> RunConfig:
    """Merge and validate the `config_dicts` that were read for `config`. Later ones take precedence."""
    config_dict = _merge_overrides(config_dicts)
    if not is_null_value(base_name := flatten_config(config_dict).get("training.init_from")):
        config_dict = _merge_overrides(_add_fine_tuning_defaults(config_dicts, str(base_name)))
    if "model" not in config_dict:
        raise UserError(f"{config} has no `model` section. Add a line such as `extends: transformer`.")
    if isinstance(plugins := config_dict.get("plugins"), UntrustedPlugins):
        raise plugins.build_error()
    load_plugins(parse_string_list(plugins))
    if is_null_value(config_dict.get("data")):
        config_dict["data"] = get_sample_data_config()
    run_config = parse_config(RunConfig, {"output": "unnamed"} | config_dict)
    if "output" not in config_dict:
        name = f"{Path(config).stem}-{run_config.data.source_lang}-{run_config.data.target_lang}"
        output = f"runs/{name}-tuned" if run_config.training.init_from else f"runs/{name}"
        run_config = parse_config(RunConfig, config_dict | {"output": output})
    if run_config.training.init_from:  # a resumed run takes the unset keys from its checkpoint
        user_keys = {key.removeprefix("training.") for key in _get_user_keys(config_dicts)}
        user_keys.update(TRAINING_LIMIT_KEYS if user_keys.intersection(TRAINING_LIMIT_KEYS) else ())
        run_config.training.model_fields_set.difference_update(FINE_TUNING_KEYS - user_keys)
    return run_config


def _merge_overrides(config_dicts: Iterable[ConfigTree]) -> ConfigTree:
    config_dict: ConfigTree = {"training": DEFAULT_TRAINING_LIMIT}
    for override in config_dicts:
        config_dict = merge_configs(_clear_replaced_keys(config_dict, override), override)
    return config_dict


def _add_fine_tuning_defaults(config_dicts: Sequence[ConfigTree], base_name: str) -> list[ConfigTree]:
    """Return `config_dicts` with the settings that are inherited from the model `base_name`, or that depend on it."""
    merged_config, auto_learning_rate = _merge_overrides(config_dicts), {"training": {"learning_rate": "auto"}}
    data = merged_config.get("data")
    lacks_languages = isinstance(data, Mapping) and not data.keys() & LANGUAGE_KEYS
    try:
        base_directory = resolve_model(base_name)
    except UserError as error:
        raise UserError(f"training.init_from: {error}") from None
    if not (base_directory / WEIGHTS_FILE).is_file():  # resuming does not need it; a new run reports it later
        if lacks_languages:
            raise UserError(
                f"training.init_from: {base_directory} has no {WEIGHTS_FILE}. To resume, pass the run's config.yaml."
            )
        return [auto_learning_rate, *config_dicts]
    metadata = restore_paths(load_tensors(base_directory / WEIGHTS_FILE, CORRUPT_MODEL_HINT)[1]["info"], base_directory)
    base_languages, model = {key: metadata[key] for key in LANGUAGE_KEYS}, metadata["model"]
    if lacks_languages and not all(base_languages.values()):
        raise UserError(
            f"training.init_from: {base_name} has no single language pair. Set data.source_lang and data.target_lang."
        )
    languages = [{"data": base_languages}] if lacks_languages else []
    base_type, is_imported = model["encoder"]["type"], is_imported_model(base_directory)
    requested_type = flatten_config(merged_config).get("model.encoder.type")
    if requested_type in list(ENCODERS) and requested_type != base_type and not is_sentence_encoder(requested_type):
        if requested_type != "hierarchical":  # the base model cannot be converted to this encoder
            return [auto_learning_rate, *config_dicts, *languages]
        model["encoder"] = {"type": requested_type, "base": model["encoder"]}
    run_data = data if isinstance(data, Mapping) else get_sample_data_config().model_dump()
    is_adaptation = (
        model["encoder"]["type"] in list(ENCODERS)
        and is_sentence_encoder(model["encoder"]["type"])
        and not any(
            is_other_language(lang, str(run_data.get(key, lang)), is_imported) for key, lang in base_languages.items()
        )
    )
    defaults = {"training": get_fine_tuning_defaults(model, is_imported, is_adaptation, _get_user_keys(config_dicts))}
    # The model replaces that of the presets. User settings remain, so that conflicts are detected.
    preset_dicts = _load_preset_dicts()
    default_index = len(list(takewhile(preset_dicts.__contains__, config_dicts))) if is_imported else 0
    ordered_dicts = [*config_dicts[:default_index], defaults, *config_dicts[default_index:]]
    return [
        auto_learning_rate,
        {"model": model},
        *(override for override in ordered_dicts if not ("model" in override and override in preset_dicts)),
        *languages,
    ]


def _load_preset_dicts() -> list[ConfigTree]:
    return [override for path in list_presets().values() for override in load_config_overrides(path)]


def _get_user_keys(config_dicts: Sequence[ConfigTree]) -> set[str]:
    """Return the dotted keys in `config_dicts`, without those of the presets at their start."""
    user_dicts = dropwhile(_load_preset_dicts().__contains__, config_dicts)
    return {key for override in user_dicts for key in flatten_config(override)}


def _clear_replaced_keys(config_dict: ConfigTree, override: ConfigTree) -> ConfigTree:
    """Return `config_dict` without the training limit or corpora that `override` replaces in any form."""
    existing_values = flatten_config(config_dict)
    override_keys = {key for key, value in flatten_config(override).items() if not is_null_value(value)}
    limit_keys = [f"training.{unit}" for unit in TRAINING_LIMIT_KEYS]
    replaced_keys = limit_keys if override_keys.intersection(limit_keys) else []
    for corpus in ("data.train", "data.replay", "data.valid", "data.test"):
        location_keys = override_keys & {f"{corpus}.path", f"{corpus}.dataset"}
        if location_keys or (corpus in existing_values and any(key.startswith(f"{corpus}.") for key in override_keys)):
            replaced_keys.append(corpus)
    for key in replaced_keys:
        config_dict = merge_configs(config_dict, build_nested_dict(key, None))
    return config_dict
