"""The supported model families, keyed by the `model_type` in a Hugging Face config.json."""

from nmt.pretrained.families.bart import BartFamily, MBartFamily
from nmt.pretrained.families.base import Family
from nmt.pretrained.families.m2m_100 import M2M100Family
from nmt.pretrained.families.marian import MarianFamily
from nmt.pretrained.families.t5 import T5Family

FAMILIES: dict[str, type[Family]] = {
    family.model_type: family for family in (MarianFamily, T5Family, M2M100Family, BartFamily, MBartFamily)
}

__all__ = ["FAMILIES", "Family"]
