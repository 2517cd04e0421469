import random
import unicodedata

import pytest

from nmt.errors import UserError
from nmt.text import is_blank, read_lines
from nmt.tokenization import SentencePieceTokenizer, TokenizerConfig, read_tokenizer, sentencepiece_tokenizer

TEXTS = [
    *["A dog runs.", "A cat sleeps.", "The man sings.", "We eat.", "Good morning!"],
    *["Ein Hund rennt.", "Eine Katze schläft.", "Der Mann singt.", "Wir essen.", "Guten Morgen!"],
]
EDGE_CASE_TEXTS = [
    "10² ™ ﬁ 你好，世界！",
    "می\u200cخواهم",
    "▁a ▁ b▁▁ ▅",
    "A boy smiles. 🙂 4096 Ж",
    "<s> </s> <unk> <pad> <0x41> ⁇ \ufffd",
    "Mail a@b.example, <b>{name}</b> 5\xa0mW",
]


@pytest.fixture(scope="module")
def tokenizer():
    return SentencePieceTokenizer.train(TEXTS, TokenizerConfig())


def encode_and_decode(tokenizer, texts):
    encoded = tokenizer.encode(texts)
    assert not {tokenizer.special_ids.eos, *tokenizer.suppressed_ids} & {i for ids in encoded for i in ids}
    return [tokenizer.decode(ids) for ids in encoded]


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
@pytest.mark.parametrize("corpus", [TEXTS, TEXTS + EDGE_CASE_TEXTS, ["a", "b"], ["▅ a"], ["猫" * 70_000]])
def test_round_trip_preserves_all_characters(corpus, algorithm):
    tokenizer = SentencePieceTokenizer.train(corpus, TokenizerConfig(algorithm=algorithm))
    assert encode_and_decode(tokenizer, TEXTS + EDGE_CASE_TEXTS) == TEXTS + EDGE_CASE_TEXTS


def test_encode_applies_nfc_and_collapses_whitespace(tokenizer):
    assert tokenizer.encode([" a\u0308\t\r b\u2028c\udcff", ""]) == [*tokenizer.encode(["ä b c"]), []]
    assert tokenizer.encode([]) == []


def test_training_on_sampled_corpus_is_deterministic(monkeypatch):
    monkeypatch.setattr(sentencepiece_tokenizer, "_SAMPLE_CHARACTERS", 80)
    assert len({SentencePieceTokenizer.train(TEXTS, TokenizerConfig()).model for _ in range(3)}) == 1


def test_training_sample_is_bounded_and_uniform():
    sample, character_count = sentencepiece_tokenizer._sample_texts(
        (f"{i:05}" for i in range(50_000)), max_characters=10_000
    )
    assert character_count == 250_000 and 1700 < len(sample) <= 2000
    assert all(300 < sum(text[0] == digit for text in sample) < 460 for digit in "01234")


def test_deserialized_tokenizer_encodes_identically(tokenizer):
    assert read_tokenizer(tokenizer.model).encode(EDGE_CASE_TEXTS) == tokenizer.encode(EDGE_CASE_TEXTS)


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
@pytest.mark.parametrize("vocab_size", [300, 1000, 50_000])
def test_vocab_size_is_upper_bound_for_large_alphabet(vocab_size, algorithm):
    rng = random.Random(0)
    texts = ["".join(chr(0x4E00 + rng.randrange(900)) for _ in range(12)) for _ in range(300)]
    tokenizer = SentencePieceTokenizer.train(texts, TokenizerConfig(vocab_size=vocab_size, algorithm=algorithm))
    assert len(tokenizer) <= vocab_size
    assert encode_and_decode(tokenizer, texts) == texts


def test_training_rejects_blank_corpus():
    with pytest.raises(UserError, match="no text"):
        SentencePieceTokenizer.train(["", " \t"], TokenizerConfig())


def test_random_ids_decode_to_single_line_without_control_characters(tokenizer):
    rng = random.Random(0)
    separators = [4 + byte for byte in "a\u2028b\x85c".encode()]
    for ids in [separators, *(rng.choices(range(len(tokenizer)), k=20) for _ in range(2000))]:
        line = tokenizer.decode(ids)
        assert "\ufffd" not in line and line == line.strip(" ")
        assert not {"Cc", "Zl", "Zp"} & set(map(unicodedata.category, line))
        assert len(tokenizer.convert_ids_to_tokens(ids)) == len(ids)


def test_byte_tokens_are_labeled_with_their_character(tokenizer):
    (ids,) = tokenizer.encode(["猫🙂"])
    assert tokenizer.convert_ids_to_tokens([*ids, tokenizer.special_ids.eos]) == ["▁", *"猫猫猫🙂🙂🙂🙂", "</s>"]
    assert tokenizer.convert_ids_to_tokens(ids[:2]) == ["▁", "<0xE7>"]
    assert tokenizer.convert_ids_to_tokens(tokenizer.special_ids) == ["<pad>", "<unk>", "<s>", "</s>"]


def test_suppressed_and_blank_ids_exclude_visible_tokens(tokenizer):
    assert {"<pad>", "<unk>", "<s>", "<0x00>", "<0x0A>", "<0x0D>"} <= {
        *tokenizer.convert_ids_to_tokens(tokenizer.suppressed_ids)
    }
    assert is_blank(tokenizer.decode(tokenizer.blank_ids))
    space_id, *byte_ids = tokenizer.encode(["猫"])[0]
    assert space_id in tokenizer.blank_ids
    assert not {tokenizer.special_ids.eos, *byte_ids} & {*tokenizer.blank_ids, *tokenizer.suppressed_ids}


def test_default_vocab_size_on_multi30k(corpora_directory):
    texts = [line for lang in ("en", "de") for line in read_lines(corpora_directory / f"multi30k/train.{lang}.gz")]
    tokenizer = SentencePieceTokenizer.train(texts, TokenizerConfig())
    assert 4200 < len(tokenizer) < 4400
    test_texts = list(read_lines(corpora_directory / "multi30k/test2016.de"))
    assert encode_and_decode(tokenizer, test_texts) == test_texts


@pytest.mark.parametrize("seed", range(5))
def test_random_unicode_round_trips_up_to_nfc(tokenizer, seed):
    rng = random.Random(seed)
    code_point_ranges = [range(0x21, 0x7F), range(0xA0, 0x2028), range(0x300, 0x370), range(0xE000, 0x110000)]
    code_point_ranges.append([*map(ord, "▁▅\ufdd0\ufdd1\ufffd\ufeff\u3000")])

    def generate_word():
        return "".join(chr(rng.choice(rng.choice(code_point_ranges))) for _ in range(rng.randint(1, 8)))

    texts = [" ".join(generate_word() for _ in range(rng.randint(0, 6))) for _ in range(300)]
    assert encode_and_decode(tokenizer, texts) == [unicodedata.normalize("NFC", text) for text in texts]
