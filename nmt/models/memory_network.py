"""The end-to-end memory network (Sukhbaatar et al., 2015)."""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from nmt.attention import SCORES, Attention, AttentionConfig, AttentionOutputs, Window
from nmt.config import ComponentConfig, Fraction
from nmt.inputs import InputType, QuestionAnsweringInput
from nmt.models.base import ENCODERS, EmbeddingFunction, Encoder, EncoderConfig, EncoderOutput, TokenBatch
from nmt.ops import MASK_VALUE, BatchLayout


@ENCODERS.register("memory")
class MemoryNetwork(Encoder):
    """Encodes a question by several hops of attention over the sentences of a story (Sukhbaatar et al., 2015).

        slot_i^k = sum over j of l_j E^k[x_ij] + T^k[age of i]
        u^0 = sum over j of l_j E^0[q_j]
        u^k = u^(k-1) + sum over i of softmax(u^(k-1) . slot_i^(k-1)) slot_i^k

    The output is the last u, (batch, dim). The values of one hop are the keys of the next, which the paper calls
    adjacent weight tying. E^0 is the model's source embedding.
    """

    class Options(EncoderConfig):
        hops: int = Field(default=3, ge=1, le=20)
        """Number of attention passes over the story."""
        sentences: int = Field(default=50, ge=1, le=1000)
        """Maximum number of story sentences. Older ones are dropped."""
        blanks: Fraction = 0.2
        """Probability that training inserts an empty slot after a sentence, to regularize the temporal embeddings."""
        linear_start: NonNegativeInt = 300
        """Number of initial batches in which the hops omit the softmax, to avoid poor local minima."""

        @property
        def source(self) -> InputType:
            return QuestionAnsweringInput(self.sentences)

    def __init__(self, options: Options, dim: int, dropout: float) -> None:
        super().__init__()
        self.options, self.dim = options, dim
        # `ages` holds the temporal embeddings T, before smoothing.
        self.ages = nn.Parameter(torch.randn(options.sentences + 1, (options.hops + 1) * dim) * 0.1)
        self.register_buffer("smoothing", build_smoothing_matrix(len(self.ages)), persistent=False)
        self.attention = Attention(AttentionConfig(score=SCORES.parse_options("dot")), "hop", dim, dim)
        self.attention.window = LinearStartWindow(options.linear_start)

    def embed_vocabulary(self, size: int) -> None:
        # `tables` holds E^1 to E^hops.
        self.tables = nn.Parameter(torch.randn(size, self.options.hops * self.dim) * self.dim**-0.5)

    def read(self, source: TokenBatch, embed: EmbeddingFunction, attention_outputs: AttentionOutputs) -> EncoderOutput:
        device, scale = source.layout.device, self.dim**-0.5  # `embed` returns unit variance, which is too large to sum
        # The first slot is empty, so that a hop can attend to no sentence.
        stories = [[[], *self._insert_empty_slots(question.context)] for question in source.encoder_inputs]
        sentences = TokenBatch.pack([ids for story in stories for ids in story], source.special_ids, device)
        slot_layout = BatchLayout(list(map(len, stories)), device)
        query_layout = BatchLayout.create_single_step(len(stories), 0, device)
        ages = np.concatenate([[0, *range(len(story) - 1, 0, -1)] for story in stories])

        embedded = torch.cat([embed(sentences.ids) * scale, nn.functional.embedding(sentences.ids, self.tables)], dim=1)
        slots = sum_with_position_encoding(embedded.unflatten(1, (-1, self.dim)), sentences.layout)
        slots = slots + self.get_temporal_embeddings().index_select(0, slot_layout.copy_to_device(ages)).view_as(slots)
        u = sum_with_position_encoding(embed(source.ids)[:, None] * scale, source.layout)[:, 0]
        hops = [AttentionOutputs(attention_outputs.need_weights) for _ in range(self.options.hops)]
        for k, hop in enumerate(hops):
            key_values = self.attention.prepare_key_values(slots[:, k], slots[:, k + 1], slot_layout)
            u = u + self.attention(u, query_layout, key_values, hop)[0]
        if self.training:
            self.attention.window.get_buffer("left").sub_(1)
        if attention_outputs.need_weights:
            attention_outputs.hierarchical_weights["hops"] = torch.cat(
                [hop.weights["hop"][:, 0] for hop in hops], dim=1
            )
        return EncoderOutput(u, u, query_layout, summary=u)

    def get_temporal_embeddings(self) -> Tensor:
        """Return T, (ages, (hops + 1) * dim). Unlike the paper's, it is smoothed, so that order generalizes by age."""
        return self.get_buffer("smoothing").to(self.ages.dtype) @ self.ages

    def _insert_empty_slots(self, story: Sequence[list[int]]) -> Sequence[list[int]]:
        if self.training and self.options.blanks:
            insertion_mask = (torch.rand(len(story)) < self.options.blanks).tolist()
            story = [
                slot
                for ids, is_inserted in zip(story, insertion_mask, strict=True)
                for slot in (ids, [])[: 1 + is_inserted]
            ]
        return story[-self.options.sentences :]


class LinearStartWindow(Window):
    """Linear start (Sukhbaatar et al., 2015): weights are scores / 10 for `batch_count` batches, then the softmax."""

    left: Tensor  # the number of remaining batches

    def __init__(self, batch_count: int) -> None:
        super().__init__(ComponentConfig(type="linear-start"), 0)
        self.register_buffer("left", torch.tensor(batch_count))

    def forward(self, scores: Tensor, offsets: Tensor) -> Tensor:
        return torch.where(self.left > 0, scores * (scores > MASK_VALUE / 2) / 10, super().forward(scores, offsets))


def build_smoothing_matrix(age_count: int) -> Tensor:
    """Return an (age_count, age_count) Gaussian kernel over log-age, which smooths older ages more."""
    # Averaging shrinks the embeddings and slows their learning, and the factor 2 compensates for that.
    log_ages = (torch.arange(age_count) + 3).log()
    return 2 * (-(((log_ages[:, None] - log_ages) / 0.35) ** 2)).softmax(dim=1)


def sum_with_position_encoding(embedded: Tensor, layout: BatchLayout) -> Tensor:
    """Sum the (rows, tables, d) `embedded` of each sentence of `layout` to (batch, tables, d).

    Feature k of word j of J has the weight l_kj = (1 - j / J) - (k / d) (1 - 2 j / J).
    """
    j = ((layout.positions[: layout.token_count] + 1) / layout.lengths[layout.sentence_indices])[:, None, None]
    k = torch.arange(1, embedded.size(2) + 1, device=layout.device) / embedded.size(2)
    weighted = embedded[: layout.token_count] * ((1 - j) - k * (1 - 2 * j)).to(embedded.dtype)
    return embedded.new_zeros(layout.batch_size, *embedded.shape[1:]).index_add(0, layout.sentence_indices, weighted)
