"""Config loading and validation. This package does not depend on any specific component."""

from nmt.config.base import Config, Fraction, ValueOrAuto, format_name_suggestion, parse_config
from nmt.config.registry import ComponentConfig, Registry

__all__ = ["ComponentConfig", "Config", "Fraction", "Registry", "ValueOrAuto", "format_name_suggestion", "parse_config"]
