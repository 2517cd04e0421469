"""Registries of the components that a config selects by name."""

import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakSet

from nmt.config.base import Config, format_name_suggestion
from nmt.errors import UserError

_registries: "WeakSet[Registry[Any]]" = WeakSet()


class ComponentConfig(Config):
    """A component's name and options, written as `name` or `{type: name, option: value}`."""

    type: str


def is_built_in(component_class: type) -> bool:
    return component_class.__module__.startswith("nmt.")


class Registry[Component]:
    """Component classes by name. Each declares an `Options` class, and takes an instance of it as first argument."""

    def __init__(self, component_type: str) -> None:
        self.component_type = component_type
        self._components: dict[str, Any] = {}
        self._source_files: dict[str, str | None] = {}
        _registries.add(self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._components)

    def __getitem__(self, name: str) -> type[Component]:
        return self._components[name]

    def get_plugin_path(self, name: str) -> Path | None:
        """Return the file that registered `name`, or None if it is built in or from an interactive interpreter."""
        source_file = self._source_files.get(name)
        return Path(source_file) if source_file and not is_built_in(self._components[name]) else None

    def register(self, name: str) -> Callable[[type[Component]], type[Component]]:
        """Return a class decorator that registers a component under `name`, which must not be a built-in name."""
        source_file = sys._getframe(1).f_globals.get("__file__")  # the caller may have imported the class

        def register_class(component_class: type[Component]) -> type[Component]:
            if name in self._components and is_built_in(self._components[name]):
                # A model directory stores only the name, so without the plugin it would load as a different model.
                raise UserError(
                    f"The {self.component_type} '{name}' is built in. Register the class under a different name."
                )
            options, base_name = (
                getattr(component_class, "Options", ComponentConfig),
                component_class.__mro__[1].__name__,
            )
            if not issubclass(options, ComponentConfig):
                raise UserError(
                    f"The Options class of '{name}' lacks a base class: write `class Options({base_name}.Options):`."
                )
            self._components[name], self._source_files[name] = component_class, source_file
            return component_class

        return register_class

    def parse_options(self, value: Any) -> Any:
        """Validate `value`, a name or a mapping with `type`, as the `Options` of the component that it names."""
        if isinstance(value, ComponentConfig):
            return value
        settings = value if isinstance(value, Mapping) else {"type": value}
        name = str(settings.get("type", ""))
        if name not in self._components:
            message = (
                f"there is no {self.component_type} '{name:.80}'"
                if name
                else f"set `type` to the name of the {self.component_type}"
            )
            hint = (
                f"For nmt-compare, write a list in brackets: [{name:.80}]."
                if "," in name
                else format_name_suggestion(name, self)
            )
            raise ValueError(f"{message}. {hint}")
        return self._components[name].Options.model_validate(settings)

    def build_component(self, options: ComponentConfig, *args: Any) -> Component:
        return self._components[options.type](options, *args)


def find_registrations(plugin_path: Path) -> set[tuple[Registry[Any], str]]:
    """Return the `(registry, name)` pairs whose current component was registered by the file at `plugin_path`."""
    return {
        (registry, name)
        for registry in _registries
        for name in registry
        if registry.get_plugin_path(name) == plugin_path
    }


def remove_registrations(plugin_path: Path) -> None:
    for registry, name in find_registrations(plugin_path):
        del registry._components[name], registry._source_files[name]
