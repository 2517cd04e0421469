import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF

from nmt.errors import UserError
from nmt.evaluation import Scorer, Scores


@pytest.mark.parametrize("set_count", [1, 2])
def test_scores_and_signatures_equal_sacrebleu(references, make_hypotheses, set_count):
    all_references, hypotheses = [references, make_hypotheses(0.9, seed=1)][:set_count], make_hypotheses(0.7)
    bleu, chrf = BLEU(), CHRF()
    expected = Scores(
        bleu.corpus_score(hypotheses, all_references).score,
        chrf.corpus_score(hypotheses, all_references).score,
        str(bleu.get_signature()),
        str(chrf.get_signature()),
        pytest.approx(
            100
            * np.mean(
                [line in line_references for line, *line_references in zip(hypotheses, *all_references, strict=True)]
            )
        ),
    )
    scorer = Scorer(all_references, "de")
    assert scorer.score(hypotheses) == expected
    assert scorer.compute_bleu(hypotheses) == expected.bleu


@pytest.mark.parametrize("lang", ["zh", "zh-CN", "zh_Hans", "zho", "ZH"])
def test_chinese_language_tags_select_the_zh_tokenizer(lang):
    scores = Scorer([["我们今天去公园散步。"]], lang).score(["我们明天去公园散步。"])
    assert "tok:zh" in scores.bleu_signature
    assert scores.bleu > 50


@pytest.mark.parametrize("lang", ["ja", "ko", "th"])
def test_missing_word_tokenizer_falls_back_to_characters_with_a_warning(lang, monkeypatch, caplog):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ko_mecab.MeCab", None)
    scorer = Scorer([["猫が好きです。"]], lang)
    assert "counts characters" in caplog.text
    assert "tok:char" in scorer.score(["犬が好きです。"]).bleu_signature


def test_language_and_script_mismatch_logs_a_warning(caplog):
    Scorer([["我们今天去公园散步。"]], "cn")
    assert "such as zh" in caplog.text


def test_degenerate_hypotheses_score_zero_without_warnings(references, caplog):
    scorer = Scorer([references], "de")
    assert scorer.compute_bleu(["nothing right ."] * len(references)) == 0
    assert scorer.score([""] * len(references)).chrf == 0
    assert not caplog.records


@pytest.mark.parametrize("hypothesis_count", [0, 2])
def test_hypothesis_count_mismatch_raises(hypothesis_count):
    with pytest.raises(UserError, match=f"{hypothesis_count} translations against 1 references"):
        Scorer([["a b c d"]], "en").compute_bleu(["a b c d"] * hypothesis_count)


@pytest.mark.parametrize(
    ("reference_sets", "message"),
    [([], "no references"), ([[]], "no references"), (["a"], "one list per"), ([["a"], []], r"\[1, 0\]")],
)
def test_malformed_references_raise(reference_sets, message):
    with pytest.raises(UserError, match=message):
        Scorer(reference_sets, "en")


def test_exact_match_counts_lines_that_equal_any_reference():
    scorer = Scorer([["yes", "no", "a b", "café"], ["yes", "nope", "b a", "cafe"]], "en")
    statistics = scorer.compute_exact_match_statistics(["Yes", "nope", " a  b", "cafe\u0301"])
    assert (statistics.compute_score(), statistics.compute_score(np.array([3, 1, 0, 0]))) == (75, 25)
    with pytest.raises(UserError, match="1 translations against 4"):
        scorer.compute_exact_match_statistics(["yes"])
