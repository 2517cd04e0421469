"""Contract tests for every `Tokenizer` implementation, and tests of Marian's language tags."""

import io
import json
import pickle

import pytest
from sentencepiece import SentencePieceTrainer

from nmt.errors import UserError
from nmt.tokenization import SIDES, MarianTokenizer, SentencePieceTokenizer, TokenizerConfig, read_tokenizer
from nmt.tokenization.marian_tokenizer import MarianVocabulary

TEXTS = ["A dog runs.", "Ein Hund rennt."]
TAGS = [">>deu<<", ">>fra<<", ">>por_BR<<", ">>por_PT<<"]


def build_sentencepiece_tokenizer():
    return SentencePieceTokenizer.train(TEXTS, TokenizerConfig())


def build_tokenizer_with_reordered_special_ids():
    model = io.BytesIO()
    options = {"eos_id": 0, "bos_id": 1, "unk_id": 2, "pad_id": 9, "hard_vocab_limit": False, "minloglevel": 2}
    SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), model_writer=model, vocab_size=40, **options)
    return SentencePieceTokenizer(model.getvalue())


def build_marian_tokenizer(tags=()):
    base_tokenizer = build_sentencepiece_tokenizer()
    vocabulary = MarianVocabulary([*base_tokenizer.pieces, *tags], {side: [] for side in SIDES}, [])
    return MarianTokenizer.from_side_models(base_tokenizer.side_models, vocabulary)


@pytest.fixture(
    scope="module",
    params=[build_sentencepiece_tokenizer, build_tokenizer_with_reordered_special_ids, build_marian_tokenizer],
)
def tokenizer(request):
    return request.param()


@pytest.fixture(scope="module")
def tagged_tokenizer():
    return build_marian_tokenizer(TAGS)


def test_special_ids_identify_special_tokens_and_decode_to_empty_text(tokenizer):
    special_ids = tokenizer.special_ids
    assert tokenizer.convert_ids_to_tokens(special_ids) == ["<pad>", "<unk>", "<s>", "</s>"]
    assert [tokenizer.decode([*special_ids, *ids]) for ids in tokenizer.encode(TEXTS)] == TEXTS
    assert special_ids.pad in tokenizer.suppressed_ids and special_ids.eos not in tokenizer.suppressed_ids
    assert set(special_ids).isdisjoint(tokenizer.blank_ids)


def test_serialization_preserves_class_and_encoding(tokenizer):
    for restored in (read_tokenizer(tokenizer.model), pickle.loads(pickle.dumps(tokenizer))):
        assert type(restored) is type(tokenizer) and restored.encode(TEXTS) == tokenizer.encode(TEXTS)


def test_multithreaded_encoding_equals_sequential_encoding(tokenizer):
    assert tokenizer.encode([*TEXTS, ""] * 400) == tokenizer.encode([*TEXTS, ""]) * 400


def test_target_ids_include_eos_and_encoded_targets(tokenizer):
    assert {tokenizer.special_ids.eos, *tokenizer.encode(TEXTS, "target")[1]} <= set(tokenizer.get_target_ids())


@pytest.mark.parametrize("side", SIDES)
def test_encode_prepends_prefix(tokenizer, side):
    assert tokenizer.encode(TEXTS, side, prefix=[5, 6]) == [[5, 6, *ids] for ids in tokenizer.encode(TEXTS, side)]


def test_bilingual_tokenizer_has_empty_prefixes(tokenizer):
    assert tokenizer.get_source_prefix("en", "de") == tokenizer.get_target_prefix("en", "de") == []
    assert tokenizer.with_target_language("de") is tokenizer


def test_source_prefix_default_tag_and_line_tag_encode_identically(tagged_tokenizer):
    prefix = tagged_tokenizer.get_source_prefix("en", "fr")
    expected = tagged_tokenizer.encode([">>fra<< A dog runs."])
    assert tagged_tokenizer.convert_ids_to_tokens(prefix) == [">>fra<<"]
    assert tagged_tokenizer.encode(TEXTS[:1], prefix=prefix) == expected
    assert tagged_tokenizer.with_target_language("fr").encode(TEXTS[:1]) == expected


def test_line_tag_overrides_prefix_and_prefix_overrides_default_tag(tagged_tokenizer):
    tokenizer = tagged_tokenizer.with_target_language("de")
    encoded = tokenizer.encode([">>por_BR<< A dog", "A dog"], prefix=tokenizer.get_source_prefix("en", "fr"))
    assert [tokenizer.pieces[ids[0]] for ids in encoded] == [">>por_BR<<", ">>fra<<"]
    assert encoded[0][1:] == encoded[1][1:]


def test_source_prefix_rejects_unknown_or_ambiguous_target_language(tagged_tokenizer):
    with pytest.raises(UserError, match="no tag for ja"):
        tagged_tokenizer.get_source_prefix("en", "ja")
    with pytest.raises(UserError, match="multiple tags for pt"):
        tagged_tokenizer.get_source_prefix("en", "pt")
    prefix = tagged_tokenizer.with_target_language("por_PT").get_source_prefix("en", "pt")
    assert tagged_tokenizer.convert_ids_to_tokens(prefix) == [">>por_PT<<"]


@pytest.mark.parametrize(("tags", "has_default"), [(TAGS[:1], False), (TAGS[:1], True), (TAGS, True)])
def test_source_prefix_of_model_language_pair_equals_default_prefix(tags, has_default):
    tokenizer = build_marian_tokenizer(tags)
    if has_default:
        tokenizer = tokenizer.with_target_language("de")
    assert tokenizer.encode(TEXTS, prefix=tokenizer.get_source_prefix("en", "de")) == tokenizer.encode(TEXTS)


@pytest.mark.parametrize(("lang", "expected"), [("pt-BR", ">>pob<<"), ("pt-PT", ">>por<<"), ("pt", ">>por<<")])
def test_region_selects_the_language_tag(lang, expected):
    tokenizer = build_marian_tokenizer([">>pob<<", ">>por<<"])
    assert tokenizer.convert_ids_to_tokens(tokenizer.get_source_prefix("en", lang)) == [expected]
    assert tokenizer.with_target_language(lang).default_language_tag == expected


@pytest.mark.parametrize(("lang", "expected"), [("", "Hant"), ("zh", "Hant"), ("zh-TW", "Hant"), ("zh-CN", "Hans")])
def test_default_tag_applies_unless_the_target_language_selects_another(lang, expected):
    tokenizer = build_marian_tokenizer([">>cmn_Hans<<", ">>cmn_Hant<<"]).with_target_language("cmn_Hant")
    assert tokenizer.convert_ids_to_tokens(tokenizer.get_source_prefix("en", lang)) == [f">>cmn_{expected}<<"]


@pytest.mark.parametrize("side", SIDES)
def test_opus_mt_normalizes_punctuation_and_locates_unknown_characters(corpora_directory, side):
    directory = corpora_directory / "opus-mt-files" / "en-mg"
    pieces = list(
        dict.fromkeys(["<pad>", "<unk>", "<s>", "</s>", *json.loads((directory / "vocab.json").read_bytes())])
    )
    tokenizer = MarianTokenizer.from_side_models(
        {side: (directory / f"{side}.spm").read_bytes() for side in SIDES},
        MarianVocabulary([*pieces, *TAGS], {side: [] for side in SIDES}, []),
    )
    text, expected = "It’s “late”—«so» 9–5…", 'It\'s "late" - "so" 9-5...'
    assert tokenizer.encode([text], side) == tokenizer.encode([expected], side)
    assert tokenizer.normalize(text, side).strip() == expected and tokenizer.find_unknown_spans(text, side) == []
    assert tokenizer.find_unknown_spans(">>deu<< It’s 🦜🦜.") == [(13, 15)]
