"""Classify Kyoto articles into 15 categories from their first English sentences, against a bag-of-words baseline."""

import random
from collections import Counter

from harness import Experiment, compute_percentage
from kyoto import read_articles
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

SENTENCES_PER_ARTICLE, TEST_SIZE, VALID_SIZE = 6, 1000, 500
OVERRIDES = {"training.epochs": 3, "training.validations": 3, "data.max_length": 1000, "tokenizer.vocab_size": 8000}
HEATMAP_INPUT = (  # a fictitious station
    "Kawamine lies in the hills north of the city. It is a railway station with two platforms and three tracks. "
    "Few people use it in winter. Local trains stop here twice an hour. A small shrine stands nearby."
)


def run_experiment(experiment: Experiment) -> dict:
    rows = [
        (" ".join(row[1] for row in article[:SENTENCES_PER_ARTICLE]), article[0][2][:3])
        for article in read_articles(experiment)
    ]
    random.Random(1).shuffle(rows)
    splits = {
        "test": rows[:TEST_SIZE],
        "valid": rows[TEST_SIZE : TEST_SIZE + VALID_SIZE],
        "train": rows[TEST_SIZE + VALID_SIZE :],
    }
    for split, split_rows in splits.items():
        experiment.write_split(split, ["en", "category"], split_rows)
    result = experiment.train_model(
        "model", "hierarchical-classifier", experiment.get_data_overrides("en", "category") | OVERRIDES
    )
    experiment.save_heatmap("model", [HEATMAP_INPUT])
    majority_class = Counter(label for _, label in splits["train"]).most_common(1)[0][0]
    return {
        "majority class": compute_percentage(label == majority_class for _, label in splits["test"]),
        "bag of words": evaluate_bag_of_words(splits),
        "hierarchical-classifier": result["scores"]["exact_match"],
    }


def evaluate_bag_of_words(splits: dict[str, list[tuple[str, str]]]) -> float:
    """Return the test accuracy of TF-IDF logistic regression, with `C` selected on the validation split."""
    vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=2).fit(text for text, _ in splits["train"])
    train, valid, test = (
        (vectorizer.transform(text for text, _ in splits[split]), [label for _, label in splits[split]])
        for split in ("train", "valid", "test")
    )
    models = [LogisticRegression(C=inverse_penalty, max_iter=300).fit(*train) for inverse_penalty in (3, 30, 300)]
    return round(100 * max(models, key=lambda model: model.score(*valid)).score(*test), 1)
