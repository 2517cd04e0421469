"""The word-level and character-level encoder for nested attention (Ji et al., 2017)."""

import numpy as np
import torch
from torch import nn

from nmt.attention import AttentionOutputs
from nmt.attention.key_values import NestedLayout
from nmt.inputs import CharacterInput, InputType
from nmt.models.base import ENCODERS, EmbeddingFunction, Encoder, EncoderOutput, TokenBatch
from nmt.models.encoder_wrapper import EncoderWrapperConfig, gather_rows, resize_layout
from nmt.models.recurrent_encoder import RecurrentEncoder
from nmt.ops import LayerNorm, Linear

CHARACTER_VOCAB_SIZE, CHARACTER_DIM = 2048, 32  # code points are embedded modulo CHARACTER_VOCAB_SIZE
EOS_CHARACTER = "\0"  # the character sequence of EOS


@ENCODERS.register("nested")
class NestedEncoder(Encoder):
    """Encodes the tokens of a sentence and the characters of its words (Ji et al., 2017).

        c = BiGRU(the characters of word w)
        h = base(the embedding of each token + W (the final states of c for its word))

    The output is (tokens + characters, output_dim): for each sentence, h and then LayerNorm(c), in a `NestedLayout`.
    """

    class Options(EncoderWrapperConfig):
        @property
        def source(self) -> InputType:
            return CharacterInput()

        def check(self, dim: int) -> None:
            super().check(dim)
            _build_character_encoder_options(self.output_dim(dim)).check(dim)

    def __init__(self, options: Options, dim: int, dropout: float) -> None:
        super().__init__()
        hidden_dim = options.output_dim(dim)
        self.base = ENCODERS.build_component(options.base, dim, dropout)
        self.characters = nn.Embedding(CHARACTER_VOCAB_SIZE, CHARACTER_DIM)
        # `speller` is the character encoder, and `word` projects its final states to a word embedding.
        self.speller = RecurrentEncoder(_build_character_encoder_options(hidden_dim), CHARACTER_DIM, dropout)
        self.word = Linear(hidden_dim, dim)
        self.norm = LayerNorm(hidden_dim)

    def read(self, source: TokenBatch, embed: EmbeddingFunction, attention_outputs: AttentionOutputs) -> EncoderOutput:
        layout = source.layout
        sentences = [[*encoder_input.words, EOS_CHARACTER] for encoder_input in source.encoder_inputs]
        distinct_words = dict.fromkeys(word for words in sentences for word in words)  # each is encoded once
        word_to_id = {word: word_id for word_id, word in enumerate(distinct_words)}
        character_layout = resize_layout(layout, [len(word) for word in distinct_words])
        character_ids = np.array([ord(character) % CHARACTER_VOCAB_SIZE for character in "".join(distinct_words)])
        embedded = gather_rows(self.characters.weight, character_ids, character_layout)
        character_output = self.speller(embedded, character_layout, AttentionOutputs())

        token_word_ids, row_indices, groups = [], [], []
        for encoder_input, words, offset in zip(
            source.encoder_inputs, sentences, layout.cumulative_lengths, strict=False
        ):
            word_ids = np.array([word_to_id[word] for word in words])
            token_groups = np.array([*encoder_input.get_group_indices(), len(words) - 1])
            character_rows = character_layout.gather_indices[word_ids]
            token_word_ids.append(word_ids[token_groups])
            row_indices += [
                offset + np.arange(len(token_groups)),
                layout.row_count + character_rows[character_rows >= 0],
            ]
            groups.append(np.concatenate([token_groups, ~np.nonzero(character_rows >= 0)[0]]))

        word_embeddings = gather_rows(self.word(character_output.get_summary()), np.concatenate(token_word_ids), layout)
        encoder_output = self.base(embed(source.ids) + word_embeddings, layout, attention_outputs)
        nested_layout = NestedLayout(groups, layout.device, layout.pad_to_multiple)
        character_states = self.norm(character_output.values)
        keys, values = (
            gather_rows(torch.cat([rows, character_states]), np.concatenate(row_indices), nested_layout)
            for rows in encoder_output[:2]
        )
        return encoder_output._replace(keys=keys, values=values, layout=nested_layout)


def _build_character_encoder_options(hidden_dim: int) -> RecurrentEncoder.Options:
    return RecurrentEncoder.Options(type="recurrent", cell="gru", dim=hidden_dim)
