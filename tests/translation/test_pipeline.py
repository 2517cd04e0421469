"""Tests of the pipeline's stages, per-line errors and concurrent chunks."""

import pickle
import threading

import pytest

from nmt import Translator, UserError
from nmt.io.files import get_bundled_path
from nmt.translation import LineError, chunking, segmentation
from nmt.translation.aligner import Aligner

SENTENCES = (get_bundled_path("data") / "test.en").read_text("utf-8").splitlines()
VALID_LINE, INVALID_LINE = "The dog sees a cat.", f"The {'<b>' * 600}dog."


@pytest.fixture
def translator(dictionary_translator):
    return dictionary_translator


def record_calls(monkeypatch, owner, name):
    """Wrap the function `name` of `owner`. Return a list that receives the positional arguments of each call."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def enable_concurrent_chunks(monkeypatch):
    monkeypatch.setattr(chunking, "MIN_CHUNK_LINES", 4)
    monkeypatch.setattr(Translator, "_can_overlap_chunks", lambda *_: True)


@pytest.mark.parametrize(
    ("line", "glossary", "expected_search_count", "expected_alignment_count"),
    [
        (VALID_LINE, None, 1, 0),
        ("The dog sees 42 cats. The dog sees 7 cats.", None, 1, 0),
        ("The <b>dog</b> sees a cat. THE <i>DOG</i> SEES A CAT.", None, 1, 1),
        ("The dog sees {name}.", None, 2, None),
        (VALID_LINE, {"dog": "Köter"}, 2, 1),
        ("The <b>dog</b> sees {name}.", {"dog": "Köter"}, 3, 1),
    ],
)
def test_stage_call_counts_are_bounded(
    translator, monkeypatch, line, glossary, expected_search_count, expected_alignment_count
):
    detections = record_calls(monkeypatch, segmentation, "find_protected_spans")
    searches = record_calls(monkeypatch, translator.generator, "generate_hypotheses")
    alignments = record_calls(monkeypatch, Aligner, "align_ids")
    translator.translate([line], glossary=glossary)
    assert (len(detections), len(searches)) == (1, expected_search_count)
    assert len(alignments) <= 1 if expected_alignment_count is None else len(alignments) == expected_alignment_count


@pytest.mark.parametrize("template", ["{}", "A cat runs. {}", "<li>{}</li>", "|{}|"])
def test_sentence_spans_are_independent_of_the_surrounding_line(translator, template):
    segmenter = segmentation.LineSegmenter(translator.tokenizer, translator.metadata, translator.metadata.search, None)
    text = "@Anna has 42 <b>dogs</b>."
    sentence = segmenter.segment_line(template.format(text)).sentences[-1]
    assert sentence.text == text
    assert [text[span.start : span.end] for span in sentence.spans] == ["@Anna", "42", "<b>", "</b>"]


def test_failing_line_raises_by_default_and_is_returned_on_request(translator):
    lines = [VALID_LINE, INVALID_LINE, VALID_LINE]
    with pytest.raises(LineError, match=r"^Line 12: a sentence has 600") as raised:
        translator.translate(lines, first_line=11)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    first, failed, last = translator.translate(lines, first_line=11, raise_errors=False)
    assert [first] == [last] == translator.translate([VALID_LINE]) and "error" not in first.to_json()
    assert (failed.source, failed.text, failed.confidence, failed.error.line_number) == (INVALID_LINE, "", 0, 12)
    assert failed.to_json()["error"] == raised.value.reason


def test_search_without_hypotheses_fails_only_its_line(translator, monkeypatch):
    generate_hypotheses = translator.generator.generate_hypotheses
    monkeypatch.setattr(
        translator.generator, "generate_hypotheses", lambda *arguments: [*generate_hypotheses(*arguments)[:-1], []]
    )
    lines = [VALID_LINE, f"{VALID_LINE} The <b>dog</b> runs.", "42"]
    with pytest.raises(LineError, match=r"Line 2: .*no finite scores"):
        translator.translate(lines)
    translations = translator.translate(lines, raise_errors=False, alignments=True)
    assert [translation.text for translation in translations] == ["Der Hund sieht eine Katze.", "", "42"]


def test_target_prefix_comes_from_the_tokenizer(translator, monkeypatch):
    monkeypatch.setattr(translator.tokenizer, "get_target_prefix", lambda *pair: {("en", "de"): [300]}[pair])
    searches = record_calls(monkeypatch, translator.generator, "generate_hypotheses")
    scorings = record_calls(monkeypatch, translator.generator, "score_tokens")
    translator.translate([VALID_LINE])
    translator.score([VALID_LINE], [VALID_LINE])
    assert [arguments[4] for arguments in searches] == [arguments[2] for arguments in scorings] == [[300]]


def test_document_error_names_the_document_and_is_never_suppressed(translator):
    assert translator.translate_document(f"# {VALID_LINE}\n".encode(), ".md") == b"# Der Hund sieht eine Katze.\n"
    with pytest.raises(UserError, match=r"^a\.md, counting .*Line 2: a sentence has 600"):
        translator.translate_document(f"A dog.\n\n{INVALID_LINE}".encode(), "markdown", name="a.md", raise_errors=False)


@pytest.mark.parametrize("options", [{"glossary": {"dog": "Köter"}}, {"temperature": 100, "seed": 1}], ids=str)
def test_concurrent_chunks_give_the_same_results(translator, monkeypatch, options):
    lines = [*SENTENCES[:12], "", INVALID_LINE, "The <b>dog</b> sees 42 cats.", *SENTENCES[:3]]
    expected = translator.translate(lines, first_line=5, raise_errors=False, **options)
    enable_concurrent_chunks(monkeypatch)
    searches = record_calls(monkeypatch, translator.generator, "generate_hypotheses")
    actual = translator.translate(lines, first_line=5, raise_errors=False, **options)
    assert len(searches) >= 4
    assert [(result.text, str(result.error)) for result in actual] == [
        (result.text, str(result.error)) for result in expected
    ]
    assert [result.score for result in actual] == pytest.approx([result.score for result in expected], abs=1e-4)


def test_concurrent_chunks_raise_the_same_first_error(translator, monkeypatch):
    enable_concurrent_chunks(monkeypatch)
    with pytest.raises(LineError, match=r"^Line 8: "):
        translator.translate([VALID_LINE] * 7 + [INVALID_LINE] * 9)


def test_two_chunks_run_concurrently_and_the_earliest_error_is_raised(monkeypatch):
    monkeypatch.setattr(chunking, "MIN_CHUNK_LINES", 4)
    second_chunk_failed = threading.Event()

    def fail_chunk(chunk, first_line):
        if first_line == 1:
            assert second_chunk_failed.wait(timeout=60)
        second_chunk_failed.set()
        raise LineError(first_line, f"{len(chunk)} lines")

    with pytest.raises(LineError, match="Line 1: 5 lines"):
        chunking.map_chunks(fail_chunk, range(11), 1)
