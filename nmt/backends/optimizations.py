"""Decoding modes. A mode lists lossy optimizations, as in `int8+pruning`; `exact` has none.

`eager` has none either, and also selects the eager backend.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from nmt.backends.shortlist import Shortlist
from nmt.config.base import format_name_suggestion

OPTIMIZATIONS = "fp16", "int8", "shortlist", "pruning"
PRUNING_MARGIN = 2.5  # a log-probability difference, equal to a probability ratio of about 12


class InferenceProfile(NamedTuple):
    """The result of inference tuning on a validation set."""

    mode: str = "exact"  # the fastest mode whose scores were within the tolerance
    shortlist: Shortlist | None = None
    trials: tuple[dict[str, Any], ...] = ()  # the scores of each evaluated mode


def parse_optimizations(mode: str) -> set[str]:
    """Return the names of the optimizations in `mode`."""
    return set(mode.split("+")) - {"exact", "eager"}


def format_mode(optimizations: Iterable[str]) -> str:
    """Return the canonical mode string for `optimizations`."""
    return "+".join(sorted(optimizations, key=OPTIMIZATIONS.index)) or "exact"


def normalize_mode(mode: str) -> str:
    """Return the canonical form of `mode`, or raise `ValueError` if it is invalid."""
    if mode in ("auto", "eager"):
        return mode
    if "eager" in mode.split("+"):
        raise ValueError(f"eager cannot be combined with other modes, but mode is '{mode}'. Use mode=eager.")
    if (name := min(parse_optimizations(mode) - set(OPTIMIZATIONS), default=None)) is not None:
        suggestion = format_name_suggestion(name, ["auto", "exact", "eager", *OPTIMIZATIONS])
        raise ValueError(f"unknown optimization '{name}'. {suggestion}")
    return format_mode(parse_optimizations(mode))
