import random

import pytest
import sentencex

from nmt.text import is_blank, split_sentences
from nmt.text.sentences import WINDOW_LENGTH


@pytest.mark.parametrize(
    ("lang", "sentences"),
    [
        ("en", ["A man runs.", "A girl sings.", "Dr. Lee waves."]),
        ("unknown", ["A man runs.", "A girl sings."]),
        ("en", ["A boy smiles.", "🙂 He holds a ball."]),
        ("en", ["Mail a@b.example, <b>{name}</b> 3.5 times"]),
        ("deu", ["Er kam am 3. Mai an.", "Sie blieb."]),
        ("zh-CN", ["你好。", "我很好！"]),
        ("en", []),
    ],
)
def test_sentences_are_split_and_stripped(lang, sentences):
    line = f"  {' '.join(sentences)}\t"
    assert [line[start:end] for start, end in split_sentences(line, lang)] == sentences


@pytest.mark.parametrize("lang", ["en", "de", "zh", "ja", "th", "el", "ar", "ru"])
def test_spans_are_ordered_and_cover_all_non_blank_text(lang):
    rng = random.Random(0)
    fragments = [*"  ..!?。！\"'()“”„…🙂猫İß\r\n\u200b\u2028\xa0", "Dr.", "The", "dog", "3", "\n\n", "e\u0301"]
    for _ in range(500):
        line = "".join(rng.choices(fragments, k=rng.randrange(25)))
        previous_end = 0
        for start, end in split_sentences(line, lang):
            assert previous_end <= start < end <= len(line) and is_blank(line[previous_end:start])
            assert line[start:end] == line[start:end].strip() and not is_blank(line[start:end])
            previous_end = end
        assert is_blank(line[previous_end:])


@pytest.mark.parametrize("sentence", ["! ", "A dog runs. "])
def test_long_line_is_segmented_in_bounded_windows(sentence, monkeypatch):
    get_boundaries, window_lengths = sentencex.get_sentence_boundaries, []

    def record_window(lang, text):
        window_lengths.append(len(text))
        return get_boundaries(lang, text)

    monkeypatch.setattr(sentencex, "get_sentence_boundaries", record_window)
    line = sentence * 5000
    spans = split_sentences(line, "en")
    assert max(window_lengths) == WINDOW_LENGTH and sum(window_lengths) <= 2 * len(line)
    assert " ".join(line[start:end] for start, end in spans) == line.strip()
