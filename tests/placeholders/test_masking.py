import numpy as np
import pytest

from nmt.placeholders import Glossary, MaskedSentence
from nmt.placeholders.spans import find_protected_spans
from nmt.text.words import split_word_strings


def mask_and_restore(source, translation, links, glossary=None):
    """Return `(masked source, restored translation)`. `links` has the masked source's word index per target word."""
    spans = find_protected_spans(source, "all")
    masked = MaskedSentence(source, Glossary(glossary).add_term_spans(source, spans) if glossary else spans)
    return masked.text, masked.restore_spans(translation, np.eye(len(split_word_strings(masked.text)))[links])


@pytest.mark.parametrize(
    ("source", "masked_text", "translation", "links", "expected"),
    [
        (
            "a <b>red <i>car</i></b>.",
            "a red car.",
            "une voiture rouge.",
            [0, 2, 1, 3],
            "une <b><i>voiture</i> rouge</b>.",
        ),
        ("<i>red</i> <b>car</b> now", "red car now", "ya coche rojo", [2, 1, 0], "ya <b>coche</b> <i>rojo</i>"),
        ("go<br/>home now", "go home now", "geh jetzt heim", [0, 2, 1], "geh<br/> jetzt heim"),
        ("hi {name}, go", "hi 13, go", "los, 13", [3, 2, 1], "los, {name}"),
        ("in 1987 he", "in 1987 he", "er 1897", [2, 1], "er 1987"),
        ("nice 🙂.", "nice.", "schön.", [0, 1], "schön 🙂."),
        ("a <b>🙂</b> b", "a  b", "x y", [0, 1], "x <b>🙂</b> y"),
        ("a<br>b", "a b", "x y", [0, 1], "x<br> y"),
        ("he &amp; *she*", "he & she", "sie & er", [2, 1, 0], "*sie* &amp; er"),
        ("%s has %d", "13 has 14", "14 hat 13", [2, 1, 0], "%s hat %d"),
        ("{a} has {b}", "13 has 14", "14 hat 13", [2, 1, 0], "{b} hat {a}"),
        ("the cur barks", "the cur barks", "der Hund bellt", [0, 1, 2], "der Köter bellt"),
    ],
)
def test_spans_are_reinserted_at_the_aligned_words(source, masked_text, translation, links, expected):
    assert mask_and_restore(source, translation, links, {"cur": "Köter"}) == (masked_text, expected)
