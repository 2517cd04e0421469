"""The metadata that is stored with a model's weights: languages, architecture and decoding settings."""

from typing import Annotated, Literal

from pydantic import AfterValidator, PositiveInt

from nmt.backends.optimizations import normalize_mode
from nmt.config import Config
from nmt.models import ModelConfig
from nmt.placeholders import ProtectionLevel
from nmt.search import SearchConfig


class DecodingConfig(SearchConfig):
    split_sentences: bool = True
    """Split each line into sentences, and translate them separately."""
    protect: Literal["auto", ProtectionLevel] = "auto"
    """`all` protects markup, numbers and uppercase; `markup` omits numbers; `none` is off; `auto` uses the corpus."""
    mode: Annotated[str, AfterValidator(normalize_mode)] = "auto"
    """`exact`; `eager` (torch modules); lossy optimizations such as `int8+pruning`; or `auto` (the validated ones)."""


class ModelMetadata(Config):
    source_lang: str
    target_lang: str
    model: ModelConfig
    search: DecodingConfig
    max_length: PositiveInt
    """The maximum sentence length during training, in tokens."""

    @property
    def language_pair(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang
