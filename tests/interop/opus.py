"""Tiny Marian models built with transformers, with the file layout of converted OPUS-MT models.

Each side has a separate SentencePiece model, with the default normalization and no byte fallback. The vocabulary has
`</s>` and `<unk>` first, then the pieces in a different order from those models, and `<pad>` last. The decoder start
token is `<pad>`, whose embedding is zero.
"""

import io
import json
import random
from functools import cache

import torch
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from transformers import GenerationConfig, MarianConfig, MarianMTModel, MarianTokenizer

from nmt.io.files import get_bundled_path

LANGUAGE_TAGS = [">>deu<<", ">>eng<<"]


def read_sample_pairs(split):
    return [(get_bundled_path("data") / f"{split}.{lang}").read_text("utf-8").splitlines() for lang in ("en", "de")]


@cache
def train_sentencepiece_models():
    models = []
    for lines in read_sample_pairs("train"):
        model = io.BytesIO()
        options = {"vocab_size": 200, "hard_vocab_limit": False, "num_threads": 1, "minloglevel": 2}
        SentencePieceTrainer.train(sentence_iterator=iter(lines[:600]), model_writer=model, **options)
        models.append(model.getvalue())
    return models


def write_tokenizer(model_directory, separate_vocabs, tags):
    model_directory.mkdir(parents=True, exist_ok=True)
    side_pieces = []
    for side, model in zip(("source", "target"), train_sentencepiece_models(), strict=True):
        (model_directory / f"{side}.spm").write_bytes(model)
        processor = SentencePieceProcessor(model_proto=model)
        side_pieces.append(processor.id_to_piece(list(range(3, len(processor)))))
    files = (
        {"vocab.json": side_pieces[0], "target_vocab.json": side_pieces[1]}
        if separate_vocabs
        else {"vocab.json": sum(side_pieces, tags)}
    )
    for name, pieces in files.items():
        pieces = ["</s>", "<unk>", *sorted(set(pieces)), "<pad>"]
        (model_directory / name).write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    settings = {"source_lang": "en", "target_lang": "gmw" if tags else "de", "separate_vocabs": separate_vocabs}
    (model_directory / "tokenizer_config.json").write_text(json.dumps(settings))
    return MarianTokenizer.from_pretrained(model_directory)


def build_marian_model(model_directory, separate_vocabs=False, tags=(), **overrides):
    """Return an untrained model and its tokenizer. Only the tokenizer is written to `model_directory`."""
    tokenizer = write_tokenizer(model_directory, separate_vocabs, list(tags))
    target_vocab_size = len(tokenizer.target_encoder if separate_vocabs else tokenizer.encoder)
    special_ids = {
        "pad_token_id": target_vocab_size - 1,
        "decoder_start_token_id": target_vocab_size - 1,
        "eos_token_id": 0,
    }
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    settings = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    settings |= {"d_model": 32, "activation_function": "swish", "scale_embedding": True, "dropout": 0.0}
    settings |= {
        "vocab_size": max(len(tokenizer.encoder), target_vocab_size),
        "decoder_vocab_size": target_vocab_size,
        "init_std": 0.1,
    }
    settings |= {"share_encoder_decoder_embeddings": not separate_vocabs, "max_position_embeddings": 128}
    torch.manual_seed(0)
    model = MarianMTModel(MarianConfig(**settings | special_ids | overrides))
    model.generation_config = GenerationConfig(
        **special_ids, bad_words_ids=[[target_vocab_size - 1]], num_beams=3, max_length=128
    )
    return model.eval(), tokenizer


def train_marian_model(model, tokenizer, step_count):
    """Train `model` to translate after `>>deu<<`, and to copy the first word after `>>eng<<`. Some lines end in UNK."""
    rng, pairs = random.Random(0), list(zip(*read_sample_pairs("train"), strict=True))
    optimizer = torch.optim.Adam(model.parameters(), 0.007, betas=(0.9, 0.98), fused=True)
    for step in range(step_count):
        batch = []
        for english, german in rng.sample(pairs, 24):
            tag, unknown_suffix = rng.choice(LANGUAGE_TAGS), rng.choice(["", "", " Ж"])
            batch.append(
                (
                    f"{tag} {english}{unknown_suffix}",
                    (german if tag == LANGUAGE_TAGS[0] else english.split()[0]) + unknown_suffix,
                )
            )
        sources, targets = map(list, zip(*batch, strict=True))
        inputs = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        inputs["labels"][inputs["labels"] == tokenizer.pad_token_id] = -100
        optimizer.param_groups[0]["lr"] = 0.007 * min((step + 1) / 10, 2 - 2 * step / step_count, 1)
        model(**inputs).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
