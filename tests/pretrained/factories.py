"""Tiny, randomly initialized models of each pretrained family, built and saved by transformers."""

import shutil

import torch

from tests.tokenization.factories import build_tokenizer_directory

_T5_SIZES = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_heads": 2, "num_layers": 2, "num_decoder_layers": 1}
_T5_SIZES |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
_T5_V1_1_SETTINGS = _T5_SIZES | {"num_heads": 3, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
_FAIRSEQ_SIZES = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "max_position_embeddings": 128}
_FAIRSEQ_SIZES |= {"encoder_attention_heads": 2, "decoder_attention_heads": 1, "encoder_ffn_dim": 32}
_FAIRSEQ_SIZES |= {"decoder_ffn_dim": 16}
MODEL_KINDS = {  # the tokenizer family, and the config
    "t5": ("t5", _T5_SIZES),
    "t5-v1.1": ("t5", _T5_V1_1_SETTINGS),
    "madlad": ("madlad", _T5_V1_1_SETTINGS),
    "m2m-100": ("m2m100", _FAIRSEQ_SIZES),
    "nllb": ("nllb", _FAIRSEQ_SIZES),
    "bart": ("bart", _FAIRSEQ_SIZES),
    "mbart-50": ("mbart50", _FAIRSEQ_SIZES | {"scale_embedding": True, "activation_function": "relu"}),
}


def save_random_model(kind, directory, **overrides):
    """Write a model of `kind`, a key of `MODEL_KINDS`, to `directory`. Return transformers' model and tokenizer."""
    import transformers

    tokenizer_family, settings = MODEL_KINDS[kind]
    tokenizer, tokenizer_settings = build_tokenizer_directory(tokenizer_family, directory)
    shutil.rmtree(directory / "original")
    settings = settings | tokenizer_settings | overrides
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(transformers.AutoConfig.for_model(**settings))
    if not settings.get("tie_word_embeddings", True):  # transformers ties T5's output layer regardless of this setting
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 4)
    perturb_weights(model).save_pretrained(directory)
    return model.eval(), tokenizer


@torch.no_grad()
def perturb_weights(model):
    """Add noise to the weights of `model`, since biases of 0 and norm weights of 1 would mask swapped tensors."""
    for tensor in model.state_dict().values():
        tensor += 0.15 * torch.randn_like(tensor)
    return model
