"""Merging and flattening of configs as nested dicts, before validation."""

from collections.abc import Mapping
from typing import Any

ConfigTree = dict[str, Any]


def is_null_value(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in ("none", "null", "~", ""))


def merge_configs(base: Any, override: Any) -> Any:
    """Return the recursive merge of `override` into `base`.

    A component's name abbreviates `{type: name}`. A component of a different type inherits no options from `base`.
    """
    if isinstance(override, Mapping) and isinstance(base, str) and not is_null_value(base):
        base = {"type": base}
    if not isinstance(base, Mapping):
        return override
    if "type" in base and override == base["type"]:
        return base
    if not isinstance(override, Mapping) or ("type" in base and override.get("type", base["type"]) != base["type"]):
        return override
    return {**base, **{key: merge_configs(base.get(key), value) for key, value in override.items()}}


def build_nested_dict(dotted_key: str, value: Any) -> ConfigTree:
    """Return `value` nested under `dotted_key`: `("a.b", 1)` gives `{"a": {"b": 1}}`."""
    first_key, _, remaining_keys = dotted_key.partition(".")
    return {first_key: build_nested_dict(remaining_keys, value) if remaining_keys else value}


def flatten_config(config_dict: Mapping[str, Any], prefix: str = "") -> ConfigTree:
    """Return the leaf values of `config_dict` by dotted key, with `prefix` before each key."""
    flattened: ConfigTree = {}
    for key, value in config_dict.items():
        flattened |= flatten_config(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flattened
