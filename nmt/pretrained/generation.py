"""The generation settings of a Hugging Face model."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from nmt.config import Config

# Settings that nmt does not support, with the values at which they have no effect.
UNSUPPORTED_GENERATION_DEFAULTS = {
    "do_sample": False,
    "begin_suppress_tokens": None,
    "min_length": 0,
    "no_repeat_ngram_size": 0,
    "repetition_penalty": 1,
}


class GenerationConfig(Config):
    """The supported keys of generation_config.json. Older models store them in config.json."""

    decoder_start_token_id: NonNegativeInt = 58100  # Marian's default; other families' tokenizers read their own
    forced_bos_token_id: NonNegativeInt | None = None
    num_beams: PositiveInt | None = None
    length_penalty: float | None = None
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    renormalize_logits: bool = False

    def get_suppressed_ids(self) -> list[int]:
        return [*self.suppress_tokens, *(ids[0] for ids in self.bad_words_ids if len(ids) == 1)]

    def get_search_settings(self) -> dict[str, Any]:
        """Return the `SearchConfig` settings that the model specifies."""
        settings = {"beam": self.num_beams, "length_penalty": self.length_penalty}
        return {key: value for key, value in settings.items() if value is not None}

    def find_unsupported_settings(self, config: Mapping[str, Any]) -> list[str]:
        """Return the names of the settings in the complete `config` that affect generation, and that nmt ignores."""
        names = [key for key, default in UNSUPPORTED_GENERATION_DEFAULTS.items() if config.get(key, default) != default]
        return names + ["multi-token bad_words_ids"] * any(len(ids) > 1 for ids in self.bad_words_ids)
