"""The base classes of encoders and decoders, and the records that they exchange."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nmt.attention import AttentionOutputs, PaddedKeyValues
from nmt.config import ComponentConfig, Registry
from nmt.inputs import SENTENCE_INPUT, EncoderInput, InputType, Source, get_token_ids, to_encoder_input
from nmt.ops import BatchLayout
from nmt.tokenization import SpecialIds

ENCODERS: Registry["Encoder"] = Registry("encoder")
DECODERS: Registry["Decoder"] = Registry("decoder")
EmbeddingFunction = Callable[[Tensor], Tensor]


class TokenBatch(NamedTuple):
    """A batch of sentences, each ending in EOS, packed into one row per token."""

    ids: Tensor  # (rows,)
    layout: BatchLayout
    special_ids: SpecialIds
    sequences: Sequence[Source] = ()  # the `sentences` passed to `pack`, on the host

    @classmethod
    def pack(
        cls, sentences: Sequence[Source], special_ids: SpecialIds, device: torch.device, pad_to_multiple: bool = False
    ) -> "TokenBatch":
        """Append EOS to each of `sentences`, pack them and copy them to `device`.

        `pad_to_multiple` rounds the sizes up, so that fewer distinct shapes occur (see `BatchLayout`).
        """
        layout = BatchLayout([len(sentence) + 1 for sentence in sentences], device, pad_to_multiple=pad_to_multiple)
        ids = np.full(layout.row_count, special_ids.pad)
        is_end = np.zeros(layout.token_count, dtype=bool)
        is_end[layout.sequence_lengths.cumsum() - 1] = True
        ids[: layout.token_count][is_end] = special_ids.eos
        ids[: layout.token_count][~is_end] = np.concatenate([get_token_ids(sentence) for sentence in sentences])
        return cls(layout.copy_to_device(ids), layout, special_ids, sentences)

    @property
    def encoder_inputs(self) -> list[EncoderInput]:
        """The sentences with their side inputs, for an encoder that reads more than the token ids."""
        return [to_encoder_input(sentence) for sentence in self.sequences]

    def shift_right(self) -> Tensor:
        """Return the (rows,) decoder inputs for teacher forcing: BOS, then each sentence without its EOS."""
        return torch.where(self.layout.positions == 0, self.special_ids.bos, self.ids.roll(1))


class EncoderOutput(NamedTuple):
    """The output of every encoder, and the input of every decoder."""

    keys: Tensor  # (rows, dim)
    values: Tensor  # (rows, dim)
    layout: BatchLayout
    summary: Tensor | None = None  # (batch, dim), if the encoder computes a sentence vector
    pooling_weights: Tensor | None = None  # (batch, slots, source): the weights of each pooled slot

    def get_summary(self) -> Tensor:
        """Return one vector per sentence, (batch, dim): `summary` if it is set, and otherwise the mean of `values`."""
        if self.summary is not None:
            return self.summary
        return self.layout.pad_rows(self.values).sum(dim=1) / self.layout.lengths.clamp(min=1)[:, None]


class CrossAttentionCache(NamedTuple):
    """The decoding state of each source sentence, which all its hypotheses share."""

    keys: tuple[PaddedKeyValues, ...]  # one per cross-attention module of the decoder
    pooling_weights: Tensor | None


class DecoderState(NamedTuple):
    """The decoding state of each hypothesis. Each sentence has the same number of hypotheses, in consecutive rows."""

    position: int
    layers: Any  # a pytree of (hypotheses, ...) tensors, whose structure the decoder defines


class EncoderConfig(ComponentConfig):
    @property
    def source(self) -> InputType:
        """The input type of the encoder."""
        return SENTENCE_INPUT

    def output_dim(self, dim: int) -> int:
        """Return the dimension of the encoder output, given the embedding dimension `dim`."""
        return dim

    def check(self, dim: int) -> None:
        """Raise a `ValueError` if this config is invalid for the embedding dimension `dim`."""


class DecoderConfig(ComponentConfig):
    def check(self, dim: int, memory_dim: int) -> None:
        """Raise a `ValueError` if this config is invalid for `dim` and the encoder output dimension `memory_dim`."""


class Encoder(nn.Module):
    """The base class of encoders, which are constructed as `Encoder(options, dim, dropout)`.

    An encoder of token embeddings overrides `forward`. One that needs side inputs overrides `read`.
    """

    Options: ClassVar[type[EncoderConfig]]

    def forward(self, embedded: Tensor, layout: BatchLayout, attention_outputs: AttentionOutputs) -> EncoderOutput:
        """Encode the (rows, dim) token embeddings `embedded`, which are packed by `layout`."""
        raise NotImplementedError

    def read(self, source: TokenBatch, embed: EmbeddingFunction, attention_outputs: AttentionOutputs) -> EncoderOutput:
        """Encode `source`. `embed` maps (rows,) token ids to the model's (rows, dim) source embeddings."""
        return self(embed(source.ids), source.layout, attention_outputs)

    def embed_vocabulary(self, vocab_size: int) -> None:
        """Create any additional embedding tables of `vocab_size` rows. `Seq2Seq` calls this after construction."""

    @property
    def judges_attention(self) -> bool:
        """Whether the encoder has `attention_penalties`, which need weights and so disable fused attention."""
        return False

    def attention_penalties(self, alignment: Tensor) -> dict[str, Tensor]:
        """Return loss terms by name, given the (batch, target, source) cross-attention weights `alignment`."""
        raise NotImplementedError


def is_sentence_encoder(encoder_type: str) -> bool:
    """Return whether the encoder registered as `encoder_type` reads only token ids, without side inputs."""
    return ENCODERS[encoder_type].read is Encoder.read


class Decoder(nn.Module):
    """The base class of decoders, which are constructed as `Decoder(options, dim, memory_dim, dropout)`."""

    Options: ClassVar[type[DecoderConfig]]

    def start(self, encoder_output: EncoderOutput) -> tuple[tuple[PaddedKeyValues, ...], Any]:
        """Return the keys and values of `encoder_output` for each cross-attention module, and the initial state."""
        raise NotImplementedError

    def forward(
        self,
        embedded: Tensor,
        layout: BatchLayout,
        keys: tuple[PaddedKeyValues, ...],
        state: Any,
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, Any]:
        """Decode complete target sentences (teacher forcing), or one token of each hypothesis.

        embedded:    (rows, dim) the embeddings of the previous tokens, packed by `layout`
        keys, state: from `start`; after the first call, `state` is the one that the previous call returned
        Returns the (rows, dim) hidden states and the new state.
        """
        raise NotImplementedError
