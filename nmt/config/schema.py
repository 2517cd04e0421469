"""The JSON schema of config files, generated from the config classes, for completion and validation in editors.

A file overrides the config that it extends, so no key is required, and a component may inherit its `type`.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict

from nmt.config.base import Config
from nmt.config.registry import ComponentConfig, Registry, is_built_in

Schema = dict[str, Any]

NULL_SCHEMA = {"enum": [None, "none", "None", "null", "~", ""]}
# Every scalar is loaded as a string, so quoted values are valid too.
_SCALAR_SCHEMAS: dict[Any, Schema] = {
    bool: {"enum": [True, False, "true", "false", "yes", "no", "on", "off"]},
    int: {"type": ["integer", "string"], "pattern": r"^[-+]?[0-9_]+$"},
    float: {"type": ["number", "string"], "pattern": r"^[-+]?[0-9_.]+([eE][-+]?[0-9]+)?$"},
    str: {"type": ["string", "number"]},
}
_BOUND_KEYWORDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def get_field_docstrings(config: type[Config]) -> dict[str, str]:
    """Return the attribute docstring of each field of `config` that has one, including inherited fields.

    `use_attribute_docstrings` parses a class's source file when the class is created, which would slow the start-up of
    every command if `Config` enabled it. So it is enabled here, on a temporary class with the same source location.
    """
    docstrings: dict[str, str] = {}
    for base in reversed([base for base in config.__mro__ if issubclass(base, Config)]):
        namespace = {
            "__module__": base.__module__,
            "__firstlineno__": vars(base)["__firstlineno__"],
            "__annotations__": dict.fromkeys(base.model_fields, Any),
            "model_config": ConfigDict(use_attribute_docstrings=True, defer_build=True),
        }
        documented_class: Any = type(base.__name__, (BaseModel,), namespace)
        fields = documented_class.model_fields
        docstrings |= {name: field.description for name, field in fields.items() if field.description}
    return docstrings


class JsonSchemaBuilder:
    """Builds the schemas of config classes. Nested classes are added to `definitions` once, and referenced."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def build_section_schema(self, config: type[Config]) -> Schema:
        """Return the object schema of `config`. It also accepts dotted keys that start with a field name."""
        docstrings, properties = get_field_docstrings(config), {}
        for key, field in config.model_fields.items():
            description = {"description": docstrings[key]} if key in docstrings else {}
            properties[key] = description | self._build_type_schema(field.annotation, field.metadata)
            if isinstance(field.default, bool | int | float | str):
                properties[key]["default"] = field.default
        dotted_key_pattern = rf"^({'|'.join(map(re.escape, properties))})\."
        return {
            "type": "object",
            "properties": properties,
            "patternProperties": {dotted_key_pattern: {}},
            "additionalProperties": False,
        }

    def _build_type_schema(self, annotation: Any, metadata: Sequence[Any] = ()) -> Schema:
        """Return the schema of `annotation`. `metadata` has the bounds and validators of `Annotated` and `Field`."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            constraints = [
                constraint for argument in arguments[1:] for constraint in getattr(argument, "metadata", [argument])
            ]
            return self._build_type_schema(arguments[0], [*metadata, *constraints])
        if origin in (Union, UnionType):
            return {
                "anyOf": [
                    NULL_SCHEMA if member is NoneType else self._build_type_schema(member, metadata)
                    for member in arguments
                ]
            }
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin in (list, tuple):  # a single item needs no brackets
            item = self._build_type_schema(arguments[0])
            return {"anyOf": [{"type": "array", "items": item}, item, *[NULL_SCHEMA] * (origin is list)]}
        for constraint in metadata:
            if isinstance(registry := getattr(getattr(constraint, "func", None), "__self__", None), Registry):
                return self._get_reference(registry.component_type, partial(self._build_component_schema, registry))
        if inspect.isclass(annotation) and issubclass(annotation, Config):
            return self._get_reference(annotation.__qualname__, partial(self.build_section_schema, annotation))
        bounds = {
            keyword: getattr(constraint, key)
            for constraint in metadata
            for key, keyword in _BOUND_KEYWORDS.items()
            if hasattr(constraint, key)
        }
        return _SCALAR_SCHEMAS.get(annotation, {}) | bounds

    def _build_component_schema(self, registry: Registry) -> Schema:
        names = [name for name in sorted(registry) if is_built_in(registry[name])]
        options_classes: list[type[ComponentConfig]] = [registry[name].Options for name in names]
        schemas = [self.build_section_schema(options_class) for options_class in options_classes]
        for name, schema in zip(names, schemas, strict=True):
            schema["properties"]["type"] = {"const": name}
        return {"anyOf": [{"enum": names}, *schemas]}

    def _get_reference(self, name: str, build_schema: Callable[[], Schema]) -> Schema:
        if name not in self.definitions:
            self.definitions[name] = {}  # ends the recursion if a component nests one of the same registry
            self.definitions[name] = build_schema()
        return {"allOf": [{"$ref": f"#/definitions/{name}"}]}  # draft 7 ignores the siblings of $ref
