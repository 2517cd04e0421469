"""Mask markup, numbers and glossary terms in a source sentence, and restore them in its translation."""

from nmt.placeholders.glossary import Glossary
from nmt.placeholders.masking import MaskedSentence
from nmt.placeholders.spans import ProtectionLevel, infer_protection_level

__all__ = ["Glossary", "MaskedSentence", "ProtectionLevel", "infer_protection_level"]
