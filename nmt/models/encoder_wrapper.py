"""Shared code of the encoders that wrap a sentence encoder to add a document level or a character level."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny
from torch import Tensor

from nmt.inputs import SENTENCE_INPUT
from nmt.models.base import ENCODERS, EncoderConfig
from nmt.ops import BatchLayout


class EncoderWrapperConfig(EncoderConfig):
    base: Annotated[SerializeAsAny[EncoderConfig], BeforeValidator(ENCODERS.parse_options)]
    """The sentence encoder: `recurrent`, `convolutional` or `transformer`, with its settings."""

    def output_dim(self, dim: int) -> int:
        return self.base.output_dim(dim)

    def check(self, dim: int) -> None:
        if self.base.source != SENTENCE_INPUT:
            raise ValueError(
                f"encoder.base must be a sentence encoder, but is {self.base.type}. "
                "Use recurrent, convolutional or transformer."
            )
        self.base.check(dim)


def resize_layout(layout: BatchLayout, sequence_lengths: Sequence[int] | np.ndarray) -> BatchLayout:
    """Return a layout of `sequence_lengths` with the device and the `pad_to_multiple` setting of `layout`."""
    return BatchLayout(sequence_lengths, layout.device, pad_to_multiple=layout.pad_to_multiple)


def gather_rows(rows: Tensor, indices: np.ndarray, layout: BatchLayout) -> Tensor:
    """Return `rows[indices]`, padded to `layout.row_count` rows. `indices` has one entry per token of `layout`."""
    return rows.index_select(0, layout.copy_to_device(np.pad(indices, (0, layout.row_count - layout.token_count))))
