"""Caption images of two to four handwritten digits from scikit-learn with the digit names, from left to right.

The 1,797 digits are split before the images are composed, so no test digit occurs in training.
"""

import json
from collections.abc import Iterator

import numpy as np
from harness import Experiment, compute_percentage
from PIL import Image
from sklearn.datasets import load_digits

DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
IMAGE_SIZE, DIGIT_SIZE, CELL_SIZE, MIN_HORIZONTAL_OFFSET = 32, 8, 4, 5  # pixels
SPLITS = {"train": (slice(500, None), 20_000), "valid": (slice(300, 500), 300), "test": (slice(300), 1000)}
OVERRIDES = {
    "model.encoder.size": IMAGE_SIZE,
    "model.dropout": 0.1,
    "training.metric": "exact_match",
    "training.r_drop": 0,
}
OVERRIDES |= {"training.steps": 2000, "training.batch_tokens": 992, "model.encoder.channels": 16}  # 32 images per batch


def sample_positions(rng: np.random.Generator) -> np.ndarray:
    """Return the (digits, 2) top and left coordinates of non-overlapping digits in unambiguous horizontal order."""
    digit_count = rng.integers(2, 5)
    while True:
        tops, lefts = rng.integers(IMAGE_SIZE - DIGIT_SIZE + 1, size=(2, digit_count))
        horizontal_offsets = np.diff(lefts := np.sort(lefts))
        if (horizontal_offsets >= MIN_HORIZONTAL_OFFSET).all() and (
            (horizontal_offsets >= DIGIT_SIZE) | (abs(np.diff(tops)) >= DIGIT_SIZE)
        ).all():
            return np.stack([tops, lefts], axis=1)


def generate_images(experiment: Experiment, split: str) -> Iterator[tuple[str, str, str]]:
    digits, (digit_slice, image_count), rng = load_digits(), SPLITS[split], np.random.default_rng(list(split.encode()))
    digit_indices = np.random.default_rng(1).permutation(len(digits.target))[digit_slice]
    (experiment.directory / split).mkdir(parents=True, exist_ok=True)
    for index in range(image_count):
        image, positions = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.uint8), sample_positions(rng)
        selected_indices = rng.choice(digit_indices, len(positions))
        for (top, left), digit in zip(positions, selected_indices, strict=True):
            image[top : top + DIGIT_SIZE, left : left + DIGIT_SIZE] = digits.images[digit] * 255 / 16
        Image.fromarray(image).save(path := experiment.directory / split / f"{index}.png")
        yield (
            str(path),
            " ".join(DIGIT_NAMES[digits.target[digit]] for digit in selected_indices),
            json.dumps(positions.tolist()),
        )


def run_experiment(experiment: Experiment) -> dict:
    for split in SPLITS:
        if not (experiment.directory / f"{split}.corners").exists():
            experiment.write_split(split, ["image", "en", "corners"], generate_images(experiment, split))
    results = {}
    for name, window in {"soft": "global", "hard": "hard"}.items():
        overrides = (
            experiment.get_data_overrides("image", "en") | OVERRIDES | {"model.decoder.attention.window": window}
        )
        results[name] = {"exact": experiment.train_model(name, "captioning", overrides)["scores"]["exact_match"]}
        results[name] |= evaluate_attention(experiment, name)
    test_examples = zip(experiment.read_file("test.image"), experiment.read_file("test.en"), strict=True)
    experiment.save_heatmap("soft", [next(path for path, caption in test_examples if len(caption.split()) == 4)])
    return results


def evaluate_attention(experiment: Experiment, name: str) -> dict[str, float]:
    """Return how often a word's most-attended cell overlaps its digit, for captions with one word per digit."""
    centers = (np.indices((IMAGE_SIZE // CELL_SIZE,) * 2).reshape(2, -1).T + 0.5) * CELL_SIZE
    is_overlapping, is_nearest, random_baseline = [], [], []
    translations = experiment.load_translator(name).translate(experiment.read_file("test.image"), alignments=True)
    for translation, positions in zip(translations, map(json.loads, experiment.read_file("test.corners")), strict=True):
        weights = translation.segments[0].alignment.levels.weights
        if len(weights) == len(positions):
            offsets = abs(centers[:, None] - np.array(positions) - DIGIT_SIZE / 2)  # (cells, digits, 2)
            overlaps = offsets.max(axis=2) < (DIGIT_SIZE + CELL_SIZE) / 2
            for digit, cell in enumerate(weights.reshape(len(positions), -1).argmax(axis=1)):
                is_overlapping.append(bool(overlaps[cell, digit]))
                is_nearest.append(bool(np.linalg.norm(offsets[cell], axis=1).argmin() == digit))
                random_baseline.append(float(overlaps[:, digit].mean()))
    return {
        "overlaps digit": compute_percentage(is_overlapping),
        "random baseline": compute_percentage(random_baseline),
        "nearest digit": compute_percentage(is_nearest),
    }
