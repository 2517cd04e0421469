"""End-to-end tests of markup, uppercase text, glossaries and XLIFF.

Tests with `translator` assert what holds for any weights. Those that expect specific words use `dictionary_translator`.
"""

import random
import re
from itertools import product

import pytest
from lxml import etree

import nmt
from nmt import Translator, UserError
from nmt.io.files import get_bundled_path
from tests.dictionary_model import OPTIONAL_SUFFIX, SECOND_BEST_TRANSLATIONS

SENTENCES = (get_bundled_path("data") / "test.en").read_text("utf-8").splitlines()
SOURCE_SENTENCE = "The dog sees a cat."
LITERALS = "https://a.example/b?c=1", "a@b.example", "{name}", "%s", "4096", "3.14", "7", "🙂", "<br/>", "5 mW"


@pytest.fixture(scope="module")
def translator(training_result):
    return Translator.load(training_result.output, "cpu")


def translate_texts(translator, lines, **options):
    return [translation.text for translation in translator.translate(lines, **options)]


def insert_markup(sentence, rng):
    """Return `(line, literals)`: `sentence` with random literals and well-nested tags inserted."""
    words, literals = sentence.split(), rng.sample(LITERALS, rng.randrange(4))
    for literal in literals:
        words.insert(rng.randrange(len(words) + 1), literal)
    for tag in rng.sample(["b", "i", "g1"], rng.randrange(4)):
        start = rng.randrange(len(words))
        end = rng.randint(start + 1, len(words))
        words[start:end] = [f"<{tag}>{' '.join(words[start:end])}</{tag}>"]
    return " ".join(words), literals


@pytest.mark.parametrize("options", [{"n_best": 2}, {"top_k": 3, "seed": 0}, {"split_sentences": False}], ids=str)
def test_all_spans_are_preserved_and_tags_are_well_nested(translator, options):
    rng = random.Random(0)
    lines, literals = zip(*(insert_markup(" ".join(rng.sample(SENTENCES, 2)), rng) for _ in range(40)), strict=True)
    for translation, line_literals in zip(translator.translate(lines, **options), literals, strict=True):
        for candidate in translation.candidates:
            assert all(literal in candidate.text for literal in line_literals)
            assert sorted(re.findall("<.*?>", candidate.text)) == sorted(re.findall("<.*?>", translation.source))
            etree.fromstring(f"<line>{candidate.text}</line>")


def test_spans_are_preserved_without_attention(short_run_overrides):
    translator = Translator.load(
        nmt.train("rnn", short_run_overrides | {"training.steps": 2, "training.validations": 1}).output
    )
    (text,) = translate_texts(translator, ["The <b>dog</b> sees {name}."], glossary={"dog": "Köter"})
    assert re.search("<b>.*Köter.*</b>", text) and "{name}" in text


def test_random_unicode_gives_one_output_line_per_input_line(translator):
    rng, fragments = (
        random.Random(1),
        [*"aB 1.<>{}%@/\t\r\x85猫ßİ🙂\u0301\ud800", "<b>", "</b>", "<p>", "AB CD ", "dog", "www.x"],
    )
    lines = ["".join(rng.choices(fragments, k=rng.randrange(14))) for _ in range(250)]
    translations = translator.translate(
        lines, beam=1, max_length_ratio=0, glossary={"dog": "Köter", "猫": None}, alignments=True
    )
    assert [len(f"{translation.text}.".splitlines()) for translation in translations] == [1] * len(lines)
    for translation in translations:
        assert [translation.text.count(fragment) for fragment in ("🙂", "</b>")] == [
            translation.source.count(fragment) for fragment in ("🙂", "</b>")
        ]


def test_separators_around_sentences_are_preserved(dictionary_translator):
    (translated_sentence,) = translate_texts(dictionary_translator, [SOURCE_SENTENCE])
    assert translated_sentence == "Der Hund sieht eine Katze."
    templates = [
        "    {0}",
        "\t- {0}\t{0}",
        "{0} 🙂 {0}",
        "<p>{0}</p><p>{0}</p>",
        "## <b>{0}  {0}</b>",
        "4096",
        "=" * 600,
    ]
    templates += ["1. {0}", "- {0} - {0}", "| {0} | **{0}** |", "[{0}](a/b.md)", "♪ {0} ♪", "<script>var dog;</script>"]
    assert translate_texts(dictionary_translator, [template.format(SOURCE_SENTENCE) for template in templates]) == [
        template.format(translated_sentence) for template in templates
    ]
    assert translate_texts(dictionary_translator, ["The dog sees a <b>cat</b>."]) == [
        translated_sentence.replace("Katze", "<b>Katze</b>")
    ]


def test_uppercase_text_is_truecased_and_units_keep_their_case(dictionary_translator):
    mixed_case_texts, uppercase_texts = (
        translate_texts(dictionary_translator, lines)
        for lines in (SENTENCES[:50], [line.upper() for line in SENTENCES[:50]])
    )
    assert [text.lower() for text in uppercase_texts] == [text.lower() for text in mixed_case_texts]
    assert all(map(str.isupper, uppercase_texts))
    (line,) = dictionary_translator.translate(["THE DOG SEES 5 mW AND {name}."], alignments=True)
    assert "HUND" in line.text and "5 mW" in line.text and "{name}" in line.text
    alignment = line.segments[0].alignment
    assert [[word.text for word in side] for side in (alignment.source_words, alignment.target_words)] == [
        line.source.split(),
        line.text.split(),
    ]


@pytest.mark.parametrize("options", [{}, {"beam": 1}, {"top_k": 3}, {"protect": "none"}], ids=str)
def test_every_term_is_present_and_other_sentences_do_not_change(translator, options):
    glossary, lines = {"dog": "Köter", "cat": "alter Kater", "ball": None}, SENTENCES[:40]
    constrained, unconstrained = (
        translate_texts(translator, lines, glossary=terms, seed=0, **options) for terms in (glossary, None)
    )
    for line, text, unconstrained_text in zip(lines, constrained, unconstrained, strict=True):
        expected_terms = [glossary[word] or word for word in re.findall(r"\w+", line) if word in glossary]
        assert all(len(re.findall(rf"(?i)\b{term}\b", text)) >= expected_terms.count(term) for term in expected_terms)
        assert expected_terms or text == unconstrained_text
    assert constrained != unconstrained


@pytest.mark.parametrize(
    "term",
    [SECOND_BEST_TRANSLATIONS["dog"], OPTIONAL_SUFFIX],
    ids=["constrained search substitutes the term", "constrained search appends the term"],
)
def test_term_replaces_the_unconstrained_translation(dictionary_translator, term):
    lines = [line for line in SENTENCES if line.count("dog") == line.count("dog ") == 1][:20]
    unconstrained = translate_texts(dictionary_translator, lines)
    assert [text.count("Hund") for text in unconstrained] == [1] * len(lines) != []
    expected = [text.replace("Hund", term) for text in unconstrained]
    assert translate_texts(dictionary_translator, lines, glossary={"dog": term}) == expected


def test_each_sentence_of_a_line_is_translated(dictionary_translator):
    sentences = ["A dog runs.", "A cat sings.", "Dr. Lee waves."]
    (line,) = dictionary_translator.translate([" ".join(sentences)], n_best=3)
    assert [segment.source for segment in line.segments] == sentences
    assert (
        line.text
        == " ".join(translate_texts(dictionary_translator, sentences))
        == "A Hund runs. A Katze sings. Dr. Lee waves."
    )
    segment_scores = ([candidate.score for candidate in segment.candidates] for segment in line.segments)
    total_scores = sorted(map(sum, product(*segment_scores)), reverse=True)
    assert [candidate.score for candidate in line.candidates] == pytest.approx(total_scores[:3])
    assert len(dictionary_translator.translate([line.source], split_sentences=False)[0].segments) == 1


def test_sentence_with_too_many_tags_is_rejected(dictionary_translator):
    with pytest.raises(UserError, match=r"Line 2: a sentence has 600 protected spans.*maximum is 500"):
        dictionary_translator.translate([SOURCE_SENTENCE, f"The {'<b>' * 600}dog."])


XLIFF_1_TEMPLATE = """<?xml version='1.0' encoding='UTF-8'?>
<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2"><!-- kept -->
<file source-language="en-US" target-language="de"><body>
  <trans-unit id="1">
    <source>The dog sees a <g id="7">cat</g>. </source>{0}
  </trans-unit>
  <trans-unit id="2"><source>The dog sleeps.</source><target state="final"><![CDATA[Schon & da]]></target></trans-unit>
  <group translate="no"><trans-unit id="3"><source>The dog.</source><target/></trans-unit></group>
  <trans-unit id="4" xml:space="preserve"><source>The dog sees a cat.
  4096</source>{1}<note>a</note></trans-unit>
  <trans-unit id="5"><source>The dog sees a cat. 1</source><seg-source>{3}</seg-source>{2}</trans-unit>
</body></file></xliff>
"""
XLIFF_2_TEMPLATE = """<?xml version='1.0' encoding='UTF-8'?>
<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"{0}><file id="f"><unit id="1">
<segment{1}><source>The dog sees a <pc id="1">cat</pc>.<ph id="2"/></source>{2}</segment></unit></file></xliff>
"""


def test_xliff_translation_changes_only_empty_targets(dictionary_translator, tmp_path):
    (translated_sentence,), path = translate_texts(dictionary_translator, [SOURCE_SENTENCE]), tmp_path / "input.xlf"
    format_target = '<target state="needs-review-translation" state-qualifier="mt-suggestion">{}</target>'.format
    format_segments = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">1</mrk>'.format
    path.write_text(
        XLIFF_1_TEMPLATE.format("", "<target/>", "", format_segments(SOURCE_SENTENCE)), "utf-8", newline="\r\n"
    )
    first_target = "\n    " + format_target(translated_sentence.replace("Katze", '<g id="7">Katze</g>') + " ")
    expected = XLIFF_1_TEMPLATE.format(
        first_target,
        format_target(f"{translated_sentence}\n  4096"),
        format_target(format_segments(translated_sentence)),
        format_segments(SOURCE_SENTENCE),
    )
    assert dictionary_translator.translate_xliff(path, protect="none") == dictionary_translator.translate_xliff(path)
    assert dictionary_translator.translate_xliff(path).decode() == expected.replace("\n", "\r\n")
    path.write_text(expected, "utf-8")
    assert dictionary_translator.translate_xliff(path).decode() == expected

    path.write_text(XLIFF_2_TEMPLATE.format("", "", ""), "utf-8")
    text = translated_sentence.replace("Katze", '<pc id="1">Katze</pc>')
    assert dictionary_translator.translate_xliff(path).decode() == XLIFF_2_TEMPLATE.format(
        ' trgLang="de"',
        ' state="translated" subState="nmt:machine-translation"',
        f'<target>{text}<ph id="2"/></target>',
    )
    path.write_text(XLIFF_2_TEMPLATE.format(' trgLang="fr"', "", ""), "utf-8")
    with pytest.raises(UserError, match=r"en to fr.*en to de"):
        dictionary_translator.translate_xliff(path)


def test_xliff_external_entities_are_not_loaded(dictionary_translator, tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    header = f'<!DOCTYPE xliff [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
    (tmp_path / "input.xlf").write_text(f"{header}<xliff><trans-unit><source>&e;</source></trans-unit></xliff>")
    with pytest.raises(UserError, match="XML"):
        dictionary_translator.translate_xliff(tmp_path / "input.xlf")
