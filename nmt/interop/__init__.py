"""Conversion of models to and from the formats of other toolkits."""

from nmt.interop.conversion import FORMATS, convert

__all__ = ["FORMATS", "convert"]
