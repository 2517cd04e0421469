"""Parsing of YAML files and KEY=VALUE arguments into a list of overrides. Every scalar remains a string."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from nmt.config.base import format_name_suggestion
from nmt.config.generated import is_generated, mark_plugins_untrusted, relocate_settings
from nmt.config.merging import ConfigTree, build_nested_dict, merge_configs
from nmt.errors import UserError
from nmt.io.files import get_bundled_path

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # after alias expansion, like MAX_BYTES
MAX_DEPTH = 50
YAML_ERROR_HINTS = {
    "mapping values": " Each key needs a colon and an ASCII space, and a value with a colon needs quotes.",
    "'\\t'": " Indent with spaces, not tabs.",
    "double-quoted": " A path with backslashes needs single quotes.",
}


def list_presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(get_bundled_path("configs").glob("*.yaml"))}


def load_config_overrides(config: str | Path) -> list[ConfigTree]:
    """Return the overrides of the file or preset `config`, preceded by those of the configs that it extends.

    In a run's generated config, and in the configs that it extends, the value of `plugins` is an `UntrustedPlugins`.
    """
    overrides: list[ConfigTree] = []
    for path, config_dict in reversed(_read_config_chain(config)):
        if is_generated(path):
            overrides += split_overrides(relocate_settings(config_dict, path))
            overrides = [mark_plugins_untrusted(override, path) for override in overrides]
        else:
            overrides += split_overrides(config_dict)
    return overrides


def list_config_files(config: str | Path) -> list[Path]:
    """Return the path of `config`, followed by the paths of the configs that it extends."""
    return [path for path, _ in _read_config_chain(config)]


def _read_config_chain(
    config: str | Path, directory: Path = Path(), visited_paths: tuple[Path, ...] = ()
) -> list[tuple[Path, ConfigTree]]:
    path = _resolve_config_path(str(config), directory, visited_paths)
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is too large for a config (over 1 MiB). Check the path.")
    config_dict = _parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(config_dict, dict):
        raise UserError(f"{path} must hold `key: value` lines, such as `extends: transformer`.")
    parent = config_dict.pop("extends", None)
    return [
        (path, config_dict),
        *(_read_config_chain(str(parent), path.parent, (*visited_paths, path.resolve())) if parent else []),
    ]


def split_overrides(settings: Mapping[str, Any]) -> list[ConfigTree]:
    """Return one override per dotted key of `settings`, ordered so that a component's type precedes its options."""
    keys = sorted(settings, key=lambda key: key.removesuffix(".type").count("."))
    return [expand_dotted_keys({key: settings[key]}) for key in keys]


def parse_override_arguments(arguments: Iterable[str]) -> ConfigTree:
    """Parse `arguments` such as `a.b=1` into `{"a.b": "1"}`. A value in brackets or braces is parsed as YAML."""
    values = {}
    for argument in arguments:
        key, separator, value = (field.strip() for field in argument.partition("="))
        if not (key and separator):
            raise UserError(f"'{argument}' is not of the form KEY=VALUE, such as training.minutes=10.")
        values[key] = _parse_yaml(value, key) if value.startswith(("[", "{")) else value
    return values


def expand_dotted_keys(settings: Mapping[str, Any]) -> ConfigTree:
    """Return `settings` with dotted keys converted to nested dicts, and paths converted to strings."""
    config_dict: ConfigTree = {}
    for key, value in settings.items():
        normalized = str(value) if isinstance(value, Path) else value
        config_dict = merge_configs(
            config_dict,
            build_nested_dict(key, expand_dotted_keys(normalized) if isinstance(normalized, Mapping) else normalized),
        )
    return config_dict


def _resolve_config_path(name: str, directory: Path, visited_paths: tuple[Path, ...]) -> Path:
    path = directory / Path(name).expanduser()
    if name in list_presets() and not path.is_file():
        path = list_presets()[name]
    if not path.is_file():
        raise UserError(
            f"'{name}' is neither a file nor a preset. {format_name_suggestion(Path(name).stem, list_presets())}"
        )
    if path.resolve() in visited_paths:
        raise UserError(f"{path} extends itself. Remove one `extends` line.")
    return path


class _StringLoader(yaml.BaseLoader):
    """A YAML loader that keeps scalars as strings and rejects duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(None, None, "a key must be a scalar", key.start_mark)
            if key.value in keys:
                raise yaml.MarkedYAMLError(None, None, f"the key '{key.value:.80}' is given twice", key.start_mark)
            keys.add(key.value)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, name: str) -> Any:
    try:
        config_dict = yaml.load(text, _StringLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        hints = "".join(
            hint for pattern, hint in YAML_ERROR_HINTS.items() if pattern in f"{error.context} {error.problem}"
        )
        raise UserError(f"{name}, line {line_number}: {error.problem}.{hints}") from None
    except yaml.YAMLError:
        raise UserError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{name} is nested too deeply for a config.") from None
    _check_size(config_dict, name)
    return config_dict


def _check_size(config_dict: Any, name: str) -> None:
    """Raise `UserError` if `config_dict` exceeds the size or depth limits, which aliases allow even in a small file."""
    values, character_count = [(config_dict, 0)], 0
    for value, depth in values:
        if isinstance(value, dict):
            values += [(item, depth + 1 + key.count(".")) for key, item in value.items()]
            character_count += sum(map(len, value))
        elif isinstance(value, list):
            values += [(item, depth + 1) for item in value]
        else:
            character_count += len(value or "")
        if len(values) > MAX_VALUES or character_count > MAX_BYTES:
            raise UserError(f"{name} expands to more than {MAX_VALUES:,} values or 1 MiB. Use fewer aliases.")
        if depth > MAX_DEPTH:
            raise UserError(f"{name} is nested too deeply for a config.")
