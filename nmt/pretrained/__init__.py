"""Loading of pretrained Hugging Face models, which are converted to nmt's format once and then cached."""

from nmt.pretrained.cache import is_pretrained_model, resolve_model

__all__ = ["is_pretrained_model", "resolve_model"]
