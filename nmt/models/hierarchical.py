"""Hierarchical attention: over the words of each sentence, and then over the sentences."""

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from nmt.attention import Attention, AttentionConfig, AttentionOutputs
from nmt.inputs import DocumentInput, InputType, SentenceWithContextInput
from nmt.models.base import ENCODERS, EmbeddingFunction, Encoder, EncoderOutput, TokenBatch
from nmt.models.encoder_wrapper import EncoderWrapperConfig, gather_rows, resize_layout
from nmt.models.pooling import PoolingConfig, SelfAttentivePooling
from nmt.models.recurrent_encoder import RecurrentEncoder
from nmt.ops import BatchLayout, Dropout, LayerNorm, Linear


@ENCODERS.register("hierarchical")
class HierarchicalEncoder(Encoder):
    """A sentence encoder whose tokens attend to the preceding sentences of the document (Miculicich et al., 2018).

        s_j = attend(h_t, the tokens of context sentence j)
        d_t = FFN(attend(h_t, s_j + the embedding of the distance of j))
        h_t <- h_t + sigmoid(W [h_t; d_t]) d_t

    h: (rows, output_dim), the output of `base`; the result has the same shape.
    The paper's gate interpolates between h_t and d_t. This one adds d_t, which is initially zero, so the output of a
    pretrained sentence-level model is unchanged when fine-tuning starts.
    """

    class Options(EncoderWrapperConfig):
        sentences: int = Field(default=3, ge=1, le=100)
        """Number of preceding sentences of the document to attend to."""
        heads: PositiveInt = 4
        """Number of attention heads at each level."""

        @property
        def source(self) -> InputType:
            return SentenceWithContextInput(self.sentences)

        def check(self, dim: int) -> None:
            super().check(dim)
            AttentionConfig(heads=self.heads).check_self_attention("encoder", self.output_dim(dim))

    def __init__(self, options: Options, dim: int, dropout: float) -> None:
        super().__init__()
        hidden_dim, attention = options.output_dim(dim), AttentionConfig(heads=options.heads)
        self.base = ENCODERS.build_component(options.base, dim, dropout)
        self.words, self.sentences = (
            Attention(attention, name, hidden_dim, hidden_dim, projected=True) for name in ("words", "sentences")
        )
        self.distances = nn.Parameter(torch.randn(options.sentences, hidden_dim) * hidden_dim**-0.5)
        self.feed_forward = nn.Sequential(
            Linear(hidden_dim, 2 * hidden_dim), nn.ReLU(), Linear(2 * hidden_dim, hidden_dim)
        )
        self.word_norm, self.sentence_norm, self.last_norm = (LayerNorm(hidden_dim) for _ in range(3))
        nn.init.zeros_(self.last_norm.weight)
        self.gate = Linear(2 * hidden_dim, hidden_dim)
        self.dropout = Dropout(dropout)

    def read(self, source: TokenBatch, embed: EmbeddingFunction, attention_outputs: AttentionOutputs) -> EncoderOutput:
        encoder_output = self.base.read(source, embed, attention_outputs)
        h = encoder_output.keys
        d = self.sentence_norm(self._attend_to_context(h, source, embed, attention_outputs))
        d = self.last_norm(d + self.feed_forward(d))
        gated_context = self.dropout(self.gate(torch.cat([h, d], dim=1)).sigmoid() * d)
        return encoder_output._replace(keys=h + gated_context, values=encoder_output.values + gated_context)

    def _attend_to_context(
        self, h: Tensor, source: TokenBatch, embed: EmbeddingFunction, attention_outputs: AttentionOutputs
    ) -> Tensor:
        """Return the (rows, output_dim) document context vector of each token state in `h`."""
        layout, context_outputs = source.layout, AttentionOutputs(attention_outputs.need_weights)
        # The first sentence of a document gets one empty context sentence.
        contexts = [encoder_input.context or [[]] for encoder_input in source.encoder_inputs]
        context_counts = np.array([len(context) for context in contexts])
        context_batch = TokenBatch.pack(
            [ids for context in contexts for ids in context], source.special_ids, layout.device, layout.pad_to_multiple
        )
        encoded = self.base.read(context_batch, embed, AttentionOutputs())

        # Word level: the tokens of a sentence are repeated as queries for each of its context sentences.
        query_layout = resize_layout(layout, layout.sequence_lengths.repeat(context_counts))
        padded_indices = layout.gather_indices.repeat(context_counts, axis=0)
        query_indices = padded_indices[padded_indices >= 0]
        keys = self.words.prepare_key_values(encoded.keys, encoded.values, encoded.layout, all_queries_at_once=True)
        s, _ = self.words(gather_rows(h, query_indices, query_layout), query_layout, keys, context_outputs)

        # Sentence level: each token is a separate sequence, whose keys are its summaries of the context sentences.
        token_layout = resize_layout(layout, np.ones(layout.token_count, int))
        key_layout = resize_layout(layout, context_counts.repeat(layout.sequence_lengths))
        order = np.argsort(query_indices, kind="stable")
        last_indices = key_layout.cumulative_lengths[1:].repeat(key_layout.sequence_lengths) - 1
        distances = last_indices - np.arange(key_layout.token_count)
        s = self.word_norm(gather_rows(s, order, key_layout)) + gather_rows(self.distances, distances, key_layout)
        keys = self.sentences.prepare_key_values(s, s, key_layout, all_queries_at_once=True)
        d, _ = self.sentences(h, token_layout, keys, context_outputs)

        if attention_outputs.need_weights:
            weights = {name: context_outputs.weights[name].mean(dim=(1, 2)) for name in ("words", "sentences")}
            word_weights = key_layout.pad_rows(gather_rows(weights["words"], order, key_layout))
            weights["words"] = nn.functional.pad(word_weights, (0,) * 5 + (layout.row_count - layout.token_count,))
            attention_outputs.hierarchical_weights |= {name: layout.pad_rows(rows) for name, rows in weights.items()}
        return d


@ENCODERS.register("document")
class DocumentEncoder(Encoder):
    """The hierarchical attention network, which outputs one vector per sentence of a document (Yang et al., 2016).

        s_i = sum over t of softmax(u . tanh(W h_it)) h_it
        output = BiGRU(s_1, ..., s_n)

    h: (tokens, output_dim), the output of `base` on each sentence; output: (sentences, output_dim).
    The decoder provides the attention over sentences. The summary is zero, so a recurrent decoder's first query is a
    learned constant, like the paper's context vector, and the decoder depends on the document only through attention.
    """

    class Options(EncoderWrapperConfig):
        @property
        def source(self) -> InputType:
            return DocumentInput()

        def check(self, dim: int) -> None:
            super().check(dim)
            _BIDIRECTIONAL_GRU.check(self.output_dim(dim))

    def __init__(self, options: Options, dim: int, dropout: float) -> None:
        super().__init__()
        hidden_dim = options.output_dim(dim)
        self.base = ENCODERS.build_component(options.base, dim, dropout)
        self.words = SelfAttentivePooling(PoolingConfig(slots=1, dim=hidden_dim, penalty=0), hidden_dim)
        self.sentences = RecurrentEncoder(_BIDIRECTIONAL_GRU, hidden_dim, dropout)

    def read(self, source: TokenBatch, embed: EmbeddingFunction, attention_outputs: AttentionOutputs) -> EncoderOutput:
        layout = source.layout
        group_indices = [encoder_input.get_group_indices() for encoder_input in source.encoder_inputs]
        groups = [np.array([*indices, max(indices, default=0)]) for indices in group_indices]  # EOS joins the last one
        sentence_lengths = [np.bincount(indices) for indices in groups]
        token_layout = resize_layout(layout, np.concatenate(sentence_lengths))
        sentence_layout = BatchLayout(list(map(len, sentence_lengths)), layout.device)
        pooled = self.words(self.base(embed(source.ids), token_layout, AttentionOutputs()), AttentionOutputs())
        encoder_output = self.sentences(pooled.values, sentence_layout, AttentionOutputs())

        assert pooled.pooling_weights is not None
        padded_groups = np.full(layout.gather_indices.shape, -1)
        padded_groups[layout.gather_indices >= 0] = np.concatenate(groups)
        is_in_sentence = layout.copy_to_device(padded_groups[:, None] == np.arange(sentence_layout.max_length)[:, None])
        weights = layout.pad_rows(token_layout.pack_rows(pooled.pooling_weights[:, 0]))[:, None] * is_in_sentence
        return encoder_output._replace(summary=torch.zeros_like(encoder_output.get_summary()), pooling_weights=weights)


_BIDIRECTIONAL_GRU = RecurrentEncoder.Options(type="recurrent", cell="gru")
