"""Plain full fine-tuning in transformers. Arguments: MODEL CORPUS OUTPUT STEPS. Prints its measurements as JSON."""

import json
import random
import sys
from itertools import batched, islice
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.fine_tuning.resources import measure_resources

FULL_STEPS, BATCH_SIZE, LEARNING_RATE = 120, 25, 5e-4
TASK_PREFIX = "translate English to German: "
IGNORED_LABEL = -100


def main(model_name: str, corpus: str, output_directory: str, step_limit: str) -> None:
    torch.manual_seed(1)
    tokenizer, model = AutoTokenizer.from_pretrained(model_name), AutoModelForSeq2SeqLM.from_pretrained(model_name)
    optimizer = torch.optim.AdamW(model.train().parameters(), LEARNING_RATE)
    pairs = list(zip(*(Path(f"{corpus}.{lang}").read_text("utf-8").splitlines() for lang in ("en", "de")), strict=True))
    shuffled_pairs = (pair for epoch in range(FULL_STEPS) for pair in random.Random(epoch).sample(pairs, len(pairs)))
    step_count = min(int(step_limit), FULL_STEPS)
    resources: dict[str, float] = {}
    for batch in islice(batched(shuffled_pairs, BATCH_SIZE), step_count):
        with measure_resources(resources):
            sources, targets = [TASK_PREFIX + source for source, _ in batch], [target for _, target in batch]
            inputs = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
            inputs["labels"][inputs["labels"] == tokenizer.pad_token_id] = IGNORED_LABEL
            model(**inputs).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    print(json.dumps({"training": resources, "steps": step_count, "full_steps": FULL_STEPS}))


if __name__ == "__main__":
    main(*sys.argv[1:])
