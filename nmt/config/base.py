"""The base class of all typed configs, and the formatting of their validation errors."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails

from nmt.config.merging import is_null_value, merge_configs
from nmt.errors import UserError

Fraction = Annotated[float, Field(ge=0, lt=1)]
Value = TypeVar("Value")


def _validate_auto_or_value(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Validate `value` with `handler`, and report one error instead of one per union member."""
    try:
        return handler(value)
    except ValidationError as error:
        raise ValueError(f"{_format_error_message(error.errors()[0])} It may also be `auto`.") from None


ValueOrAuto = Annotated[Value | Literal["auto"], WrapValidator(_validate_auto_or_value)]


class Config(BaseModel):
    """A frozen config. YAML scalars are loaded as strings, and each field's type converts them."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_values(cls, raw_config: Any) -> Any:
        """Reject unknown keys of `raw_config`, convert null strings to None, and merge sections with their defaults."""
        if not isinstance(raw_config, Mapping):
            return raw_config
        values = {}
        for key, value in raw_config.items():
            if key not in cls.model_fields:
                raise _UnknownKeyError(str(key), cls.model_fields)
            field = cls.model_fields[key]
            if is_null_value(value) and type(None) in get_args(field.annotation):
                value = None
            elif isinstance(field.default, Config) and isinstance(value, Mapping):
                # The omitted keys of a section keep the values of `field.default`.
                value = merge_configs(field.default.model_dump(exclude_unset=True), value)
            values[key] = value
        return values


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, valid_names: Iterable[str]) -> None:
        super().__init__(f"unknown key. {format_name_suggestion(key, valid_names)}")
        self.key = key


def format_name_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for the misspelled `name`: the closest item of `valid_names`, or else all of them."""
    names = sorted(valid_names)
    close_matches = difflib.get_close_matches(name.lower(), names, n=1)
    return f"Did you mean '{close_matches[0]}'?" if close_matches else f"Choose from: {', '.join(names)}."


def parse_config[C: Config](config_class: type[C], values: Mapping[str, Any]) -> C:
    """Validate `values` as a `config_class`. Raise a `UserError` that lists each error under its dotted key."""
    try:
        return config_class.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(map(_format_error, error.errors()))) from None


def _format_error(details: ErrorDetails) -> str:
    path = [str(key) for key in details["loc"]]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKeyError):
        path.append(cause.key)
    return f"{'.'.join(path)}: {_format_error_message(details)}" if path else _format_error_message(details)


def _format_error_message(details: ErrorDetails) -> str:
    if (cause := details.get("ctx", {}).get("error")) is not None:
        return str(cause)
    if details["type"] == "missing":
        return "this key is required."
    if details["type"] == "model_type":
        return f"should be a mapping of keys to values, but got {details['input']!r:.80}."
    return f"{details['msg'].replace('Input should', 'should')}, but got {details['input']!r:.80}."
