"""The tokenizers of the pretrained families, compared with those of transformers."""

import json
import pickle
import random
import shutil
from functools import cache
from pathlib import Path

import pytest

from nmt.data import Example
from nmt.data.example_encoding import encode_examples
from nmt.errors import UserError
from nmt.tokenization import TOKENIZER_FILES, convert_tokenizer, read_tokenizer
from tests.tokenization.factories import MODEL_TYPES, build_tokenizer_directory, read_sample_lines

transformers = pytest.importorskip("transformers")

LINES = read_sample_lines(400)[::4]
UNKNOWN_TEXTS = ["The Ж dog 猫犬.", "aЖЖb 🙂", "Ｔhe ﬁne\u00a0dog"]
LANGUAGE_CODES = {"m2m100": ("en", "de"), "nllb": ("eng_Latn", "deu_Latn"), "mbart50": ("en_XX", "de_DE")}
TEXT_PREFIXES = {"t5": "translate English to German: ", "madlad": "<2de> "}
each_family = pytest.mark.parametrize("family", MODEL_TYPES)


@pytest.fixture(scope="module")
def build_family(tmp_path_factory):
    """A function that returns the directory, transformers' tokenizer and the config of a family."""

    @cache
    def build(family):
        directory = tmp_path_factory.mktemp(family) / "model"
        return directory, *build_tokenizer_directory(family, directory)

    return build


@pytest.fixture(scope="module")
def load_tokenizer(build_family):
    return cache(lambda family: convert_directory(build_family(family)[0]))


def convert_directory(directory):
    config = json.loads((directory / "config.json").read_text())
    return convert_tokenizer(directory, config["model_type"], config["vocab_size"])


def assert_identical_ids(tokenizer, reference, family, texts):
    """Assert that the training examples of `texts`, followed by EOS, equal transformers' inputs and labels."""
    if family in LANGUAGE_CODES:
        reference.src_lang, reference.tgt_lang = LANGUAGE_CODES[family]
    expected = reference([TEXT_PREFIXES.get(family, "") + text for text in texts], text_target=texts)
    sources, targets = encode_examples([Example(text, text, "en-US", "de") for text in texts], tokenizer)
    assert [[*ids, tokenizer.special_ids.eos] for ids in sources] == expected["input_ids"]
    assert [[*ids, tokenizer.special_ids.eos] for ids in targets] == expected["labels"]


@pytest.mark.parametrize(
    ("family", "subdirectory"),
    [(family, "") for family in MODEL_TYPES] + [(family, "original") for family in MODEL_TYPES if family != "nllb"],
)
def test_token_ids_equal_those_of_transformers(build_family, family, subdirectory):
    directory, reference, config = build_family(family)
    tokenizer = convert_directory(directory / subdirectory)
    # transformers assumes that UNK is 2 in every T5 vocabulary, but in MADLAD-400's that is EOS.
    assert_identical_ids(tokenizer, reference, family, LINES if family == "madlad" else LINES + UNKNOWN_TEXTS)
    assert tokenizer.special_ids == (
        reference.pad_token_id,
        reference.unk_token_id,
        config["decoder_start_token_id"],
        reference.eos_token_id,
    )
    assert len(tokenizer) == len(set(tokenizer.pieces)) == config["vocab_size"]


@pytest.mark.parametrize("has_json_file", [True, False])
def test_t5_small_token_ids_equal_those_of_transformers(tmp_path, has_json_file):
    from huggingface_hub import snapshot_download

    try:
        snapshot = Path(snapshot_download("google-t5/t5-small", allow_patterns=["config.json", *TOKENIZER_FILES]))
    except OSError as error:
        pytest.skip(f"google-t5/t5-small is unavailable: {error}")
    for name in ("config.json", "tokenizer.json" if has_json_file else "spiece.model"):
        shutil.copy(snapshot / name, tmp_path)
    tokenizer = convert_directory(tmp_path)
    texts = [*LINES, *UNKNOWN_TEXTS, "It’s “fine” – {x} <b>Dvořák</b> ~5"]
    assert_identical_ids(tokenizer, transformers.T5Tokenizer.from_pretrained(snapshot), "t5", texts)
    assert tokenizer.suppressed_ids == [0, *range(32_000, 32_128)]


@pytest.mark.parametrize("family", LANGUAGE_CODES)
def test_each_language_of_transformers_is_selectable_by_its_code(build_family, load_tokenizer, family):
    reference, tokenizer = build_family(family)[1], load_tokenizer(family)
    codes = (
        getattr(reference, "lang_code_to_id", None) or transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
    )
    for code in codes:
        reference.src_lang = code
        assert (
            tokenizer.get_source_prefix(code, "en")
            == tokenizer.get_target_prefix("en", code)
            == reference("").input_ids[:1]
        )


@pytest.mark.parametrize(
    ("family", "lang", "expected"),
    [
        ("nllb", "zh-TW", "zho_Hant"),
        ("nllb", "zh", "zho_Hans"),
        ("nllb", "no", "nob_Latn"),
        ("nllb", "ar", "arb_Arab"),
        ("nllb", "ko-KR", "kor_Hang"),
        ("m2m100", "nb", "__no__"),
        ("m2m100", "fil", "__tl__"),
        ("mbart50", "pt-BR", "pt_XX"),
        ("madlad", "zh-HK", "<2zh_Hant>"),
        ("madlad", "fr-CA", "<2fr_CA>"),
        ("madlad", "fr-FR", "<2fr>"),
    ],
)
def test_bcp47_tag_selects_the_target_language_tag(load_tokenizer, family, lang, expected):
    tokenizer = load_tokenizer(family)
    prefixes = tokenizer.get_source_prefix("en", lang) + tokenizer.get_target_prefix("en", lang)
    assert tokenizer.pieces[prefixes[-1]] == expected


@pytest.mark.parametrize(
    ("family", "pair", "message"),
    [
        ("t5", ("de", "en"), r"source language 'de'\. Supported pairs: en to de, en to fr, en to ro\."),
        ("t5", ("en", ""), r"requires a target language\. Supported pairs: en to de,"),
        ("madlad", ("", "ja"), r"Supported target languages: de, en, fr, fr-CA, zh, zh-Hant\."),
        ("nllb", ("", "de"), r"requires a source language.* and \d+ more\. Set --source-lang"),
        ("nllb", ("en", "sr-Latn"), r"target language 'sr-Latn'\. Supported target languages: sr, "),
        ("m2m100", ("en", "zh-TW"), r"target language 'zh-TW'\. Supported target languages: zh, zu, "),
    ],
)
def test_unsupported_pair_lists_the_supported_languages(load_tokenizer, family, pair, message):
    for get_prefix in (load_tokenizer(family).get_source_prefix, load_tokenizer(family).get_target_prefix):
        with pytest.raises(UserError, match=message):
            get_prefix(*pair)


def test_the_only_pair_is_the_default(build_family, load_tokenizer, tmp_path):
    directory, _, config = build_family("t5")
    shutil.copy(directory / "tokenizer.json", tmp_path)
    tasks = {"translation_en_to_de": config["task_specific_params"]["translation_en_to_de"]}
    (tmp_path / "config.json").write_text(json.dumps(config | {"task_specific_params": tasks}))
    tokenizer = convert_directory(tmp_path)
    assert tokenizer.get_default_pair() == ("en", "de")
    assert tokenizer.encode([""]) == [load_tokenizer("t5").get_source_prefix("", "de")]
    assert [load_tokenizer(family).get_default_pair() for family in MODEL_TYPES] == [None] * len(MODEL_TYPES)


@each_family
def test_decoding_restores_the_normalized_text(load_tokenizer, family):
    tokenizer, rng = load_tokenizer(family), random.Random(0)
    texts = ["".join(rng.choices("ab ,.ßЖ日旧🙂’½\u0301\t", k=12)) for _ in range(200)]
    prefix = tokenizer.get_target_prefix("en", "de")
    for text, ids in zip(texts, tokenizer.encode(texts, "target", prefix), strict=True):
        assert tokenizer.decode(ids, source=text) == " ".join(tokenizer.normalize(text).split())
        assert len(tokenizer.convert_ids_to_tokens(ids)) == len(ids)


@each_family
def test_control_tokens_are_suppressed_and_never_encoded_from_text(build_family, load_tokenizer, family):
    reference, tokenizer = build_family(family)[1], load_tokenizer(family)
    _, unk, _, eos = tokenizer.special_ids
    control_ids = {i for i, token in enumerate(tokenizer.token_bytes) if not token}
    assert control_ids >= {*reference.all_special_ids, *tokenizer.get_target_prefix("en", "de"), len(tokenizer) - 1}
    assert control_ids - {unk, eos} <= set(tokenizer.suppressed_ids) and eos not in tokenizer.suppressed_ids
    assert control_ids.isdisjoint(tokenizer.blank_ids)
    text = " ".join(tokenizer.pieces[i] for i in sorted(control_ids))
    (ids,) = tokenizer.encode([text], prefix=[])
    assert control_ids.intersection(ids) <= {unk} and tokenizer.decode(ids, source=text) == text


@each_family
def test_serialization_preserves_the_encoding_and_the_original_files(build_family, load_tokenizer, family):
    directory, tokenizer = build_family(family)[0], load_tokenizer(family)
    for restored in (read_tokenizer(tokenizer.model), pickle.loads(pickle.dumps(tokenizer))):
        assert restored.encode(LINES) == tokenizer.encode(LINES)
    assert convert_directory(directory).model == tokenizer.model
    paths = [path for path in directory.iterdir() if path.name in TOKENIZER_FILES]
    assert tokenizer.read_original_files() == {path.name: path.read_bytes() for path in paths}


@pytest.mark.parametrize("family", ["t5", "madlad", "m2m100", "nllb", "mbart50"])
def test_unknown_characters_are_located_and_unknown_punctuation_is_normalized(load_tokenizer, family):
    tokenizer, text = load_tokenizer(family), "The ‘Ж’ dog 猫犬 e\u0332 a²."
    assert [text[start:end] for start, end in tokenizer.find_unknown_spans(text)] == ["Ж", "猫犬", "e\u0332", "²"]
    assert tokenizer.encode(["it‘s «a»"]) == tokenizer.encode(['it\'s "a"'])
    assert tokenizer.find_unknown_spans(LINES[0]) == []


def test_byte_level_tokens_are_labeled_with_their_characters(load_tokenizer):
    tokenizer = load_tokenizer("bart")
    (ids,) = tokenizer.encode(["a 旦"])
    assert tokenizer.convert_ids_to_tokens(ids) == ["<s>", "a", "▁旦", "旦"]
    assert sorted(tokenizer.token_bytes[i] for i in tokenizer.byte_ids) == [bytes([byte]) for byte in range(256)]
    assert tokenizer.find_unknown_spans("a² 旦") == []


def test_byte_pieces_enable_byte_fallback(build_family, tmp_path):
    directory, _, config = build_family("madlad")
    model = json.loads((directory / "tokenizer.json").read_bytes())
    model["model"]["vocab"] += [(f"<0x{byte:02X}>", 0.0) for byte in range(256)]
    (tmp_path / "tokenizer.json").write_text(json.dumps(model))
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": config["vocab_size"] + 256}))
    tokenizer, text = convert_directory(tmp_path), "a 猫"
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text
    assert tokenizer.special_ids.unk in tokenizer.suppressed_ids


@pytest.mark.parametrize("family", ["t5", "nllb", "bart"])
def test_added_tokens_keep_their_ids(build_family, family, tmp_path):
    directory, reference, _ = build_family(family)
    reference = type(reference).from_pretrained(directory)
    reference.add_tokens(["{", "Dvořák"])
    reference.save_pretrained(tmp_path)
    shutil.copy(directory / "config.json", tmp_path)
    tokenizer = convert_directory(tmp_path)
    assert_identical_ids(tokenizer, reference, family, ["a{b", "by Dvořák"])
    assert tokenizer.decode([reference.convert_tokens_to_ids("Dvořák")]) == "Dvořák"


def test_generation_config_suppresses_tokens_in_the_output_only(build_family, load_tokenizer, tmp_path):
    shutil.copytree(build_family("t5")[0], tmp_path, dirs_exist_ok=True)
    settings = {"suppress_tokens": [1, 20], "bad_words_ids": [[21], [22, 23]]}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    tokenizer, base_tokenizer = convert_directory(tmp_path), load_tokenizer("t5")
    assert set(tokenizer.suppressed_ids) == {*base_tokenizer.suppressed_ids, 20, 21}
    assert tokenizer.encode(LINES) == base_tokenizer.encode(LINES)


def test_nllb_requires_the_json_file(build_family):
    # The tag ids that transformers derives from the SentencePiece model alone differ from the published ones.
    with pytest.raises(UserError, match=r"no language tags.*tokenizer\.json"):
        convert_directory(build_family("nllb")[0] / "original")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("sentencepiece.bpe.model", None, "there is no tokenizer.json"),
        ("sentencepiece.bpe.model", "version https://git-lfs", "cannot read the tokenizer files"),
        ("tokenizer.json", "{", "tokenizer.json is not a valid JSON object"),
        ("tokenizer.json", "{}", "cannot read the tokenizer files"),
        ("tokenizer_config.json", '{"tokenizer_class": "MBartTokenizer"}', "tag after the text"),
        ("added_tokens.json", '{"<new>": 454}', "added tokens, such as '<new>'"),
        ("config.json", '{"model_type": "mbart", "vocab_size": 270}', "vocab_size is 270"),
    ],
)
def test_unusable_files_raise_user_error(build_family, tmp_path, name, contents, message):
    shutil.copytree(build_family("mbart50")[0] / "original", tmp_path, dirs_exist_ok=True)
    if contents is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_text(contents)
    with pytest.raises(UserError, match=message):
        convert_directory(tmp_path)
