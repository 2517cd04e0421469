import numpy as np
import pytest

from nmt.experiments.summary import AttentionExample, Comparison, RunMeasurements, System

WORDS = [f"w{index}" for index in range(200)]
SOURCE = ["▁A", "▁snow", "board", "er", "▁pays", "▁$$", "▁for", "▁the", "▁lift", ".", "</s>"]
TARGET = ["▁Ein", "▁Snow", "board", "er", "▁zahlt", "▁$$", "▁für", "▁den", "▁Lift", ".", "</s>"]


def build_synthetic_run(references, accuracy, seed, has_attention):
    rng = np.random.default_rng([seed, int(accuracy * 1000)])
    hypotheses = [" ".join(word if rng.random() < accuracy else "x" for word in line.split()) for line in references]
    records = [
        {"event": "valid", "step": step, "weights": "averaged", "loss": 3 - accuracy + 99 / step, "bleu": bleu}
        for step, bleu in zip(range(100, 600, 100), np.linspace(5, 40 * accuracy + seed, 5), strict=True)
    ]
    weights = np.array([rng.dirichlet(row) for row in 3 * np.eye(11) + 0.1]) if has_attention else None
    example = AttentionExample(SOURCE, TARGET, weights)
    return RunMeasurements(seed, hypotheses, 9 - accuracy, 7_654_321, 500, 12_000 + seed, 310.5, 2048, records, example)


def build_synthetic_comparison(names, seeds=(1,), sentence_count=90):
    """Return a comparison of the systems `names`, in ascending order of accuracy. The first has no attention."""
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(WORDS, rng.integers(4, 20))) for _ in range(sentence_count)]
    systems = [
        System(name, [build_synthetic_run(lines, accuracy, seed, has_attention=accuracy > 0.6) for seed in seeds])
        for name, accuracy in zip(names, np.linspace(0.6, 0.9, len(names)), strict=True)
    ]
    return Comparison(systems, lines, lines, "en", "de", "test", "500 updates each, beam 4.")


@pytest.fixture(scope="session")
def comparison_factory():
    return build_synthetic_comparison
