"""Batches padded to fixed sizes, and the models that accept them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nmt.attention.windows import HardAttentionWindow
from nmt.inputs import Source
from nmt.models.base import TokenBatch
from nmt.models.convolutional import ConvolutionalEncoder
from nmt.models.recurrent_encoder import RecurrentEncoder
from nmt.models.seq2seq import Seq2Seq
from nmt.models.transformer import TransformerEncoder
from nmt.ops.batch_layout import copy_to_device
from nmt.ops.static_layout import StaticLayout
from nmt.tokenization import SpecialIds


class BatchShape(NamedTuple):
    """The fixed sizes of a `StaticLayout`."""

    sentence_count: int
    row_count: int
    max_length: int


class StaticBatch(NamedTuple):
    """One side of a batch as a pytree, which a `GraphedFunction` can take as an argument."""

    token_ids: Tensor  # (row_count,)
    lengths: Tensor  # (sentence_count,)
    max_length: int
    special_ids: SpecialIds

    @classmethod
    def pack(
        cls, sentences: Sequence[Source], special_ids: SpecialIds, shape: BatchShape, device: torch.device
    ) -> Self:
        """Append EOS to each of `sentences`, pack them, pad them to `shape` and start their copy to `device`."""
        packed = TokenBatch.pack(sentences, special_ids, torch.device("cpu"))
        assert packed.layout.row_count < shape.row_count and packed.layout.max_length <= shape.max_length
        values = np.zeros(shape.row_count + shape.sentence_count, np.int64)
        values[: packed.layout.row_count] = packed.ids.numpy()
        values[shape.row_count :][: len(sentences)] = packed.layout.sequence_lengths
        token_ids, lengths = copy_to_device(values, device).split([shape.row_count, shape.sentence_count])
        return cls(token_ids, lengths, shape.max_length, special_ids)

    def to_token_batch(self) -> TokenBatch:
        """Return a `TokenBatch` of the same tensors, with a `StaticLayout`."""
        layout = StaticLayout(self.lengths, len(self.token_ids), self.max_length)
        return TokenBatch(self.token_ids, layout, self.special_ids)


def supports_static_batches(model: Seq2Seq) -> bool:
    """Return whether `model` gives the same result on a `StaticBatch`, and can be captured in a CUDA graph.

    The other encoders read host arrays, and the losses of pooling and hard attention would count the empty sentences.
    A plugin may keep state in Python, which a graph would not update.
    """
    return (
        type(model.encoder) in (TransformerEncoder, RecurrentEncoder, ConvolutionalEncoder)
        and model.pooling is None
        and all(
            type(module).__module__.startswith(("nmt.", "torch.nn.")) and not isinstance(module, HardAttentionWindow)
            for module in model.modules()
        )
    )
