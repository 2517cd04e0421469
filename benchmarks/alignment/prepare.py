"""Tokenize a training corpus like its gold alignment set, for both nmt and eflomal.

python benchmarks/alignment/prepare.py {enfr,jaen} DATA OUTPUT

Writes the `.source` and `.target` files of `gold`, of `train` (which starts with the gold pairs) and of `both` (`train`
in both directions). Hansards has only short lines, so its `both` concatenates 1 to 4 lines. Japanese requires `pip
install fugashi unidic-lite`.
"""

import argparse
import random
import re
import unicodedata
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

from nmt.io.files import write_text
from nmt.text import read_lines

TOKEN_PATTERN = re.compile(r"\b(?:mr|mrs|ms|hon|m|dr)\.|\d+(?:[.,]\d+)+|'s\b|\w+|\S")
KYOTO_TOKEN_PATTERN = re.compile(r"\d+(?:[.,]\d+)+|'s\b|\w+(?:-\w+)*|\S")
ELISION_PATTERN = re.compile(r"\b([cdjlmnst]|\w*qu)'")
CONTRACTIONS = {"du": "de le", "des": "de les", "au": "a le", "aux": "a les"}


def normalize_text(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFD", text.lower()) if not unicodedata.combining(char))


def tokenize_english(text: str) -> str:
    return " ".join(TOKEN_PATTERN.findall(normalize_text(text)))


def tokenize_french(text: str) -> str:
    return " ".join(
        CONTRACTIONS.get(word, word)
        for word in TOKEN_PATTERN.findall(ELISION_PATTERN.sub(r"\1e ", normalize_text(text)))
    )


def create_japanese_tokenizer() -> Callable[[str], str]:
    """Return a tokenizer for UniDic short units that splits off verb and adjective suffixes, as the gold set does."""
    import fugashi

    tagger = fugashi.Tagger()

    def split_suffix(word: fugashi.UnidicNode) -> str:
        if word.feature_raw.startswith(("動詞", "形容詞")):
            return re.sub(
                r"(?<=.)([うくぐすつぬぶむるいきぎしちにびみりっんかがさたなばまらわ])$", r" \1", word.surface
            )
        return word.surface

    return lambda text: " ".join(split_suffix(word) for word in tagger(text)).lower()


def build_bidirectional_pairs(pairs: list[tuple[str, ...]], max_group_size: int) -> list[tuple[str, ...]]:
    """Return `pairs` in both directions, shuffled and concatenated in groups of 1 to `max_group_size`."""
    joined_pairs = []
    for seed, direction in enumerate([1, -1]):
        remaining_pairs, group_sizes = (
            random.Random(seed).sample(pairs, len(pairs)),
            cycle(range(1, max_group_size + 1)),
        )
        while remaining_pairs:
            group = [remaining_pairs.pop() for _ in range(min(next(group_sizes), len(remaining_pairs)))]
            joined_pairs.append(tuple(map(" ".join, zip(*group, strict=True)))[::direction])
    return joined_pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair", choices=["enfr", "jaen"])
    parser.add_argument(
        "data", type=Path, help="the directory that contains align-gold, hansards-fr-en and kyoto-ja-en"
    )
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    if options.pair == "enfr":
        path_template, tokenizers, normalize_gold = (
            "hansards-fr-en/train.{}.gz",
            {"en": tokenize_english, "fr": tokenize_french},
            normalize_text,
        )
    else:
        tokenizers = {
            "ja": create_japanese_tokenizer(),
            "en": lambda text: " ".join(KYOTO_TOKEN_PATTERN.findall(text.lower())),
        }
        path_template, normalize_gold = "kyoto-ja-en/train.{}.gz", str.lower

    lines = read_lines(options.data / "align-gold" / f"{options.pair}.src-tgt")
    gold = [tuple(normalize_gold(side).strip(" ") for side in line.split(" ||| ")) for line in lines]
    columns = [
        map(tokenize, read_lines(options.data / path_template.format(lang))) for lang, tokenize in tokenizers.items()
    ]
    train = gold + list(dict.fromkeys(pair for pair in zip(*columns, strict=True) if all(pair)))
    bidirectional_pairs = build_bidirectional_pairs(train, 4 if options.pair == "enfr" else 1)
    for name, pairs in {"gold": gold, "train": train, "both": bidirectional_pairs}.items():
        for side, texts in zip(["source", "target"], zip(*pairs, strict=True), strict=True):
            write_text(options.output / f"{name}.{side}", "".join(f"{text}\n" for text in texts))


if __name__ == "__main__":
    main()
