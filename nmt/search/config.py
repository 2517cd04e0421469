"""Beam search and sampling settings."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from nmt.config import Config


class SearchConfig(Config):
    beam: Annotated[int, Field(ge=1, le=1000)] = 4
    """Beam size; 1 is greedy search."""
    n_best: Annotated[int, Field(ge=1, le=1000)] = 1
    """Number of hypotheses returned per sentence."""
    length_penalty: Annotated[float, Field(ge=0, le=10)] = 1.0
    """Exponent of the length in `score = log_prob / length ** length_penalty`."""
    coverage_penalty: Annotated[float, Field(ge=0)] = 0.0
    """Weight of the sum over source tokens of log(min(total attention, 1)) in the score (Wu et al., 2016)."""
    max_length_ratio: Annotated[float, Field(ge=0, le=100)] = 3.0
    """Maximum number of target tokens per source token; `max_length_margin` is added."""
    max_length_margin: Annotated[int, Field(ge=1, le=10_000)] = 10
    """Number of target tokens allowed in addition to `max_length_ratio` times the source length."""
    temperature: Annotated[float, Field(ge=0.001, le=1000)] | None = None
    """Sampling temperature. If set, translation draws `n_best` samples instead of running beam search."""
    top_k: PositiveInt | None = None
    """If set, translation samples from the `top_k` most probable tokens."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """If set, translation samples from the smallest token set with cumulative probability `top_p`."""
    seed: NonNegativeInt | None = None
    """Random seed for reproducible sampling."""

    @property
    def is_sampling(self) -> bool:
        return bool(self.temperature or self.top_k or self.top_p)

    @model_validator(mode="after")
    def _check_n_best(self) -> Self:
        if self.n_best > self.beam and not self.is_sampling:
            raise ValueError(f"n_best ({self.n_best}) must not exceed beam ({self.beam}). Increase beam.")
        return self
