import numpy as np
import pytest
import sacrebleu

from nmt.errors import UserError
from nmt.evaluation import Scorer, compute_bleu_by_length, get_length_unit
from nmt.evaluation.length import MAX_BUCKETS, MIN_BUCKET_SIZE


def compute_buckets(sources, lang=None):
    lines = ["a b c d"] * len(sources)
    return compute_bleu_by_length(Scorer([lines], "en").compute_bleu_statistics(lines), sources, lang)


def test_bucket_score_equals_corpus_bleu_of_its_sentences(references, make_hypotheses):
    hypotheses = make_hypotheses(0.7)
    buckets = compute_bleu_by_length(Scorer([references], "de").compute_bleu_statistics(hypotheses), references)
    assert len(buckets) > 2
    for bucket in buckets:
        min_length, max_length = map(int, bucket.label.split("–"))
        indices = [index for index, line in enumerate(references) if min_length <= len(line.split()) <= max_length]
        expected = sacrebleu.corpus_bleu(
            [hypotheses[index] for index in indices], [[references[index] for index in indices]]
        )
        assert (bucket.count, bucket.bleu) == (len(indices), pytest.approx(expected.score))


@pytest.mark.parametrize("sentence_count", [1, 29, 61, 1000])
@pytest.mark.parametrize("skew", [0.02, 0.3, 0.9, 1.0])
def test_buckets_partition_the_sentences_and_have_the_minimum_size(sentence_count, skew):
    lengths = np.random.default_rng(0).geometric(skew, sentence_count) - 1
    bucket_sizes = [bucket.count for bucket in compute_buckets(["w " * length for length in lengths])]
    assert sum(bucket_sizes) == sentence_count
    assert min(bucket_sizes) >= min(sentence_count, MIN_BUCKET_SIZE)
    assert len(bucket_sizes) <= MAX_BUCKETS


@pytest.mark.parametrize(
    ("source", "lang", "unit", "label"),
    [
        ("我喜欢 猫。", None, "characters", "5"),
        ("ฉันรักแมว", None, "characters", "9"),
        ("iPhone 好", "zh-CN", "characters", "7"),
        ("나는 고양이를 좋아한다", None, "words", "3"),
        ("The sign says 猫", None, "words", "4"),
    ],
)
def test_text_without_spaces_is_measured_in_characters(source, lang, unit, label):
    assert get_length_unit([source], lang) == unit
    assert compute_buckets([source], lang)[0].label == label


def test_source_count_mismatch_raises(references):
    with pytest.raises(UserError, match="1 source sentences for 150 translations"):
        compute_bleu_by_length(Scorer([references], "de").compute_bleu_statistics(references), ["a"])
