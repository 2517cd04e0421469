"""A Transformer with constructed weights, for tests that need to know what the model outputs.

Target token t is source token t, looked up in `DICTIONARY` and otherwise copied. The cross-attention is diagonal.
"""

import math

import numpy as np
import torch

from nmt.config import parse_config
from nmt.io.files import get_bundled_path
from nmt.models import Seq2Seq
from nmt.storage.metadata import ModelMetadata
from nmt.tokenization import SentencePieceTokenizer, TokenizerConfig
from nmt.translation import Translator

DICTIONARY = {"The": "Der", "dog": "Hund", "sees": "sieht", "a": "eine", "cat": "Katze"}
SECOND_BEST_TRANSLATIONS = {"dog": "Köter"}
"""The second most probable translation of a source word."""
OPTIONAL_SUFFIX = "Wauwau"
"""The second most probable token where the translation would end."""

# A hidden state is [token code, position code]. Both have zero mean and a constant norm, so layer normalization only
# multiplies them by a constant.
CODE_DIM, POSITION_DIM = 124, 4
DIM = CODE_DIM + POSITION_DIM
MAX_LENGTH = 100
BEST_LOGIT, SECOND_BEST_LOGIT = 40, 32
QUERY_SCALE = 1e4  # makes the softmax over positions one-hot


def build_dictionary_translator():
    words = [*DICTIONARY.values(), *SECOND_BEST_TRANSLATIONS.values(), OPTIONAL_SUFFIX]
    lines = (get_bundled_path("data") / "test.en").read_text("utf-8").splitlines()
    # The repetitions make each word a single token.
    tokenizer = SentencePieceTokenizer.train([*lines, *words * 10], TokenizerConfig(vocab_size=2000))
    stack_settings = {"type": "transformer", "layers": 1, "feed_forward_dim": 16, "positions": "learned"}
    decoder = stack_settings | {"attention": {"heads": 1}}
    model_settings = {"dim": DIM, "dropout": 0, "tie_embeddings": False, "encoder": stack_settings, "decoder": decoder}
    settings = {"source_lang": "en", "target_lang": "de", "search": {}, "max_length": MAX_LENGTH}
    metadata = parse_config(ModelMetadata, settings | {"model": model_settings})
    model = Seq2Seq(metadata.model, len(tokenizer), tokenizer.special_ids)
    set_weights(model, tokenizer)
    return Translator(model, tokenizer, metadata)


@torch.no_grad()
def set_weights(model, tokenizer):
    for name, parameter in model.named_parameters():
        parameter.fill_(name.endswith("norm.weight"))

    signs = np.tile([1.0, -1.0], (len(tokenizer), CODE_DIM // 2))
    codes = torch.from_numpy(np.random.default_rng(0).permuted(signs, axis=1))
    source_embeddings, _, output_embeddings = model.embeddings
    source_embeddings[:, :CODE_DIM] = codes / DIM**0.5
    output_embeddings[:, :CODE_DIM] = build_logit_table(tokenizer) @ codes / CODE_DIM

    # The angles span half a circle, so a step after the source's end attends to its last token, EOS.
    for stack in (model.encoder, model.decoder):
        table = stack.positions.table.weight
        angles = (torch.arange(len(table)) * math.pi / MAX_LENGTH).clamp(max=math.pi)
        position_codes = torch.stack([angles.cos(), -angles.cos(), angles.sin(), -angles.sin()], dim=1)
        table[:, CODE_DIM:] = position_codes * (POSITION_DIM / 2 / DIM) ** 0.5

    attention, is_position = model.decoder.layers[0].attention, (torch.arange(DIM) >= CODE_DIM).float()
    attention.query.weight.copy_(is_position.diag() * QUERY_SCALE)
    attention.key.weight.copy_(is_position.diag())
    attention.value.weight.copy_((1 - is_position).diag())
    attention.output.weight.copy_(torch.eye(DIM))


def build_logit_table(tokenizer):
    """Return the (target tokens, source tokens) logits, before noise from the correlation of the token codes."""

    def get_token_id(word):
        ((token_id,),) = tokenizer.encode([word])
        return token_id

    table = BEST_LOGIT * torch.eye(len(tokenizer), dtype=torch.float64)
    for translations, logit in ((DICTIONARY, BEST_LOGIT), (SECOND_BEST_TRANSLATIONS, SECOND_BEST_LOGIT)):
        for source_word, target_word in translations.items():
            source_id, target_id = get_token_id(source_word), get_token_id(target_word)
            table[[source_id, target_id]] = 0
            table[target_id, source_id] = logit
    table[get_token_id(OPTIONAL_SUFFIX)] = 0
    table[get_token_id(OPTIONAL_SUFFIX), tokenizer.special_ids.eos] = SECOND_BEST_LOGIT
    return table
