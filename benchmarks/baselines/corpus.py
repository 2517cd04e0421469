"""Reading and writing of corpus files, and their pre-tokenized form for the baseline toolkits."""

import gzip
import json
from collections.abc import Iterable
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from baselines.process import BenchmarkError
from baselines.shapes import VOCAB_SIZE

SOURCE_LANG, TARGET_LANG = "en", "de"
SPECIAL_TOKEN_COUNT = 4
VOCABULARY = [str(token_id) for token_id in range(SPECIAL_TOKEN_COUNT, VOCAB_SIZE)]
"""The baselines' vocabulary, excluding the special tokens, which each toolkit adds."""


def read_lines(prefix: Path, lang: str) -> list[str]:
    path, gzip_path = Path(f"{prefix}.{lang}"), Path(f"{prefix}.{lang}.gz")
    if not path.exists() and not gzip_path.exists():
        raise BenchmarkError(f"Neither {path} nor {gzip_path} exists. Check the corpus path.")
    data = path.read_bytes() if path.exists() else gzip.decompress(gzip_path.read_bytes())
    return data.decode().removesuffix("\n").split("\n")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_vocabulary(path: Path, special_tokens: list[str]) -> None:
    """Write a JSON token-to-id mapping to `path`, starting with `special_tokens`."""
    path.write_text(json.dumps({word: index for index, word in enumerate([*special_tokens, *VOCABULARY])}))


def sample_evenly(lines: list[str], max_count: int | None) -> list[str]:
    """Return at most `max_count` evenly spaced items of `lines`; all of them if `max_count` is None."""
    sample_size = min(max_count or len(lines), len(lines))
    return [lines[index * len(lines) // sample_size] for index in range(sample_size)]


def write_text_corpus(prefix: Path, work_directory: Path) -> None:
    """Copy the corpus at `prefix` to `train`, and write a two-line `valid` for the toolkits that require one."""
    for lang in (SOURCE_LANG, TARGET_LANG):
        lines = [" ".join(line.split()) for line in read_lines(prefix, lang)]
        write_lines(work_directory / f"train.{lang}", lines)
        write_lines(work_directory / f"valid.{lang}", lines[:2])


def write_id_corpus(tokenizer_path: Path, work_directory: Path) -> float:
    """Write `train.ids` and `valid.ids` with token ids as words, so that no baseline spends time on tokenization.

    Return the ratio of source tokens to target tokens.
    """
    tokenizer = SentencePieceProcessor(model_file=str(tokenizer_path))
    if len(tokenizer) != VOCAB_SIZE:
        raise BenchmarkError(f"The corpus is too small: vocab size {len(tokenizer):,}, expected {VOCAB_SIZE:,}.")
    token_counts = {}
    for lang in (SOURCE_LANG, TARGET_LANG):
        sentences = tokenizer.encode(read_lines(work_directory / "train", lang))
        token_counts[lang] = sum(len(ids) + 1 for ids in sentences)
        lines = [" ".join(map(str, ids)) for ids in sentences]
        write_lines(work_directory / f"train.ids.{lang}", lines)
        write_lines(work_directory / f"valid.ids.{lang}", lines[:2])
    return token_counts[SOURCE_LANG] / token_counts[TARGET_LANG]
