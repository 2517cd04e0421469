"""Translate synthetic documents in which the German gender of `it` depends on a noun 1 to 3 sentences earlier."""

import random
from collections.abc import Iterator

from harness import Experiment, compute_percentage

NOUNS_BY_GENDER = {
    ("einen", "Er"): "table Tisch, chair Stuhl, spoon Löffel, hat Hut, coat Mantel, key Schlüssel, mirror Spiegel",
    ("eine", "Sie"): "lamp Lampe, bag Tasche, cup Tasse, fork Gabel, clock Uhr, jacket Jacke, bottle Flasche",
    ("ein", "Es"): "book Buch, car Auto, knife Messer, shirt Hemd, bed Bett, picture Bild, boat Boot",
}
NAMES = ["Anna", "Paul", "Maria", "Jonas", "Lena", "Felix", "Emma", "Max"]
TRANSITIVE_VERBS = "bought kaufte, found fand, saw sah, sold verkaufte, brought brachte, needed brauchte"
INTRANSITIVE_VERBS = "laughed lachte, waited wartete, slept schlief, sang sang, worked arbeitete, smiled lächelte"
ADJECTIVES = "old alt, new neu, red rot, cheap billig, heavy schwer, small klein, dirty schmutzig, green grün"
DOCUMENT_COUNTS = {"train": 2000, "valid": 40, "test": 250}
OVERRIDES = {"model.dim": 64, "model.decoder.layers": 1, "model.decoder.feed_forward_dim": 128, "model.dropout": 0}
OVERRIDES |= {"training.steps": 400, "training.batch_tokens": 512, "training.metric": "exact_match"}


def generate_document(rng: random.Random) -> Iterator[tuple[str, str]]:
    """Yield the sentence pairs of one document. Nouns of earlier passages often remain in context as distractors."""

    def sample_word_pair(word_pairs: str) -> list[str]:
        return rng.choice(word_pairs.split(", ")).split()

    for _ in range(4):
        (article, pronoun), nouns = rng.choice(list(NOUNS_BY_GENDER.items()))
        name, verb, noun = rng.choice(NAMES), sample_word_pair(TRANSITIVE_VERBS), sample_word_pair(nouns)
        yield f"{name} {verb[0]} a {noun[0]}.", f"{name} {verb[1]} {article} {noun[1]}."
        if rng.random() < 0.25:
            continue
        for _ in range(rng.randrange(3)):
            name, verb = rng.choice(NAMES), sample_word_pair(INTRANSITIVE_VERBS)
            yield f"{name} {verb[0]}.", f"{name} {verb[1]}."
        adjective = sample_word_pair(ADJECTIVES)
        yield f"It was {adjective[0]}.", f"{pronoun} war {adjective[1]}."


def run_experiment(experiment: Experiment) -> dict:
    for split, document_count in DOCUMENT_COUNTS.items():
        rng = random.Random(split)
        experiment.write_split(
            split,
            ["en", "de", "doc"],
            [(*pair, str(index)) for index in range(document_count) for pair in generate_document(rng)],
        )
    pronoun_mask = [source.startswith("It ") for source in experiment.read_file("test.en")]
    results: dict = {"pronouns": sum(pronoun_mask)}
    for preset, encoder_key in {"transformer": "model.encoder", "hierarchical": "model.encoder.base"}.items():
        model_overrides = {f"{encoder_key}.layers": 1, f"{encoder_key}.feed_forward_dim": 128, "data.cleaning": "none"}
        experiment.train_model(preset, preset, experiment.get_data_overrides("en", "de") | OVERRIDES | model_overrides)
        rows = zip(
            experiment.read_test_translations(preset), experiment.read_file("test.de"), pronoun_mask, strict=True
        )
        results[preset] = compute_percentage(
            hypothesis.split()[0] == reference.split()[0] for hypothesis, reference, has_pronoun in rows if has_pronoun
        )
    experiment.save_heatmap("hierarchical", ["Paul sold a table.", "Anna bought a lamp.", "Max waited.", "It was old."])
    return results
