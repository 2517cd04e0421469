import random
import unicodedata

import numpy as np
import pytest

from nmt.alignment.token_offsets import TokenOffsetMapper
from nmt.text.words import (
    build_membership_matrix,
    infer_word_segmentation,
    pool_attention_to_words,
    split_word_strings,
    split_words,
)
from nmt.tokenization import SentencePieceTokenizer, TokenizerConfig

JAPANESE = ["猫 は 黒い 魚 を 食べ た 。", "犬 は 白い 肉 を 食べ ない 。", "京都 の 寺 は 古い 。"]
ENGLISH = ["the cat , which is black , ate ( some ) fish .", "the dog 's meat is white ."]


def build_offset_mapper(texts):
    return TokenOffsetMapper(SentencePieceTokenizer.train(texts * 20, TokenizerConfig(vocab_size=400)))


@pytest.fixture(scope="module")
def offset_mapper():
    english = ["the cat, which is black, ate (some) fish.", "the dog's meat is white."]
    return build_offset_mapper([text.replace(" ", "") for text in JAPANESE] + english)


def test_spaces_mode_splits_only_at_spaces_and_tabs():
    assert split_words(" a\tb\u00a0c \u3000 d. ") == [("a", 1, 2), ("b\u00a0c", 3, 6), ("\u3000", 7, 8), ("d.", 9, 11)]


def test_split_mode_separates_punctuation_and_unspaced_scripts():
    text = "Cafe\u0301's 猫はiPhone12, 👩‍👧 हिन्दी 한국어 น้ำ བོད་སྐད"
    words = ["Cafe\u0301", "'", "s", "猫", "は", "iPhone12", ",", "👩‍👧", "हिन्दी", "한국어", "น้ำ", "བོད", "་", "སྐད"]
    assert [word.text for word in split_words(text, "split")] == split_word_strings(text) == words


def test_word_segmentation_is_inferred_from_all_lines():
    assert infer_word_segmentation([*JAPANESE, "京都"], "ja") == "spaces"
    assert infer_word_segmentation(["猫は黒い魚を食べた。", "iPhone 12 を買った", "山田 太郎"], "ja") == "split"
    assert infer_word_segmentation(["The sign says 京都."], "en") == "spaces"


def test_token_spans_cover_random_text(offset_mapper):
    rng = random.Random(0)
    fragments = [
        "the",
        " ",
        "  ",
        "\t",
        "cat",
        "e\u0301",
        "猫は",
        "🙂",
        "▁",
        "\u3000",
        "\x07",
        ".",
        "\u1112\u1161",
        "\u200b",
    ]
    for _ in range(300):
        text = "".join(rng.choices(fragments, k=rng.randrange(8)))
        (ids,) = offset_mapper.encode([text])
        tokens = offset_mapper.get_token_spans(text, ids)
        assert all(text[start:end] == token_text for token_text, start, end in tokens)
        for token, token_id in zip(tokens, ids, strict=True):
            assert offset_mapper.tokenizer.decode([token_id]) in unicodedata.normalize("NFC", token.text)
        covered_offsets = {offset for _, start, end in tokens for offset in range(start, end)}
        assert covered_offsets >= {offset for offset, character in enumerate(text) if character not in " \t\x07"}


def test_pretokenized_input_is_converted_to_training_tokenization(offset_mapper):
    assert offset_mapper.encode(JAPANESE) == offset_mapper.tokenizer.encode(
        [text.replace(" ", "") for text in JAPANESE]
    )
    assert offset_mapper.encode(ENGLISH[:1]) == offset_mapper.tokenizer.encode(
        ["the cat, which is black, ate (some) fish."]
    )
    untokenized_texts = ["the .5 dog", "山田 太郎は黒い魚を食べた。"]
    assert offset_mapper.encode(untokenized_texts) == offset_mapper.tokenizer.encode(untokenized_texts)
    pretokenized_mapper = build_offset_mapper(JAPANESE + ENGLISH)
    assert pretokenized_mapper.encode(JAPANESE + ENGLISH) == pretokenized_mapper.tokenizer.encode(JAPANESE + ENGLISH)


def test_token_spanning_multiple_words_is_member_of_all(offset_mapper):
    text = JAPANESE[0]
    words, tokens = split_words(text), offset_mapper.get_token_spans(text, offset_mapper.encode([text])[0])
    membership = build_membership_matrix(words, tokens)
    assert membership.sum(axis=0).max() > 1
    for word, row in zip(words, membership, strict=True):
        assert word.text in "".join(token.text for token, is_member in zip(tokens, row, strict=True) if is_member)
    attention = np.random.default_rng(0).dirichlet(np.ones(len(tokens)), len(tokens)) * membership.any(axis=0)
    attention /= attention.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(pool_attention_to_words(attention, membership, membership).sum(axis=1), 1, rtol=1e-5)


def test_membership_excludes_punctuation_in_alphanumeric_words():
    text = "(dog). ?!"
    assert build_membership_matrix(split_words(text), split_words(text, "split")).tolist() == [
        [0, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 1],
    ]
