"""Generate the synthetic English-German corpus and its word alignments.

    python scripts/make_sample.py [OUTPUT_DIRECTORY]

A sentence consists of word pairs, each an English word and its German translation. The two languages order the same
pairs differently, so the alignments are exact.
"""

import argparse
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SEED = 1
SPLIT_SIZES = {"train": 3000, "valid": 200, "test": 200}

MASCULINE, FEMININE, NEUTER, PLURAL = range(4)
NOMINATIVE, ACCUSATIVE, DATIVE = range(3)
FIRST_SINGULAR, THIRD_SINGULAR, ANY_PLURAL = range(3)

# German inflection: a row for each case, a column for each gender and the plural.
DEFINITE = [("der", "die", "das", "die"), ("den", "die", "das", "die"), ("dem", "der", "dem", "den")]
STRONG = [("er", "e", "es", "e"), ("en", "e", "es", "e"), ("em", "er", "em", "en")]
WEAK = [("e", "e", "e", "en"), ("en", "e", "e", "en"), ("en", "en", "en", "en")]
MIXED = [("er", "e", "es", "en"), ("en", "e", "es", "en"), ("en", "en", "en", "en")]
POSSESSIVE = [("", "e", "", "e"), ("en", "e", "", "e"), ("em", "er", "em", "en")]


class Noun(NamedTuple):
    en: str  # singular and plural
    de: str
    gender: int


class Verb(NamedTuple):
    en: str  # base form, third person, participle
    de: str  # first person, third person, infinitive (also the plural), participle
    case: int
    objects: list[Noun]


ANIMATE_NOUNS = [
    Noun("man men", "Mann Männer", MASCULINE),
    Noun("dog dogs", "Hund Hunde", MASCULINE),
    Noun("teacher teachers", "Lehrer Lehrer", MASCULINE),
    Noun("friend friends", "Freund Freunde", MASCULINE),
    Noun("woman women", "Frau Frauen", FEMININE),
    Noun("cat cats", "Katze Katzen", FEMININE),
    Noun("sister sisters", "Schwester Schwestern", FEMININE),
    Noun("child children", "Kind Kinder", NEUTER),
    Noun("girl girls", "Mädchen Mädchen", NEUTER),
    Noun("horse horses", "Pferd Pferde", NEUTER),
]
INANIMATE_NOUNS = [
    Noun("ball balls", "Ball Bälle", MASCULINE),
    Noun("apple apples", "Apfel Äpfel", MASCULINE),
    Noun("hat hats", "Hut Hüte", MASCULINE),
    Noun("flower flowers", "Blume Blumen", FEMININE),
    Noun("bag bags", "Tasche Taschen", FEMININE),
    Noun("book books", "Buch Bücher", NEUTER),
    Noun("bike bikes", "Fahrrad Fahrräder", NEUTER),
]
LOCATION_NOUNS = [
    Noun("tree trees", "Baum Bäume", MASCULINE),
    Noun("school schools", "Schule Schulen", FEMININE),
    Noun("church churches", "Kirche Kirchen", FEMININE),
    Noun("house houses", "Haus Häuser", NEUTER),
]
VERBS = [
    Verb("see sees seen", "sehe sieht sehen gesehen", ACCUSATIVE, ANIMATE_NOUNS + INANIMATE_NOUNS),
    Verb("find finds found", "finde findet finden gefunden", ACCUSATIVE, ANIMATE_NOUNS + INANIMATE_NOUNS),
    Verb("paint paints painted", "male malt malen gemalt", ACCUSATIVE, ANIMATE_NOUNS + INANIMATE_NOUNS),
    Verb("buy buys bought", "kaufe kauft kaufen gekauft", ACCUSATIVE, INANIMATE_NOUNS),
    Verb("carry carries carried", "trage trägt tragen getragen", ACCUSATIVE, INANIMATE_NOUNS),
    Verb("hear hears heard", "höre hört hören gehört", ACCUSATIVE, ANIMATE_NOUNS),
    Verb("visit visits visited", "besuche besucht besuchen besucht", ACCUSATIVE, ANIMATE_NOUNS),
    Verb("help helps helped", "helfe hilft helfen geholfen", DATIVE, ANIMATE_NOUNS),
    Verb("thank thanks thanked", "danke dankt danken gedankt", DATIVE, ANIMATE_NOUNS),
]
# One form for each person.
HAVE = ("have has have", "habe hat haben")
MODALS = [
    ("can can can", "kann kann können"),
    ("must must must", "muss muss müssen"),
    ("will will will", "werde wird werden"),
]
PRONOUNS = [
    ("I", "ich", FIRST_SINGULAR),
    ("he", "er", THIRD_SINGULAR),
    ("she", "sie", THIRD_SINGULAR),
    ("we", "wir", ANY_PLURAL),
    ("they", "sie", ANY_PLURAL),
]
ADJECTIVES = [("small", "klein"), ("big", "groß"), ("old", "alt"), ("beautiful", "schön")]
ADVERBS = [("today", "heute"), ("now", "jetzt"), ("sometimes", "manchmal")]
PREPOSITIONS = [("behind", "hinter"), ("beside", "neben")]
CONJUNCTIONS = [("because", "weil"), ("although", "obwohl"), ("if", "wenn")]


@dataclass(eq=False)  # compared by identity: each occurrence of a word is a distinct object
class WordPair:
    en: str
    de: str


class Phrase(NamedTuple):
    """The same word pairs in English order (`en`) and in German order (`de`)."""

    en: list[WordPair]
    de: list[WordPair]


class Grammar:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)

    def generate_sentence(self) -> Phrase:
        if self.sample_boolean(0.7):
            return self.generate_clause(is_subordinate=False, is_short=False)
        main_clause = self.generate_clause(is_subordinate=False, is_short=True)
        subordinate_clause = self.generate_clause(is_subordinate=True, is_short=True)
        main_clause.de[-1].de += ","
        conjunction = WordPair(*self.rng.choice(CONJUNCTIONS))
        return Phrase(
            [*main_clause.en, conjunction, *subordinate_clause.en],
            [*main_clause.de, conjunction, *subordinate_clause.de],
        )

    def generate_clause(self, is_subordinate: bool, is_short: bool) -> Phrase:
        subject, person = self.generate_subject()
        verb = self.rng.choice(VERBS)
        finite, non_finite = self.conjugate_verb(verb, person)
        objects, _ = self.generate_noun_phrase(verb.objects, verb.case)
        if not is_short and self.sample_boolean(0.3):
            objects += [WordPair(*self.rng.choice(PREPOSITIONS)), *self.generate_noun_phrase(LOCATION_NOUNS, DATIVE)[0]]
        adverb = [WordPair(*self.rng.choice(ADVERBS))] if self.sample_boolean(0.4) else []

        english = [*subject, finite, *non_finite, *objects]
        if is_subordinate:  # the finite verb comes last
            return Phrase(english + adverb, [*subject, *adverb, *objects, *non_finite, finite])
        if adverb and self.sample_boolean(0.6):  # the finite verb stays second, so the subject follows it
            return Phrase(adverb + english, [*adverb, finite, *subject, *objects, *non_finite])
        return Phrase(english + adverb, [*subject, finite, *adverb, *objects, *non_finite])

    def generate_subject(self) -> tuple[list[WordPair], int]:
        if self.sample_boolean(0.3):
            en, de, person = self.rng.choice(PRONOUNS)
            return [WordPair(en, de)], person
        return self.generate_noun_phrase(ANIMATE_NOUNS, NOMINATIVE)

    def conjugate_verb(self, verb: Verb, person: int) -> tuple[WordPair, list[WordPair]]:
        """Return the finite form of `verb` for `person`, and a list with its non-finite form, if the tense has one."""
        base, third_person, participle = verb.en.split()
        de = verb.de.split()
        tense = self.rng.choice(["present", "perfect", "modal"])
        if tense == "present":
            return WordPair(third_person if person == THIRD_SINGULAR else base, de[person]), []
        auxiliary = HAVE if tense == "perfect" else self.rng.choice(MODALS)
        non_finite = WordPair(participle, de[3]) if tense == "perfect" else WordPair(base, de[2])
        return WordPair(*(forms.split()[person] for forms in auxiliary)), [non_finite]

    def generate_noun_phrase(self, nouns: list[Noun], case: int) -> tuple[list[WordPair], int]:
        """Return a determiner, an optional adjective and one of `nouns` in `case`, and the grammatical person."""
        noun, is_plural = self.rng.choice(nouns), self.sample_boolean(0.3)
        column = PLURAL if is_plural else noun.gender
        determiners = [
            ("the", DEFINITE[case][column], WEAK),
            ("these" if is_plural else "this", "dies" + STRONG[case][column], WEAK),
            ("my", "mein" + POSSESSIVE[case][column], MIXED),
            ("a", "ein" + POSSESSIVE[case][column], MIXED),
        ]
        en, de, suffixes = self.rng.choices(determiners, weights=[3, 1, 1, 0 if is_plural else 3])[0]
        word_pairs = [WordPair(en, de), WordPair(noun.en.split()[is_plural], noun.de.split()[is_plural])]
        if is_plural and case == DATIVE and not word_pairs[1].de.endswith("n"):
            word_pairs[1].de += "n"
        if self.sample_boolean(0.3):
            adjective, stem = self.rng.choice(ADJECTIVES)
            word_pairs.insert(1, WordPair(adjective, stem + suffixes[case][column]))
        if en == "a" and word_pairs[1].en[0] in "aeiou":
            word_pairs[0].en = "an"
        return word_pairs, ANY_PLURAL if is_plural else THIRD_SINGULAR

    def sample_boolean(self, probability: float) -> bool:
        return self.rng.random() < probability


def join_words(words: list[str]) -> str:
    text = " ".join(words)
    return f"{text[0].upper()}{text[1:]}."


def format_sentence(sentence: Phrase) -> tuple[str, str, str]:
    """Return the English line, the German line and the Pharaoh-format alignment of `sentence`."""
    links = " ".join(f"{index}-{sentence.de.index(word_pair)}" for index, word_pair in enumerate(sentence.en))
    return (
        join_words([word_pair.en for word_pair in sentence.en]),
        join_words([word_pair.de for word_pair in sentence.de]),
        links,
    )


def write_sample(output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    grammar, seen_sources = Grammar(SEED), set()
    for split, pair_count in SPLIT_SIZES.items():
        rows: list[tuple[str, str, str]] = []
        while len(rows) < pair_count:
            row = format_sentence(grammar.generate_sentence())
            if row[0] not in seen_sources:
                seen_sources.add(row[0])
                rows.append(row)
        for extension, lines in zip(("en", "de", "links"), zip(*rows, strict=True), strict=True):
            (output_directory / f"{split}.{extension}").write_bytes("".join(f"{line}\n" for line in lines).encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the synthetic English-German sample.")
    parser.add_argument("output_directory", nargs="?", type=Path, default=Path(__file__).parents[1] / "data")
    write_sample(parser.parse_args().output_directory)
