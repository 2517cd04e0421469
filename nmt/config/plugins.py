"""Loading of plugins: user Python files that register additional components."""

import linecache
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from nmt.config.registry import Registry, find_registrations, remove_registrations
from nmt.errors import UserError


class _LoadedPlugin(NamedTuple):
    source: bytes
    registrations: set[tuple[Registry[Any], str]]


_loaded_plugins: dict[Path, _LoadedPlugin] = {}


def load_plugins(files: Iterable[str | Path] | str | Path) -> None:
    """Execute each of `files`, unless its current contents are already loaded in this process."""
    files = [files] if isinstance(files, str | Path) else files
    execute_plugins({_resolve_path(file): _read_source(file) for file in files})


def get_plugin_sources(files: Iterable[str | Path]) -> dict[Path, bytes]:
    """Return the source code that was last executed for each of `files`, even if the file has changed since."""
    paths = list(map(_resolve_path, files))
    load_plugins([path for path in paths if path not in _loaded_plugins])
    return {path: _loaded_plugins[path].source for path in paths}


def execute_plugins(sources: Mapping[Path, bytes]) -> None:
    """Execute `sources`, a result of `get_plugin_sources`, in order. Plugins that are up to date are skipped."""
    is_stale = False
    for path, source in sources.items():
        # A plugin may subclass or override a component of an earlier one, so all later plugins are executed too.
        is_stale = is_stale or _loaded_plugins.get(path) != (source, find_registrations(path))
        if is_stale:
            _execute_plugin(path, source)


def _execute_plugin(path: Path, source: bytes) -> None:
    """Execute `source` as the module of `path`. importlib's bytecode cache would miss edits of equal size and mtime."""
    _loaded_plugins.pop(path, None)
    remove_registrations(path)
    linecache.checkcache(str(path))
    module = ModuleType(f"nmt_plugin:{path}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:  # re-raised with its traceback, which points into the plugin
        del sys.modules[module.__name__]
        remove_registrations(path)
        raise
    _loaded_plugins[path] = _LoadedPlugin(source, find_registrations(path))


def _resolve_path(file: str | Path) -> Path:
    return Path(file).expanduser().resolve()


def _read_source(file: str | Path) -> bytes:
    path = _resolve_path(file)
    if not path.is_file() or path.suffix != ".py":
        raise UserError(f"The plugin {file} is not a Python file. Check the path.")
    return path.read_bytes()
