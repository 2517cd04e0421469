"""Fine-tune a Japanese-English model for the same number of steps with and without document context."""

import random
from itertools import groupby
from pathlib import Path

import numpy as np
from harness import Experiment

from nmt.config.generated import CHECKPOINT_FILE
from nmt.evaluation import Scorer, evaluate_systems
from nmt.inputs import SourceText
from nmt.storage.model_directory import load_model
from nmt.storage.tensor_file import load_tensors
from nmt.text import read_lines
from nmt.translation import Translator

ARTICLE_COUNT = 600
OVERRIDES = {"training.steps": 160, "search.mode": "exact", "search.protect": "all"}
PRESET_OVERRIDES = {
    "transformer": {"training.learning_rate": 0.001},
    "hierarchical": {"training.learning_rate": 0.003, "training.freeze": ["encoder.base", "decoder", "embeddings"]},
}
Article = list[tuple[str, str, str]]


def read_articles(experiment: Experiment, split: str = "train", compression_suffix: str = ".gz") -> list[Article]:
    files = (
        experiment.corpora_directory / "kyoto-ja-en" / f"{split}.{extension}{compression_suffix}"
        for extension in ("ja", "en", "doc")
    )
    return [list(rows) for _, rows in groupby(zip(*map(read_lines, files), strict=True), lambda row: row[2])]


def run_experiment(experiment: Experiment) -> dict:
    corpus = experiment.corpora_directory / "kyoto-ja-en"
    data_overrides = experiment.get_data_overrides("ja", "en", ["train"]) | {
        "data.valid": corpus / "dev",
        "data.test": corpus / "test",
    }
    if not experiment.base_model:
        experiment.train_model(
            "base", "transformer", data_overrides | {"data.train": corpus / "train", "training.steps": 1500}
        )
    sampled_articles = random.Random(1).sample(read_articles(experiment), ARTICLE_COUNT)
    experiment.write_split("train", ["ja", "en", "doc"], [row for article in sampled_articles for row in article])
    presets, base_model = list(PRESET_OVERRIDES), experiment.base_model or experiment.directory / "base"
    runs = [
        experiment.train_model(
            name, name, data_overrides | OVERRIDES | PRESET_OVERRIDES[name] | {"training.init_from": base_model}
        )
        for name in presets
    ]

    test_articles = read_articles(experiment, "test", "")
    references = [row[1] for article in test_articles for row in article]
    models = {preset: load_final_checkpoint(experiment.directory / preset) for preset in presets}
    lines = [line for article in test_articles for line in [*(row[0] for row in article), ""]]
    outputs = [
        [result.text for result in model.translate(lines, protect="all") if result.source] for model in models.values()
    ]
    evaluations = evaluate_systems(Scorer([references], "en"), [[texts] for texts in outputs])
    results = {"base": {"bleu": runs[0]["before"]["bleu"]}}
    for preset, evaluation in zip(presets, evaluations, strict=True):
        results[preset] = {"bleu": evaluation.bleu.score, "p": evaluation.bleu.p_value, "chrf": evaluation.chrf.score}
    return results | {"loss": compute_losses(models, test_articles, references)}


def load_final_checkpoint(run_directory: Path) -> Translator:
    """Load the final checkpoint of `run_directory`, since its best model may be the unchanged base model."""
    model, tokenizer, metadata, _ = load_model(run_directory)
    state, _ = load_tensors(run_directory / CHECKPOINT_FILE, "")
    model.load_state_dict({name: state[f"weights/{name}"] for name in model.state_dict()})
    return Translator(model, tokenizer, metadata)


def compute_losses(
    models: dict[str, Translator], test_articles: list[Article], references: list[str]
) -> dict[str, float]:
    """Return the loss per token without context, with the true context, and with another article's context."""
    rng, true_sources, random_sources = random.Random(1), [], []
    for article in test_articles:
        for source in map(models["hierarchical"].documents().follow, (row[0] for row in article)):
            distractor_lines = [
                row[0] for row in rng.choice([candidate for candidate in test_articles if candidate is not article])
            ]
            start = rng.randrange(len(distractor_lines) - len(source.context) + 1)
            true_sources.append(source)
            random_sources.append(SourceText(source.text, tuple(distractor_lines[start : start + len(source.context)])))
    cases = {
        "sentence model": ("transformer", true_sources),
        "true context": ("hierarchical", true_sources),
        "random context": ("hierarchical", random_sources),
    }
    scores = {case: models[name].score(sources, references) for case, (name, sources) in cases.items()}
    token_count = sum(len(score.pieces) for score in scores["true context"])
    sentence_losses = {
        case: -np.array([score.log_prob for score in pair_scores]) for case, pair_scores in scores.items()
    }
    article_offsets = np.cumsum([len(article) for article in test_articles])[:-1]
    differences = np.split(sentence_losses["random context"] - sentence_losses["true context"], article_offsets)
    return {case: round(losses.sum() / token_count, 4) for case, losses in sentence_losses.items()} | {
        "articles": len(differences),
        "articles worse with random context": sum(int(difference.sum() > 0) for difference in differences),
    }
