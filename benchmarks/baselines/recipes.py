"""Eole hyperparameters tuned for BLEU per training time on Multi30k's validation set, and adapted to Kyoto."""

from dataclasses import dataclass
from typing import Any

from baselines import eole
from baselines.shapes import TransformerShape

SHAPE = TransformerShape(encoder_layers=3, decoder_layers=2, dim=256, feed_forward_dim=512, heads=4)
MAX_LENGTH = 150
LOG_INTERVAL = 10


@dataclass(frozen=True, kw_only=True)
class Recipe:
    corpus_name: str
    source_lang: str
    target_lang: str
    evaluation_splits: tuple[str, str]
    """The names of the validation and the test set."""
    sentencepiece: dict[str, Any]
    steps: int
    padded_batch_tokens: int
    bucket_size: int
    """The number of pairs that are sorted by length together."""
    learning_rate: float
    warmup_fraction: float
    dropout: float

    def build_config(self, steps: int) -> dict[str, Any]:
        """Return the Eole config for `steps` steps, in a directory that contains `train.*` and `tokenizer.model`."""
        embedding_config = {"word_vec_size": SHAPE.dim, "position_encoding_type": "Rotary", "normalize": True}
        return {
            "report_every": LOG_INTERVAL,
            "data": {"corpus": {"path_src": f"train.{self.source_lang}", "path_tgt": f"train.{self.target_lang}"}},
            "transforms": ["sentencepiece", "filtertoolong"],
            "transforms_configs": {
                "sentencepiece": {"src_subword_model": "tokenizer.model", "tgt_subword_model": "tokenizer.model"},
                "filtertoolong": {"src_seq_length": MAX_LENGTH, "tgt_seq_length": MAX_LENGTH},
            },
            "model": eole.build_model_config(SHAPE)
            | {"embeddings": embedding_config, "rope_config": {"rotary_interleave": False}},
            "training": eole.TRAINING_CONFIG
            | {
                "train_steps": steps,
                "save_checkpoint_steps": steps,
                "compute_dtype": "bf16",
                "batch_size": self.padded_batch_tokens,
                "bucket_size": self.bucket_size,
                "learning_rate": self.learning_rate,
                "decay_method": "cosine",
                "warmup_steps": max(1, round(self.warmup_fraction * steps)),
                "max_grad_norm": 1,
                "dropout": [self.dropout],
                "attention_dropout": [0],
            },
        }


RECIPES = {
    "multi30k": Recipe(
        corpus_name="multi30k",
        source_lang="en",
        target_lang="de",
        evaluation_splits=("val", "test2016"),
        sentencepiece={"model_type": "bpe", "vocab_size": 4000, "character_coverage": 1.0},
        steps=3000,  # reaches about 35 validation BLEU
        padded_batch_tokens=1100,
        bucket_size=29000,
        learning_rate=0.002,
        warmup_fraction=0.1,
        dropout=0,
    ),
    "kyoto": Recipe(
        corpus_name="kyoto-ja-en",
        source_lang="ja",
        target_lang="en",
        evaluation_splits=("dev", "test"),
        sentencepiece={
            "model_type": "unigram",
            "vocab_size": 16000,
            "character_coverage": 0.9995,
            "byte_fallback": True,
            "input_sentence_size": 200_000,
        },
        steps=3000,
        padded_batch_tokens=2200,
        bucket_size=65536,
        learning_rate=0.002,
        warmup_fraction=0.08,
        dropout=0,
    ),
}
