"""Import a Marian model, and compare its logits and greedy translations with those of transformers."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import MarianMTModel, MarianTokenizer

from nmt import Translator, UserError
from nmt.interop import convert
from nmt.models import TokenBatch
from nmt.text import read_lines

BATCH_SIZE = 32


@torch.inference_mode()
def compute_max_logit_difference(
    translator: Translator, hf_model: Any, hf_tokenizer: Any, sources: list[str], targets: list[str]
) -> float:
    """Return the largest absolute difference between the two models' logits at any position of `targets`."""
    hf_vocabulary = hf_tokenizer.target_encoder if hf_tokenizer.separate_vocabs else hf_tokenizer.encoder
    model, tokenizer = translator.model, translator.tokenizer
    token_to_id = {token: token_id for token_id, token in enumerate(tokenizer.pieces)}
    tokens = [token for token in hf_vocabulary if token != hf_tokenizer.pad_token]  # nmt masks it, as Marian does
    nmt_ids, hf_ids = [token_to_id[token] for token in tokens], [hf_vocabulary[token] for token in tokens]
    differences = []
    for source, target in zip(sources, targets, strict=True):
        token_ids = tokenizer.encode_pairs([(source, target)])
        batches = (TokenBatch.pack(side_ids, tokenizer.special_ids, model.device) for side_ids in token_ids)
        nmt_logits = model.compute_logits(model(*batches))
        hf_logits = hf_model(**hf_tokenizer([source], text_target=[target], return_tensors="pt")).logits[0]
        differences.append((nmt_logits[:, nmt_ids] - hf_logits[:, hf_ids]).abs().max())
    return torch.stack(differences).max().item()


def decode_with_transformers(hf_model: Any, hf_tokenizer: Any, sources: list[str], max_length: int) -> list[list[str]]:
    """Return the tokens of the greedy translation of each of `sources`, at most `max_length` excluding EOS."""
    translations, eos_id = [], hf_model.config.eos_token_id
    for start in range(0, len(sources), BATCH_SIZE):
        inputs = hf_tokenizer(sources[start : start + BATCH_SIZE], padding=True, return_tensors="pt")
        outputs = hf_model.generate(**inputs, num_beams=1, max_length=max_length + 2, forced_eos_token_id=eos_id)
        for token_ids in outputs[:, 1:].tolist():
            translations.append([hf_tokenizer.decoder[token_id] for token_id in token_ids[: token_ids.index(eos_id)]])
    return translations


def decode_with_nmt(translator: Translator, sources: list[str], max_length: int) -> list[list[str]]:
    """Return the tokens of the greedy translation of each of `sources`, at most `max_length` excluding EOS."""
    config = translator.resolve_decoding_config(beam=1, mode="exact", max_length_ratio=0, max_length_margin=max_length)
    n_best_lists = translator.generator.generate_hypotheses(translator.tokenizer.encode(sources), config)
    return [[translator.tokenizer.pieces[token_id] for token_id in hypothesis.ids] for (hypothesis,) in n_best_lists]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Marian model directory, or hf:OWNER/NAME for a model on the Hugging Face Hub")
    parser.add_argument("text", type=Path, help="a file with one source sentence per line")
    parser.add_argument("--max-length", type=int, default=100, help="maximum number of tokens per translation")
    options = parser.parse_args()
    sources = list(read_lines(options.text))
    with tempfile.TemporaryDirectory() as model_directory:
        convert(options.model, model_directory, to="nmt")
        translator = Translator.load(model_directory, "cpu")
    hf_name = options.model.removeprefix("hf:")
    hf_model, hf_tokenizer = MarianMTModel.from_pretrained(hf_name).float(), MarianTokenizer.from_pretrained(hf_name)
    expected_outputs = decode_with_transformers(hf_model, hf_tokenizer, sources, options.max_length)
    actual_outputs = decode_with_nmt(translator, sources, options.max_length)
    match_count = sum(actual == expected for actual, expected in zip(actual_outputs, expected_outputs, strict=True))
    print(f"{match_count:,} of {len(sources):,} greedy translations have identical tokens.")
    targets = list(map(hf_tokenizer.convert_tokens_to_string, expected_outputs))
    difference = compute_max_logit_difference(translator, hf_model, hf_tokenizer, sources, targets)
    print(f"The maximum absolute logit difference is {difference:.1e}.")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
