"""The training corpus, tokenized once with nmt's SentencePiece model, so that Eole's data workers only read ids."""

import hashlib
import unicodedata
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from benchmarks.gpu.files import read_lines
from benchmarks.gpu.nmt_training import MAX_LENGTH, learn_tokenizer

SPECIAL_TOKEN_COUNT = 4  # padding, unknown, BOS and EOS, which Eole adds to its vocabulary itself


@dataclass(frozen=True, eq=False)
class TokenizedCorpus:
    directory: Path
    """Holds source.txt, target.txt and vocabulary.txt, whose tokens are decimal ids."""
    lengths: np.ndarray
    """(pair, side), without BOS or EOS."""
    vocabulary_size: int


def prepare_corpus(arguments: Namespace) -> TokenizedCorpus:
    tokenizer_model = learn_tokenizer(arguments, arguments.work_directory / "tokenizer").read_bytes()
    tokenizer = SentencePieceProcessor(model_proto=tokenizer_model)
    directory = arguments.work_directory / f"corpus-{hashlib.sha256(tokenizer_model).hexdigest()[:16]}"
    if not (directory / "lengths.npy").exists():
        directory.mkdir(exist_ok=True)
        write_corpus(arguments, tokenizer, directory)
    return TokenizedCorpus(directory, np.load(directory / "lengths.npy"), len(tokenizer))


def write_corpus(arguments: Namespace, tokenizer: SentencePieceProcessor, directory: Path) -> None:
    sides = [
        tokenizer.encode([unicodedata.normalize("NFC", line) for line in read_lines(arguments.data, "train", language)])
        for language in (arguments.source_lang, arguments.target_lang)
    ]
    lengths = np.array([list(map(len, side)) for side in sides]).T
    indices = np.flatnonzero((lengths.min(axis=1) > 0) & (lengths.max(axis=1) <= MAX_LENGTH))
    tokens = [str(token_id) for token_id in range(len(tokenizer))]
    for name, side in zip(("source.txt", "target.txt"), sides, strict=True):
        (directory / name).write_text("".join(" ".join([tokens[i] for i in side[index]]) + "\n" for index in indices))
    (directory / "vocabulary.txt").write_text("\n".join(tokens[SPECIAL_TOKEN_COUNT:]) + "\n")
    np.save(directory / "lengths.npy", lengths[indices])
