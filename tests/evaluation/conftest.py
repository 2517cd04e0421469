import random

import pytest


@pytest.fixture(scope="session")
def references():
    generator = random.Random(0)
    words = [f"w{index}" for index in range(100)]
    return [" ".join(generator.choices(words, k=generator.randint(4, 25))) for _ in range(150)]


@pytest.fixture(scope="session")
def make_hypotheses(references):
    """Return a function that generates hypotheses in which each word is correct with probability `accuracy`."""

    def generate_hypotheses(accuracy, seed=0):
        generator = random.Random(seed)
        return [
            " ".join(word if generator.random() < accuracy else "x" for word in line.split()) for line in references
        ]

    return generate_hypotheses
