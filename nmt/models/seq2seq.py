"""The sequence-to-sequence model: embeddings, an encoder, a decoder and the output layer."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import torch
from pydantic import BeforeValidator, PositiveInt, SerializeAsAny, model_validator
from torch import Tensor, nn

from nmt.attention import WINDOWS, AttentionOutputs, get_cross_attention_weights
from nmt.attention.windows import NestedWindow
from nmt.config import Config, Fraction, ValueOrAuto
from nmt.inputs import CharacterInput, InputType
from nmt.models.base import (
    DECODERS,
    ENCODERS,
    CrossAttentionCache,
    DecoderConfig,
    DecoderState,
    EncoderConfig,
    EncoderOutput,
    TokenBatch,
)
from nmt.models.pooling import PoolingConfig, SelfAttentivePooling
from nmt.ops import BatchLayout, Dropout, cross_entropy
from nmt.ops.dropout import ScheduledDropoutRate
from nmt.ops.linear import create_embedding_matrix, skip_weight_initialization
from nmt.tokenization import SpecialIds


class ModelConfig(Config):
    encoder: Annotated[SerializeAsAny[EncoderConfig], BeforeValidator(ENCODERS.parse_options)]
    """`recurrent`, `convolutional`, `transformer`, `hierarchical`, `document`, `nested`, `memory` or `image`."""
    decoder: Annotated[SerializeAsAny[DecoderConfig], BeforeValidator(DECODERS.parse_options)]
    """`bahdanau`, `luong`, `convolutional` or `transformer`."""
    dim: PositiveInt = 256
    """Dimension of the embeddings, of the decoder output, and of the hidden states of a Transformer."""
    dropout: ValueOrAuto[Fraction] = "auto"
    """Dropout rate of embeddings, layer outputs and residual branches. `auto` increases from 0 with the epoch count."""
    tie_embeddings: bool | Literal["input"] = True
    """Share one matrix between the source embeddings, the target embeddings and, unless `input`, the output layer."""
    scale_embeddings: bool = True
    """Multiply the source and target embeddings by the square root of `dim`."""
    output_bias: bool = True
    """Add a learned bias to the logits."""
    pooling: PoolingConfig | None = None
    """Pool the encoder output into a fixed number of slots, to which the decoder attends instead."""

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        self.encoder.check(self.dim)
        self.decoder.check(self.dim, self.encoder.output_dim(self.dim))
        if self.pooling and not self.has_attention:
            raise ValueError("pooling requires attention, but decoder.attention is none. Set it, or remove pooling.")
        return self

    @model_validator(mode="after")
    def _check_input_type(self) -> Self:
        attention, encoder = getattr(self.decoder, "attention", None), f"encoder {self.encoder.type}"
        if not attention and not self.input_type.is_sentence:
            raise ValueError(f"{encoder} requires attention, but decoder.attention is none. Set decoder.attention.")
        is_nested = isinstance(self.input_type, CharacterInput)
        if is_nested and not (attention and issubclass(WINDOWS[attention.window.type], NestedWindow)):
            window = attention.window.type if attention else "none"
            raise ValueError(f"{encoder} requires decoder.attention.window to be nested, but it is {window}.")
        if self.pooling and (is_nested or not self.input_type.is_sentence):
            raise ValueError(f"pooling would discard the structure of the output of {encoder}. Remove pooling.")
        return self

    @property
    def input_type(self) -> InputType:
        return self.encoder.source

    @property
    def supports_word_alignment(self) -> bool:
        """Whether the cross-attention aligns the words of a source sentence with those of its translation."""
        return self.has_attention and self.input_type.is_sentence

    @property
    def has_attention(self) -> bool:
        """Whether the decoder has cross-attention."""
        return getattr(self.decoder, "attention", None) is not None


class LossOutput(NamedTuple):
    total: Tensor  # the training objective, summed over the batch
    log_probs: Tensor  # (tokens,) of the target's tokens
    auxiliary_losses: dict[str, Tensor]  # the terms of the total besides the cross-entropy


class Seq2Seq(nn.Module):
    """An encoder-decoder model over `vocab_size` tokens, with the `special_ids` of its tokenizer.

        logits_t = E decoder(y_<t, encoder(x)) + b

    E: (vocab_size, dim) the output embeddings. Input embeddings are multiplied by `embedding_scale`.
    """

    def __init__(self, config: ModelConfig, vocab_size: int, special_ids: SpecialIds) -> None:
        super().__init__()
        self.config, self.special_ids = config, special_ids
        dim, memory_dim = config.dim, config.encoder.output_dim(config.dim)
        self.embedding_scale = dim**0.5 if config.scale_embeddings else 1.0
        # One matrix for source, target and output; or the input and the output matrix; or all three.
        matrix_count = {True: 1, "input": 2, False: 3}[config.tie_embeddings]
        self.embeddings = nn.ParameterList(create_embedding_matrix(vocab_size, dim) for _ in range(matrix_count))
        if config.output_bias:
            self.output_bias = nn.Parameter(torch.zeros(vocab_size))
        else:  # a constant, which is neither trained nor stored
            self.register_buffer("output_bias", torch.zeros(vocab_size), persistent=False)
        dropout = ScheduledDropoutRate(0.2) if config.dropout == "auto" else config.dropout
        self.encoder = ENCODERS.build_component(config.encoder, dim, dropout)
        self.encoder.embed_vocabulary(vocab_size)
        self.pooling = config.pooling and SelfAttentivePooling(config.pooling, memory_dim)
        self.decoder = DECODERS.build_component(config.decoder, dim, memory_dim, dropout)

    @classmethod
    def build_uninitialized(cls, config: ModelConfig, vocab_size: int, special_ids: SpecialIds) -> Self:
        """Return a model with uninitialized weights, for loading a state dict. The global RNG state is preserved."""
        with torch.random.fork_rng(devices=[]), skip_weight_initialization():
            return cls(config, vocab_size, special_ids)

    @property
    def device(self) -> torch.device:
        return self.output_bias.device

    def set_dropout(self, rate: float) -> None:
        """Set the `rate` of each dropout module that `model.dropout: auto` schedules."""
        for module in self.modules():
            if isinstance(module, Dropout) and module.is_scheduled:
                module.set_rate(rate)

    def encode_and_init_state(
        self, source: TokenBatch, attention_outputs: AttentionOutputs | None = None
    ) -> tuple[CrossAttentionCache, DecoderState]:
        """Encode `source`. Return its cross-attention cache, and a state with one empty hypothesis per sentence."""
        attention_outputs = attention_outputs or AttentionOutputs()
        encoder_output = self.encoder.read(
            source, lambda ids: self._embed_tokens(ids, self.embeddings[0]), attention_outputs
        )
        attention_outputs.encoder_output = encoder_output
        if self.pooling:
            encoder_output = self.pooling(encoder_output, attention_outputs)
        keys, layers = self.decoder.start(encoder_output)
        return CrossAttentionCache(keys, encoder_output.pooling_weights), DecoderState(0, layers)

    def decode_step(
        self, token_ids: Tensor, cache: CrossAttentionCache, state: DecoderState, return_attention: bool = False
    ) -> tuple[Tensor, DecoderState, Tensor | None]:
        """Decode one step, given the (hypotheses,) `token_ids` that were generated last.

        Returns the (hypotheses, dim) hidden states, the new state, and the (hypotheses, source) attention weights if
        `return_attention` is set.
        """
        layout = BatchLayout.create_single_step(len(token_ids), state.position, self.device)
        attention_outputs = AttentionOutputs(return_attention)
        hidden_states, state = self.decode(token_ids, layout, cache, state, attention_outputs)
        return hidden_states, state, average_last_cross_attention(attention_outputs) if return_attention else None

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        """Return the (..., vocab_size) logits of the (..., dim) `hidden_states`."""
        return nn.functional.linear(hidden_states, *self._get_output_layer())

    def forward(
        self, source: TokenBatch, target: TokenBatch, attention_outputs: AttentionOutputs | None = None
    ) -> Tensor:
        """Return the (rows, dim) hidden states that predict each token of `target` under teacher forcing."""
        attention_outputs = attention_outputs or AttentionOutputs()
        token_ids = target.shift_right()
        cache, state = self.encode_and_init_state(source, attention_outputs)
        return self.decode(token_ids, target.layout, cache, state, attention_outputs)[0]

    def compute_per_position_logits(
        self, encoder_output: EncoderOutput, target: TokenBatch, target_prefix: Sequence[int] = ()
    ) -> Tensor:
        """Return the (batch, target, source) logits of the `target` tokens, given each source position alone.

        The logits are those of the first step after BOS and the forced token ids of `target_prefix`.
        """
        step_layout = BatchLayout.create_single_step(encoder_output.layout.row_count, 0, self.device)
        keys, layers = self.decoder.start(EncoderOutput(encoder_output.keys, encoder_output.values, step_layout))
        cache, state = CrossAttentionCache(keys, None), DecoderState(0, layers)
        for token_id in (self.special_ids.bos, *target_prefix):
            token_ids = torch.full((step_layout.row_count,), token_id, device=self.device)
            hidden_states, state, _ = self.decode_step(token_ids, cache, state)
        target_embeddings = target.layout.pad_rows(self.embeddings[-1][target.ids])
        return target_embeddings @ encoder_output.layout.pad_rows(hidden_states).mT

    def compute_loss(
        self,
        source: TokenBatch,
        target: TokenBatch,
        label_smoothing: float = 0.0,
        negative_sample_count: int = 0,
        r_drop_weight: float = 0.0,
        alignment_targets: Tensor | None = None,
    ) -> LossOutput:
        """Return the training loss of `target` given `source`.

        label_smoothing, negative_sample_count: as in `cross_entropy`
        r_drop_weight:     weight of the R-Drop term; if not 0, each sentence must occur twice, consecutively
        alignment_targets: (batch, target, source) weighted targets for the first cross-attention head of the last layer
        """
        attention_outputs = AttentionOutputs(alignment_targets is not None or self.encoder.judges_attention)
        layout = target.layout
        hidden_states, ids = self(source, target, attention_outputs), target.ids
        if pair_permutation := r_drop_weight and layout.get_r_drop_permutation():
            hidden_states, ids = pair_permutation.forward(hidden_states), pair_permutation.forward(ids)
        output_layer, ids = self._get_output_layer(), ids[: layout.token_count]
        total, log_probs = cross_entropy(
            hidden_states, *output_layer, ids, label_smoothing, negative_sample_count, r_drop_weight, layout.row_mask
        )
        if pair_permutation:
            log_probs = nn.functional.pad(log_probs, (0, layout.row_count - layout.token_count))
            log_probs = pair_permutation.backward(log_probs)[: layout.token_count]
        auxiliary_losses = attention_outputs.compute_auxiliary_losses(log_probs, layout)
        if alignment_targets is not None:
            weights = get_cross_attention_weights(attention_outputs.weights)[-1]
            head_weights = layout.pad_rows(weights[:, -1, 0, : alignment_targets.size(2)]).float()
            auxiliary_losses["alignment"] = -(alignment_targets * (head_weights + 1e-6).log()).sum()
        if self.encoder.judges_attention:
            auxiliary_losses |= self.encoder.attention_penalties(
                layout.pad_rows(average_last_cross_attention(attention_outputs)).float()
            )
        return LossOutput(sum(auxiliary_losses.values(), total), log_probs, auxiliary_losses)

    def decode(
        self,
        token_ids: Tensor,
        layout: BatchLayout,
        cache: CrossAttentionCache,
        state: DecoderState,
        attention_outputs: AttentionOutputs,
    ) -> tuple[Tensor, DecoderState]:
        """Return the (rows, dim) hidden states and the new state, given the (rows,) decoder inputs `token_ids`."""
        embedded = self._embed_tokens(token_ids, self.embeddings[0 if self.config.tie_embeddings else 1])
        hidden_states, layers = self.decoder(embedded, layout, cache.keys, state.layers, attention_outputs)
        if cache.pooling_weights is not None:
            _map_slot_weights_to_source(attention_outputs, layout, cache.pooling_weights)
        return hidden_states, DecoderState(state.position + layout.max_length, layers)

    def _get_output_layer(self) -> tuple[Tensor, Tensor]:
        """Return the output weight and bias. Mixed precision casts only parameters, so a constant bias is cast here."""
        weight = self.embeddings[-1]
        return weight, self.output_bias.to(weight.dtype)

    def _embed_tokens(self, ids: Tensor, table: Tensor) -> Tensor:
        return nn.functional.embedding(ids, table) * self.embedding_scale


def average_last_cross_attention(attention_outputs: AttentionOutputs) -> Tensor:
    """Return the (rows, source) cross-attention weights of the last decoder layer, averaged over hops and heads."""
    return get_cross_attention_weights(attention_outputs.weights)[-1].mean(dim=(1, 2))


def _map_slot_weights_to_source(
    attention_outputs: AttentionOutputs, layout: BatchLayout, pooling_weights: Tensor
) -> None:
    """Multiply the stored cross-attention weights over slots by the (batch, slots, source) `pooling_weights`."""
    for name, weights in attention_outputs.weights.items():
        if name.startswith("cross"):
            padded_weights = layout.pad_rows(weights)
            source_weights = padded_weights.reshape(len(pooling_weights), -1, padded_weights.size(-1)) @ pooling_weights
            attention_outputs.weights[name] = layout.pack_rows(source_weights.view(*padded_weights.shape[:-1], -1))
