"""Neural machine translation with every classic attention mechanism."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nmt.errors import UserError

if TYPE_CHECKING:
    from nmt.experiments import compare
    from nmt.placeholders import Glossary
    from nmt.translation import Aligner, Translator
    from nmt.workflows import train

__all__ = ["Aligner", "Glossary", "Translator", "UserError", "compare", "train"]
_EXPORT_MODULES = {
    "Aligner": "nmt.translation",
    "compare": "nmt.experiments",
    "Glossary": "nmt.placeholders",
    "train": "nmt.workflows",
    "Translator": "nmt.translation",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and `nmt-evaluate` do not wait for torch.
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'nmt' has no attribute '{name}'")
    return getattr(import_module(_EXPORT_MODULES[name]), name)
