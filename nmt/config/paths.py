"""Paths in stored settings: a shareable file holds only a name, and an owner-only file maps the name to the path."""

import glob
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import TypeAdapter

from nmt.config.merging import ConfigTree, is_null_value
from nmt.errors import UserError
from nmt.io.hub import HUB_PREFIX

PRIVATE_DIRECTORY = "private"
PATH_TABLE_FILE = f"{PRIVATE_DIRECTORY}/paths.json"
PathTable = dict[str, dict[str, list[str]]]
"""Dotted key -> stored name -> candidate paths by priority, each absolute or relative to the run directory."""

_PATH_KEY_PATTERN = re.compile(
    r"plugins(\.\d+)?|training\.(links|init_from)|model\..+\.pretrained|data\.source_folder"
    r"|data\.(train|valid|test|replay)(\.\d+)?(\.(path|source|target|dataset|documents))?"
)
_LOCAL_OR_REMOTE_KEYS = ".dataset", ".pretrained"
_SPLIT_NAME_PATTERN, _HOME_PARENTS = re.compile("train|val|dev|test"), ("home", "Users")


def anonymize_path(path: str) -> str:
    """Return `path` if it is inside the working directory, and else its base name.

    A generic base name such as `train` keeps the name of its parent directory, unless that is a home directory.
    """
    parsed = PureWindowsPath(path)  # parses both path separators
    if not _is_outside_project(path):
        return parsed.as_posix()
    parent = parsed.parent
    needs_parent = (
        _SPLIT_NAME_PATTERN.match(parsed.name) and parent.name[:1].isalnum() and parent.parent.name not in _HOME_PARENTS
    )
    return f"{parent.name}/{parsed.name}" if needs_parent else parsed.name


def iterate_paths(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield `(dotted_key, value)` for each local path or corpus prefix in `settings`. Keys include list indices."""
    strings: list[tuple[str, str]] = []
    _map_strings(settings, lambda key, value: strings.append((key, value)))
    return ((key, value) for key, value in strings if _is_local_path(key, value))


def redact_paths(settings: Mapping[str, Any]) -> ConfigTree:
    """Return a copy of `settings` in which no path points outside the working directory."""
    return _map_strings(settings, lambda key, value: _redact_path(key, value) if _is_local_path(key, value) else value)


def format_path_table(settings: Mapping[str, Any], run_directory: Path) -> str:
    """Return `PATH_TABLE_FILE`'s contents for `settings`. Existing entries remain, as stored headers may use them."""
    table = _read_path_table(run_directory)
    for key, value in iterate_paths(settings):
        absolute_path = _make_absolute(value)
        candidates = [str(absolute_path)]
        if absolute_path.anchor == run_directory.resolve().anchor:
            # A path that was given as relative moves with the project, so its relative form has priority.
            relative_path = os.path.relpath(absolute_path, run_directory.resolve())
            candidates.insert(int(_expand_user(value).is_absolute()), relative_path)
        table.setdefault(key, {})[_redact_path(key, value)] = candidates
    return json.dumps(table, indent=2) + "\n"


def restore_paths(settings: Mapping[str, Any], run_directory: Path) -> ConfigTree:
    """Invert `redact_paths` for settings stored in `run_directory`: each path is valid in the working directory.

    A value that the path table lacks is searched for in `run_directory`, if it is a model setting. Older runs have no
    table, but an `output`: for them it is searched for in the working directory that `output` implies, and
    finally in the parents of `run_directory`. A value that is not found is returned unchanged.
    """
    table, run_directory = _read_path_table(run_directory), run_directory.resolve()
    original_directories = _infer_working_directories(settings.get("output"), run_directory)

    def restore_path(key: str, value: str) -> str:
        recorded_paths = [os.path.normpath(run_directory / path) for path in table.get(key, {}).get(value, [])]
        candidates = [*recorded_paths, value]
        if _PATH_KEY_PATTERN.fullmatch(key) and not is_null_value(value):
            preferred_directories = (
                [*original_directories, run_directory] if key.startswith("model.") else original_directories
            )
            fallback_directories = run_directory.parents if "output" in settings else ()
            candidates[-1:] = [os.path.normpath(directory / value) for directory in preferred_directories]
            candidates += [value, *(os.path.normpath(directory / value) for directory in fallback_directories)]
        existing_paths = [path for path in candidates if _path_exists(key, path)]
        path = [*existing_paths, *recorded_paths, value][0]
        return value if path == value or _make_absolute(path) == _make_absolute(value) else path

    return _map_strings(settings, restore_path)


def is_same_setting(key: str, stored: Any, requested: Any) -> bool:
    """Return whether `stored` and `requested` are equal values of `key`.

    Paths are equal if they resolve to the same file or, if `stored` no longer exists, if their base names match.
    """
    if stored == requested or not (isinstance(stored, str) and isinstance(requested, str)):
        return stored == requested
    if key.endswith(".pretrained") and stored == requested.removeprefix(HUB_PREFIX):  # older runs had no prefix
        return True
    if not _is_local_path(key, requested):
        return False
    stored_path, requested_path = _make_absolute(stored), _make_absolute(requested)
    return (
        stored_path.resolve() == requested_path.resolve()
        if stored_path.exists()
        else stored_path.name == requested_path.name
    )


def _map_strings(value: Any, convert: Callable[[str, str], Any], key: str = "") -> Any:
    prefix = f"{key}." if key else ""
    if isinstance(value, Mapping):
        return {name: _map_strings(item, convert, f"{prefix}{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, convert, f"{prefix}{index}") for index, item in enumerate(value)]
    return convert(key, value) if isinstance(value, str) else value


def _is_local_path(key: str, value: str) -> bool:
    if not _PATH_KEY_PATTERN.fullmatch(key):  # an option of a plugin's component may be a path too
        path = _expand_user(value)
        return key.startswith("model.") and path.is_absolute() and bool(path.name) and _path_exists(key, value)
    if key.endswith((*_LOCAL_OR_REMOTE_KEYS, ".documents")):  # may also be a Hub name or a column
        return _is_outside_project(value) or _path_exists(key, value)
    return not value.startswith(HUB_PREFIX)


def _path_exists(key: str, value: str) -> bool:
    path = str(_expand_user(value))
    if key.endswith((*_LOCAL_OR_REMOTE_KEYS, ".source_folder", ".init_from")):
        return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises for an overlong name)
    if key.endswith(".documents"):
        return os.path.isfile(path)  # noqa: PTH113
    is_corpus_prefix = key.startswith("data.") and glob.glob(f"{glob.escape(path)}.*")  # noqa: PTH207
    return bool(is_corpus_prefix) or os.path.exists(path)  # noqa: PTH110


def _redact_path(key: str, value: str) -> str:
    name = (anonymize_path(value) or ".") if _is_outside_project(value) else value
    # Without `./`, the name of a local directory would be a remote name wherever that directory is missing.
    return f"./{name}" if key.endswith(_LOCAL_OR_REMOTE_KEYS) and not name.startswith(".") else name


def _is_outside_project(path: str) -> bool:
    parsed = PureWindowsPath(path)
    return bool(parsed.anchor) or path.startswith("~") or ".." in parsed.parts


def _expand_user(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _make_absolute(value: str) -> Path:
    """Return the absolute form of `value`. A final symlink is not resolved, since its extension selects the format."""
    path = _expand_user(value)
    return Path(os.path.normpath(path.parent.resolve() / path.name))


def _infer_working_directories(output: Any, run_directory: Path) -> list[Path]:
    """Return the directory, if any, from which the relative path `output` resolves to `run_directory`."""
    if not isinstance(output, str) or _is_outside_project(output):
        return []
    return [parent for parent in (run_directory, *run_directory.parents) if parent / output == run_directory]


def _read_path_table(run_directory: Path) -> PathTable:
    path = run_directory / PATH_TABLE_FILE
    try:
        contents = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # the run was shared without it
        return {}
    try:
        return TypeAdapter(PathTable).validate_python(json.loads(contents))
    except ValueError:
        raise UserError(f"{path} is corrupt. Delete it, and pass the run's paths as KEY=VALUE arguments.") from None
