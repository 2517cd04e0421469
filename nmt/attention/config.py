"""The config of an attention module, and its validation."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, SerializeAsAny, model_validator

from nmt.attention.scores import SCORES, PerFeatureScore
from nmt.attention.windows import WINDOWS, AttentionOverAttention, HardAttentionWindow
from nmt.config import ComponentConfig, Config, Fraction


class AttentionConfig(Config):
    score: Annotated[SerializeAsAny[ComponentConfig], BeforeValidator(SCORES.parse_options)] = Field(
        default=ComponentConfig(type="scaled-dot")
    )
    """The score function of a query and a key."""
    window: Annotated[SerializeAsAny[ComponentConfig], BeforeValidator(WINDOWS.parse_options)] = Field(
        default=ComponentConfig(type="global")
    )
    """Which positions are attended to, and how their scores are normalized to weights."""
    heads: PositiveInt = 1
    """Number of attention heads, each with separate projections."""
    kv_heads: PositiveInt | None = None
    """Number of key-value heads, shared by the query heads: 1 is multi-query attention. Defaults to `heads`."""
    head_dim: PositiveInt | None = None
    """Dimension of each head's queries, keys and values. Defaults to the query dimension divided by `heads`."""
    hops: PositiveInt = 1
    """Number of attention passes over the same keys and values."""
    hop_update: Literal["add", "gated"] = "add"
    """How a hop's context vector updates the query: by addition, or through a GRU."""
    dropout: Fraction = 0.0
    """Dropout rate of the attention weights."""
    bias: bool = False
    """Add biases to the projections, which exist in a Transformer and in any attention with several heads."""

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        window = WINDOWS[self.window.type]
        if self.kv_heads and self.heads % self.kv_heads:
            raise ValueError(f"kv_heads ({self.kv_heads}) must divide heads ({self.heads}).")
        if issubclass(window, AttentionOverAttention) and self.hops > 1:
            raise ValueError(f"hops must be 1 with window {self.window.type}, but is {self.hops}.")
        if issubclass(SCORES[self.score.type], PerFeatureScore) and issubclass(
            window, HardAttentionWindow | AttentionOverAttention
        ):
            raise ValueError(
                f"window {self.window.type} requires one score per position, but score {self.score.type} returns one "
                "per feature. Choose another score or window."
            )
        return self

    @property
    def needs_projections(self) -> bool:
        """Whether queries, keys and values need linear layers to reach the dimension of the heads."""
        return self.heads > 1 or self.head_dim is not None

    def check_dimensions(self, key: str, query_dim: int, memory_dim: int, projected: bool = False) -> None:
        """Raise a `ValueError` that names the config `key` if `query_dim` or `memory_dim` does not fit this config."""
        if projected or self.needs_projections:
            if self.head_dim is None and query_dim % self.heads:
                raise ValueError(f"{key}.heads ({self.heads}) must divide the query dimension ({query_dim}).")
        elif query_dim != memory_dim:
            rule = f"equal dimensions of the queries ({query_dim}) and the encoder output ({memory_dim})"
            if SCORES[self.score.type].needs_equal_widths:
                raise ValueError(f"{key}.score {self.score.type} requires {rule}. Make them equal, or choose general.")
            if self.hops > 1 or self.hop_update == "gated":
                raise ValueError(
                    f"{key}.hops={self.hops} with hop_update={self.hop_update} requires {rule}. Make them equal."
                )

    def check_self_attention(self, key: str, dim: int) -> None:
        """Raise a `ValueError` that names the config `key` if this config is invalid for self-attention over `dim`."""
        self.check_dimensions(key, dim, dim, projected=True)
        if issubclass(WINDOWS[self.window.type], AttentionOverAttention):
            raise ValueError(f"{key}.window {self.window.type} supports only cross-attention. Choose another window.")
