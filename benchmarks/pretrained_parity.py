"""Compare nmt's greedy fp32 translations by a pretrained model with those of transformers.

python benchmarks/pretrained_parity.py google-t5/t5-small flores.en --source-lang en --target-lang de
"""

import argparse
from itertools import batched, islice
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from nmt import Translator
from nmt.text import read_lines

BATCH_SIZE = 25


def translate_with_transformers(name: str, sources: list[str], pair: tuple[str, str], max_length: int) -> list[str]:
    """Return the greedy translations of `sources`. The task prefix comes from transformers' own config."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    tasks = getattr(model.config, "task_specific_params", None) or {}
    prefix = tasks.get("translation_{}_to_{}".format(*pair), {}).get("prefix", "")
    options = {"num_beams": 1, "min_length": 0, "no_repeat_ngram_size": 0, "forced_eos_token_id": None}
    translations = []
    for batch in batched(sources, BATCH_SIZE):
        inputs = tokenizer([prefix + source for source in batch], padding=True, return_tensors="pt")
        output_ids = model.generate(**inputs, **options, max_length=max_length + 1)
        translations += tokenizer.batch_decode(output_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return translations


def translate_with_nmt(name: str, sources: list[str], pair: tuple[str, str], max_length: int) -> list[str]:
    """Return the greedy translations of `sources`, without sentence splitting, placeholders or retries."""
    translator = Translator.load(name if Path(name).is_dir() else f"hf:{name}", "cpu")
    tokenizer = translator.tokenizer
    config = translator.resolve_decoding_config(beam=1, mode="exact", max_length_ratio=0, max_length_margin=max_length)
    source_ids = tokenizer.encode(sources, "source", tokenizer.get_source_prefix(*pair))
    target_prefix = tokenizer.get_target_prefix(*pair)
    n_best_lists = translator.generator.generate_hypotheses(source_ids, config, target_prefix=target_prefix)
    return [tokenizer.decode(hypothesis.ids) for (hypothesis,) in n_best_lists]


def find_differences(
    name: str, sources: list[str], pair: tuple[str, str], max_length: int = 100
) -> list[tuple[str, str, str]]:
    """Return `(source, transformers' output, nmt's output)` for each source on which they differ, up to spaces."""
    sources = sorted(sources, key=len)
    expected, actual = (
        translate(name, sources, pair, max_length) for translate in (translate_with_transformers, translate_with_nmt)
    )
    return [row for row in zip(sources, expected, actual, strict=True) if row[1].split() != row[2].split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="OWNER/NAME on the Hugging Face Hub, or a directory: a T5 or BART model")
    parser.add_argument("text", type=Path, help="a file with one source sentence per line")
    parser.add_argument("--source-lang", default="en")
    parser.add_argument("--target-lang", default="de")
    parser.add_argument("--lines", type=int, default=200, help="number of lines to compare")
    parser.add_argument("--max-length", type=int, default=100, help="maximum number of tokens per translation")
    options = parser.parse_args()
    sources = list(islice(read_lines(options.text), options.lines))
    pair = options.source_lang, options.target_lang
    differences = find_differences(options.model, sources, pair, options.max_length)
    for source, expected, actual in differences:
        print(f"source:       {source}\ntransformers: {expected}\nnmt:          {actual}\n")
    print(f"{len(sources) - len(differences)} of {len(sources)} greedy translations are identical.")


if __name__ == "__main__":
    main()
