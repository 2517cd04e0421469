"""Evaluate sentence splitting, truecasing, span protection and glossaries on variants of a test set.

python benchmarks/evaluate_placeholders.py MODEL CORPORA/multi30k/train CORPORA/multi30k/test2016
"""

import argparse
import random
import re
import statistics
import time
from collections import Counter
from itertools import product
from pathlib import Path

from nmt import Translator
from nmt.evaluation import Scorer
from nmt.text import read_lines

WORD_PATTERN = re.compile(r"\w+(?:-\w+)*")
SPAN_GENERATORS = {
    "address": lambda rng: rng.choice(["https://example.com/p?id=42", "www.site7.org/a", "ann.lee@example.org"]),
    "number": lambda rng: rng.choice(["{}", "{}.25", "${}"]).format(rng.randrange(2, 10 ** rng.randint(1, 7))),
    "placeholder": lambda rng: rng.choice(["{name}", "{0}", "{{ user }}", "%s", "%(count)d", "%1$s"]),
    "tag": lambda rng: rng.choice(["b", "i", "g1"]),
}  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "train", "test"):
        parser.add_argument(name)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    options = parser.parse_args()
    evaluation = Evaluation(Translator.load(options.model), options.train, options.test)
    mode = evaluation.translator.resolve_decoding_config().mode
    print(f"Baseline, in mode {mode}: BLEU {evaluation.compute_bleu(evaluation.baseline_texts):.2f}")
    for case in options.cases:
        CASES[case](evaluation)


class Evaluation:
    """A `translator`, the test set at `test_prefix`, and its translations with the default settings."""

    def __init__(self, translator, train_prefix, test_prefix):
        self.translator, self.train_prefix = translator, train_prefix
        self.sources, self.references = self.read_corpus(test_prefix)
        self.results = translator.translate(self.sources)
        self.baseline_texts = [translation.text for translation in self.results]

    def read_corpus(self, prefix):
        paths = (
            next(Path(prefix).parent.glob(f"{Path(prefix).name}.{lang}*"))
            for lang in self.translator.metadata.language_pair
        )
        return [list(read_lines(path)) for path in paths]

    def translate_lines(self, lines, **options):
        return [translation.text for translation in self.translator.translate(lines, **options)]

    def compute_scores(self, texts, references=None):
        return Scorer([references or self.references[: len(texts)]], self.translator.metadata.target_lang).score(texts)

    def compute_bleu(self, texts, references=None):
        return self.compute_scores(texts, references).bleu


def evaluate_joined_lines(evaluation):
    """Compare BLEU on lines of five sentences with BLEU on the same sentences translated separately."""
    rows = list(zip(evaluation.sources, evaluation.references, evaluation.baseline_texts, strict=True))
    subsets = {"all": rows, "ending in a period": [row for row in rows if row[0].endswith(".")]}
    for name, selected_rows in subsets.items():
        groups = [
            map(" ".join, zip(*selected_rows[index : index + 5], strict=True))
            for index in range(0, len(selected_rows), 5)
        ]
        sources, references, baseline_texts = map(list, zip(*groups, strict=True))
        joined_bleu = evaluation.compute_bleu(evaluation.translate_lines(sources), references)
        separate_bleu = evaluation.compute_bleu(baseline_texts, references)
        print(f"Five sentences per line, {name}: {joined_bleu:.2f}; translated separately: {separate_bleu:.2f}")


def evaluate_uppercase(evaluation):
    """Compare case-insensitive BLEU on uppercase and original sources."""
    uppercase_texts = evaluation.translate_lines([source.upper() for source in evaluation.sources])
    references, baseline_texts, uppercase_texts = (
        [text.lower() for text in lines]
        for lines in (evaluation.references, evaluation.baseline_texts, uppercase_texts)
    )
    bleu, baseline_bleu = (evaluation.compute_bleu(texts, references) for texts in (uppercase_texts, baseline_texts))
    print(f"Case-insensitive BLEU: uppercase {bleu:.2f}, baseline {baseline_bleu:.2f}")


def evaluate_spans(evaluation, line_count=500, example_count=40):
    """Insert a protected span into `line_count` sources, and count those that are preserved.

    A span precedes a random word; a tag pair encloses one to three words. `example_count` examples are printed.
    """
    rng, lines, inserted_spans = random.Random(0), [], []
    for index, source in enumerate(evaluation.sources[:line_count]):
        span_type, words = list(SPAN_GENERATORS)[index % len(SPAN_GENERATORS)], list(WORD_PATTERN.finditer(source))
        span, word_index = SPAN_GENERATORS[span_type](rng), rng.randrange(len(words))
        start, end = words[word_index].start(), words[min(word_index + rng.randrange(3), len(words) - 1)].end()
        inserted_spans.append([f"<{span}>", f"</{span}>"] if span_type == "tag" else [span])
        replacement = (
            source[start:end].join(inserted_spans[-1]) if span_type == "tag" else f"{span} {source[start:end]}"
        )
        lines.append(source[:start] + replacement + source[end:])
    texts = evaluation.translate_lines(lines)
    preserved_count = sum(
        all(span in text for span in spans) for text, spans in zip(texts, inserted_spans, strict=True)
    )
    stripped_texts = [
        re.sub("|".join(map(re.escape, spans)), "", text, count=len(spans))
        for text, spans in zip(texts, inserted_spans, strict=True)
    ]
    bleu, baseline_bleu = map(evaluation.compute_bleu, (stripped_texts, evaluation.baseline_texts[:line_count]))
    print(
        f"Spans: {preserved_count} of {len(lines)} preserved; remaining BLEU {bleu:.2f}, baseline {baseline_bleu:.2f}"
    )
    tag_examples = list(zip(lines, texts, strict=True))[len(SPAN_GENERATORS) - 1 :: len(SPAN_GENERATORS)]
    for line, text in tag_examples[:example_count]:
        print(f"  {line}\n    {text}")


def extract_glossary(sources, targets, min_count=3, min_fraction=0.8, min_dice=0.6):
    """Return the source words that co-occur with one target word in at least `min_fraction` of their lines."""
    word_sets_by_side = [[set(WORD_PATTERN.findall(line)) for line in lines] for lines in (sources, targets)]
    source_counts, target_counts = (Counter(word for words in lines for word in words) for lines in word_sets_by_side)
    pair_counts = Counter(pair for word_sets in zip(*word_sets_by_side, strict=True) for pair in product(*word_sets))
    scored_pairs = [
        (2 * pair_count / (source_counts[source] + target_counts[target]), source, target)
        for (source, target), pair_count in pair_counts.items()
        if pair_count >= max(min_count, min_fraction * source_counts[source]) and source.islower() and len(source) > 3
    ]
    return {source: target for dice, source, target in sorted(scored_pairs) if dice >= min_dice}


def evaluate_glossary(evaluation):
    terms = extract_glossary(*evaluation.read_corpus(evaluation.train_prefix))
    texts = evaluation.translate_lines(evaluation.sources, glossary=terms)
    expected_terms = [
        (index, terms[word])
        for index, line in enumerate(evaluation.sources)
        for word in WORD_PATTERN.findall(line)
        if word in terms
    ]
    for name, lines in {"With": texts, "Without": evaluation.baseline_texts}.items():
        match_count = sum(
            bool(re.search(rf"\b{term}\b", lines[index], re.IGNORECASE)) for index, term in expected_terms
        )
        bleu = evaluation.compute_bleu(lines)
        print(f"{name} a glossary of {len(terms):,}: {match_count} of {len(expected_terms)} terms, BLEU {bleu:.2f}")


def evaluate_new_terms(evaluation):
    """Evaluate unseen terms: the extracted target terms are reversed, in the references too."""
    terms = extract_glossary(*evaluation.read_corpus(evaluation.train_prefix))
    reversed_terms = {target: target[::-1].capitalize() for target in terms.values() if target.istitle()}
    texts = evaluation.translate_lines(
        evaluation.sources,
        glossary={source: reversed_terms[target] for source, target in terms.items() if target in reversed_terms},
    )
    references = [
        WORD_PATTERN.sub(lambda word: reversed_terms.get(word[0], word[0]), line) for line in evaluation.references
    ]
    bleu, baseline_bleu = (evaluation.compute_bleu(lines, references) for lines in (texts, evaluation.baseline_texts))
    print(f"New terms: BLEU {bleu:.2f}, baseline {baseline_bleu:.2f}")


def evaluate_confidence(evaluation):
    """Print the chrF of each confidence quartile."""
    sorted_indices = sorted(
        range(len(evaluation.baseline_texts)), key=lambda index: evaluation.results[index].confidence
    )
    for quartile in range(4):
        indices = sorted_indices[quartile * len(sorted_indices) // 4 : (quartile + 1) * len(sorted_indices) // 4]
        chrf = evaluation.compute_scores(
            [evaluation.baseline_texts[index] for index in indices], [evaluation.references[index] for index in indices]
        ).chrf
        print(f"Confidence up to {evaluation.results[indices[-1]].confidence:.2f}: chrF {chrf:.1f}")


def evaluate_optimizations(evaluation):
    """Compare the exact and default modes on copied names and numbers, with span protection disabled."""
    for mode in ("exact", evaluation.translator.resolve_decoding_config().mode):
        texts = evaluation.translate_lines(evaluation.sources, mode=mode, protect="none")
        print(f"{mode}: BLEU {(scores := evaluation.compute_scores(texts)).bleu:.2f}, chrF {scores.chrf:.2f}")
        for name, pattern in {"names": r"(?<= )[A-Z]\w+", "numbers": r"\d+"}.items():
            lines = zip(evaluation.sources, evaluation.references, texts, strict=True)
            is_copied = [
                term in text
                for source, reference, text in lines
                for term in re.findall(pattern, source)
                if term in reference
            ]
            print(f"  {sum(is_copied)} of the {len(is_copied)} {name} that also occur in the reference")


def measure_overhead(evaluation, round_count=9):
    """Print the ratio of translation time with and without span protection. Use an idle machine."""

    def time_translation(level):
        start_time = time.perf_counter()
        evaluation.translate_lines(evaluation.sources, protect=level)
        return time.perf_counter() - start_time

    ratios = [time_translation("all") / time_translation("none") for _ in range(round_count)]
    print(f"Time ratio, protect=all / protect=none: {statistics.median(ratios):.3f}")


CASES = {
    "joined": evaluate_joined_lines,
    "uppercase": evaluate_uppercase,
    "spans": evaluate_spans,
    "glossary": evaluate_glossary,
    "new-terms": evaluate_new_terms,
    "confidence": evaluate_confidence,
    "optimizations": evaluate_optimizations,
    "overhead": measure_overhead,
}

if __name__ == "__main__":
    main()
