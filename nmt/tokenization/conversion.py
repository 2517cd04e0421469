"""Conversion of the tokenizer files in a Hugging Face model directory to a `PretrainedTokenizer`."""

__lazy_modules__ = ["tokenizers"]

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from sentencepiece import SentencePieceProcessor

from nmt.errors import UserError
from nmt.tokenization import families
from nmt.tokenization.base import SpecialIds
from nmt.tokenization.pieces import SPACE_MARKER, convert_to_byte_level
from nmt.tokenization.pretrained_tokenizer import (
    PretrainedTokenizer,
    PretrainedVocabulary,
    SegmenterType,
    load_segmenter,
)

_JSON_FILE, _VOCABULARY_FILE, _MERGES_FILE = "tokenizer.json", "vocab.json", "merges.txt"
_SENTENCEPIECE_FILES = "spiece.model", "sentencepiece.bpe.model"
_SETTINGS_FILES = "special_tokens_map.json", "tokenizer_config.json"
_ADDED_TOKENS_FILE = "added_tokens.json"
TOKENIZER_FILES = (
    _JSON_FILE,
    _VOCABULARY_FILE,
    _MERGES_FILE,
    *_SENTENCEPIECE_FILES,
    *_SETTINGS_FILES,
    _ADDED_TOKENS_FILE,
)
"""The files that `convert_tokenizer` reads if they exist, besides `config.json` and `generation_config.json`."""

_UNUSED_PIECE_TEMPLATE = "<unused {}>"  # Contains a space, so that no text is segmented into it.
_CONTROL_PIECE_PATTERN = re.compile(r"</?s>|<(pad|unk|mask|unused \d+)>|▁?<extra_id_\d+>|madeupword\d+|<2[\w-]+>")
_BYTE_PIECE_PATTERN = re.compile("<0x[0-9A-F]{2}>")


class _Segmentation(NamedTuple):
    segmenter_type: SegmenterType
    model: Any  # a serialized SentencePiece model, or the parsed `tokenizer.json`
    pieces: dict[int, str]  # by token id
    added_special_ids: set[int]


def convert_tokenizer(directory: Path, model_type: str, vocab_size: int) -> PretrainedTokenizer:
    """Return the tokenizer of the Hugging Face model in `directory`, with one token for each of `vocab_size` rows.

    `model_type` is that of its `config.json`: t5, m2m_100, mbart or bart. Raise `UserError` for unusable files.
    """
    files = {name: (directory / name).read_bytes() for name in TOKENIZER_FILES if (directory / name).is_file()}
    config = _read_json(directory / "config.json") | _read_json(directory / "generation_config.json")
    settings = {key: value for name in _SETTINGS_FILES for key, value in _read_json(directory / name).items()}
    tokenizer_class = settings.get("tokenizer_class") or config.get("tokenizer_class") or ""
    if tokenizer_class.startswith("MBartTokenizer") or settings.get("legacy_behaviour"):
        raise UserError(
            f"{directory}: the tokenizer puts the language tag after the text (mBART-25, or legacy_behaviour in "
            "tokenizer_config.json), which is not supported. Use an mBART-50 or a current NLLB-200 model."
        )
    try:
        segmentation = _read_segmentation(directory, model_type, settings)
        vocabulary, segmenter_model = _build_vocabulary(segmentation, model_type, vocab_size, config)
        return PretrainedTokenizer.from_parts(vocabulary, segmenter_model, files)
    except UserError as error:
        raise UserError(f"{directory}: {error}") from None
    except Exception as error:  # `tokenizers` raises the base class for a malformed file.
        raise UserError(
            f"{directory}: cannot read the tokenizer files ({error!r:.200}). Download or save the model again."
        ) from error


def _read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in the file `path`, or an empty one if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError):
        raise UserError(f"{path.name} is not a valid JSON object. Download or save the model again.") from None


def _read_segmentation(directory: Path, model_type: str, settings: Mapping[str, Any]) -> _Segmentation:
    """Read the file that transformers would: `tokenizer.json`, or else the original SentencePiece or BPE files."""
    if (directory / _JSON_FILE).is_file():
        return _parse_json_model(_read_json(directory / _JSON_FILE))
    if paths := [directory / name for name in _SENTENCEPIECE_FILES if (directory / name).is_file()]:
        segmentation = _read_sentencepiece_model(paths[0], model_type, settings)
    elif (directory / _MERGES_FILE).is_file():
        model = tokenizers.models.BPE.from_file(str(directory / _VOCABULARY_FILE), str(directory / _MERGES_FILE))
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(settings.get("add_prefix_space", False))
        segmentation = _parse_json_model(json.loads(tokenizer.to_str()))
    else:
        raise UserError(f"there is no {_JSON_FILE} or SentencePiece model. Save the tokenizer beside the model.")
    added_ids = _read_json(directory / _ADDED_TOKENS_FILE)
    if added_tokens := [token for token, token_id in added_ids.items() if segmentation.pieces.get(token_id) != token]:
        raise UserError(
            f"added tokens, such as {added_tokens[0]!r:.40}, require {_JSON_FILE}. "
            "Load and save the tokenizer with transformers to create it."
        )
    return segmentation


def _read_sentencepiece_model(path: Path, model_type: str, settings: Mapping[str, Any]) -> _Segmentation:
    processor = SentencePieceProcessor(model_proto=(model := path.read_bytes()))
    m2m_ids = _read_json(path.with_name(_VOCABULARY_FILE))
    pieces = families.list_sentencepiece_vocabulary(
        model_type,
        processor.id_to_piece(list(range(len(processor)))),
        settings,
        sorted(m2m_ids, key=m2m_ids.__getitem__),
    )
    return _Segmentation("sentencepiece", model, dict(enumerate(pieces)), set())


def _parse_json_model(model: dict[str, Any]) -> _Segmentation:
    entries = model["model"]["vocab"]
    if isinstance(entries, dict):  # BPE
        pieces = {token_id: piece for piece, token_id in entries.items()}
    else:
        pieces = {token_id: piece for token_id, (piece, _) in enumerate(entries)}
    is_byte_level = (model["pre_tokenizer"] or {}).get("type") == "ByteLevel"
    for token in model["added_tokens"]:
        pieces[token["id"]] = convert_to_byte_level(token["content"]) if is_byte_level else token["content"]
    special_ids = {token["id"] for token in model["added_tokens"] if token["special"]}
    return _Segmentation("byte-level" if is_byte_level else "json", model, pieces, special_ids)


def _build_vocabulary(
    segmentation: _Segmentation, model_type: str, vocab_size: int, config: Mapping[str, Any]
) -> tuple[PretrainedVocabulary, bytes]:
    """Return the vocabulary, padded or truncated to `vocab_size`, and the serialized segmenter."""
    id_count = max(vocab_size, max(segmentation.pieces) + 1)
    pieces = [segmentation.pieces.get(i, _UNUSED_PIECE_TEMPLATE.format(i)) for i in range(id_count)]
    tag_ids = set(families.find_language_tag_ids(model_type, pieces).values())
    if not tag_ids and model_type in ("m2m_100", "mbart"):
        raise UserError(
            f"the tokenizer has no language tags, which {model_type} requires. Add the model's {_JSON_FILE}."
        )
    control_ids = {i for i, piece in enumerate(pieces) if _CONTROL_PIECE_PATTERN.fullmatch(piece)}
    control_ids |= tag_ids | segmentation.added_special_ids
    # A control token may lack a row: bart-large-cnn has none for <mask>.
    if any(i in tag_ids or i not in control_ids for i in range(vocab_size, id_count)):
        raise UserError(
            f"the tokenizer has {id_count:,} tokens, but the model's vocab_size is {vocab_size:,}. "
            "Check that the tokenizer files belong to this model."
        )
    special_ids = _get_special_ids(pieces, model_type, config)
    if segmentation.segmenter_type == "byte-level":
        byte_ids = [i for i, piece in enumerate(pieces) if len(piece) == 1]
    else:
        byte_ids = [i for i, piece in enumerate(pieces) if _BYTE_PIECE_PATTERN.fullmatch(piece)]
    model = segmentation.model
    if segmentation.segmenter_type != "sentencepiece":
        model = _serialize_json_model(model, model_type, pieces, control_ids, special_ids.unk)
    vocabulary = PretrainedVocabulary(
        segmentation.segmenter_type,
        pieces[:vocab_size],
        special_ids,
        sorted(i for i in control_ids if i < vocab_size),
        byte_ids,
        languages={},
        suppressed_ids=[i for i in _list_excluded_ids(config) if 0 <= i < vocab_size],
    )
    languages = families.build_language_prefixes(
        model_type, pieces, config, lambda text: load_segmenter(model, vocabulary).encode(text.strip())
    )
    return vocabulary._replace(languages=languages._asdict()), model


def _list_excluded_ids(config: Mapping[str, Any]) -> list[int]:
    """Return the single tokens that the generation settings in `config` exclude."""
    bad_word_ids = [ids[0] for ids in config.get("bad_words_ids") or () if len(ids) == 1]
    return [*(config.get("suppress_tokens") or ()), *bad_word_ids]


def _get_special_ids(pieces: list[str], model_type: str, config: Mapping[str, Any]) -> SpecialIds:
    """Return the special ids in `config`. Without a decoder start token, T5 starts with PAD and the others with EOS."""
    pad, eos = (
        pieces.index(piece) if config.get(key) is None else config[key]
        for key, piece in (("pad_token_id", "<pad>"), ("eos_token_id", "</s>"))
    )
    eos = eos[0] if isinstance(eos, list) else eos
    bos = config.get("decoder_start_token_id")
    return SpecialIds(pad, pieces.index("<unk>"), (pad if model_type == "t5" else eos) if bos is None else bos, eos)


def _serialize_json_model(
    original: dict[str, Any], model_type: str, pieces: list[str], control_ids: set[int], unk_id: int
) -> bytes:
    """Return `original`, a parsed `tokenizer.json`, changed so that no text is encoded as one of `control_ids`."""
    model = dict(original["model"])
    added_tokens = [token for token in original["added_tokens"] if token["id"] not in control_ids]
    names = [_UNUSED_PIECE_TEMPLATE.format(i) if i in control_ids else piece for i, piece in enumerate(pieces)]
    for token in added_tokens:  # `tokenizers` looks up the id of an added token by its content.
        names[token["id"]] = token["content"]
    if isinstance(model["vocab"], dict):  # BPE
        model["vocab"] = vocabulary = {name: i for i, name in enumerate(names)}
        merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["merges"] = [merge for merge in merges if all(piece in vocabulary for piece in (*merge, "".join(merge)))]
        model["unk_token"] = names[unk_id]
    else:
        scores = [score for _, score in model["vocab"]]
        model["vocab"] = [(name, scores[i] if i < len(scores) else 0.0) for i, name in enumerate(names)]
        model["unk_id"] = unk_id
    changes: dict[str, Any] = {"model": model, "added_tokens": added_tokens}
    changes |= dict.fromkeys(("post_processor", "decoder", "truncation", "padding"))
    model["byte_fallback"] = any(map(_BYTE_PIECE_PATTERN.fullmatch, pieces))  # as in the SentencePiece model
    if model_type == "t5":  # transformers replaces the stored pre-tokenizer
        metaspace = {"type": "Metaspace", "replacement": SPACE_MARKER, "prepend_scheme": "always", "split": True}
        changes["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]}
    return json.dumps(original | changes, ensure_ascii=False).encode()
