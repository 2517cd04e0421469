"""Correct seeded typos in Multi30k's English. No validation or test misspelling occurs in the training set."""

import random
import re
from collections.abc import Container
from string import ascii_lowercase

from harness import Experiment, compute_percentage

from nmt.evaluation import Scorer, evaluate_systems
from nmt.text import read_lines

WORD_PATTERN, TYPO_RATE, TRAIN_COPY_COUNT = re.compile(r"[A-Za-z]{3,}"), 0.2, 2
OVERRIDES = {"training.steps": 1200, "training.batch_tokens": 768, "tokenizer.vocab_size": 2000}
SUBWORD_ENCODER = {"type": "transformer", "layers": 2, "feed_forward_dim": 256, "positions": "sinusoidal"}
SYSTEMS = {
    "without-characters": ("nested", {"model.encoder": SUBWORD_ENCODER, "model.decoder.attention.window": "global"}),
    "nested": ("nested", {}),
    "transformer": ("transformer", {}),
}


def insert_typos(line: str, rng: random.Random, seen_words: Container[str] = ()) -> str:
    """Delete, insert, substitute or transpose a letter in `TYPO_RATE` of the words of `line`, avoiding `seen_words`."""

    def misspell_word(word: str) -> str:
        index, letter = rng.randrange(len(word)), rng.choice(ascii_lowercase)
        prefix, original, suffix = word[:index], word[index], word[index + 1 :]
        return prefix + rng.choice(
            [suffix, letter + original + suffix, letter + suffix, suffix[:1] + original + suffix[1:]]
        )

    def replace_match(match: re.Match) -> str:
        candidates = (misspell_word(match[0]) for _ in range(20 if rng.random() < TYPO_RATE else 0))
        return next((word for word in candidates if word != match[0] and word not in seen_words), match[0])

    return WORD_PATTERN.sub(replace_match, line)


def run_experiment(experiment: Experiment) -> dict:
    seen_words: set[str] = set()
    for split, name in {"train": "train", "valid": "val", "test": "test2016"}.items():
        rng = random.Random(split)
        lines = list(read_lines(next((experiment.corpora_directory / "multi30k").glob(f"{name}.en*"))))
        rows = [
            (insert_typos(line, rng, seen_words), line)
            for line in lines * (TRAIN_COPY_COUNT if split == "train" else 1)
        ]
        experiment.write_split(split, ["typed", "en"], rows)
        seen_words = seen_words or {word for noisy_text, _ in rows for word in re.findall("[A-Za-z]+", noisy_text)}
    for name, (preset, model_overrides) in SYSTEMS.items():
        experiment.train_model(
            name,
            preset,
            experiment.get_data_overrides("typed", "en") | OVERRIDES | model_overrides | {"search.mode": "exact"},
        )

    noisy_text, references = experiment.read_file("test.typed"), experiment.read_file("test.en")
    outputs = {name: experiment.read_test_translations(name) for name in SYSTEMS} | {"unchanged": noisy_text}
    evaluations = evaluate_systems(
        Scorer([references], "en"), [[texts] for texts in outputs.values()], exact_match=True
    )
    experiment.save_heatmap("nested", ["A brwon dog jumsp over a fnece."])
    return {
        name: {"bleu": result.bleu.score, "p": result.bleu.p_value, "exact": result.exact_match.score}
        | {"corrected": compute_correction_rate(noisy_text, references, lines)}
        for (name, lines), result in zip(outputs.items(), evaluations, strict=True)
    }


def compute_correction_rate(sources: list[str], references: list[str], hypotheses: list[str]) -> float:
    """Return the percentage of misspelled words in `sources` that `hypotheses` correct at the same position."""
    return compute_percentage(
        hypothesis.split()[index : index + 1] == [reference_word]
        for source, reference, hypothesis in zip(sources, references, hypotheses, strict=True)
        for index, (source_word, reference_word) in enumerate(zip(source.split(), reference.split(), strict=True))
        if source_word != reference_word
    )
