"""The tokenized form of a source: token ids, with side inputs for the encoders that need them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

type TokenIds = Sequence[int] | np.ndarray


@dataclass(frozen=True, slots=True)
class EncoderInput:
    """The token ids of a source (without EOS) and its side inputs. `len` returns the token count."""

    token_ids: TokenIds
    context: Sequence[list[int]] = ()
    """The token ids of the preceding sentences, oldest first."""
    groups: Sequence[int] = ()
    """For each token, the index of its sentence or word. If empty, all tokens belong to group 0."""
    words: Sequence[str] = ()
    """The text of each word in `groups`."""
    load_array: Callable[[], np.ndarray] | None = None
    """Returns the pixels or features, which are too large to keep in memory for a corpus."""

    def __len__(self) -> int:
        return len(self.token_ids)

    def get_group_indices(self) -> Sequence[int]:
        """Return the group index of each token, also if `groups` is empty."""
        return self.groups or [0] * len(self)


type Source = TokenIds | EncoderInput
"""A tokenized source. One without side inputs is passed as its token ids, so that it allocates nothing else."""


def get_token_ids(source: Source) -> TokenIds:
    """Return the token ids of `source`, without copying them."""
    return source.token_ids if isinstance(source, EncoderInput) else source


def to_encoder_input(source: Source) -> EncoderInput:
    """Return `source` as an `EncoderInput`. Token ids get empty side inputs."""
    return source if isinstance(source, EncoderInput) else EncoderInput(source)


def truncate_input(source: Source, max_length: int) -> Source:
    """Return the first `max_length` tokens of `source`, with their groups and words."""
    if not isinstance(source, EncoderInput):
        return source[:max_length]
    groups = source.groups[:max_length]
    words = source.words[: len(set(groups))]
    return replace(source, token_ids=source.token_ids[:max_length], groups=groups, words=words)
