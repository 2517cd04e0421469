"""The tokenizer of an imported T5, MADLAD-400, M2M-100, NLLB-200, mBART-50 or BART model, with its original ids."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from nmt.text.languages import LanguagePair
from nmt.tokenization.archive import open_archive, pack_archive
from nmt.tokenization.base import Side, SpecialIds, Tokenizer
from nmt.tokenization.language_prefixes import ANY_LANGUAGE, LanguagePrefixes
from nmt.tokenization.pieces import PieceVocabulary, decode_single_line, normalize_text
from nmt.tokenization.segmenters import JsonSegmenter, Segmenter, SentencePieceSegmenter
from nmt.tokenization.unknown_characters import UnknownCharacters

PRETRAINED_VOCABULARY_FILE = "pretrained.json"
_SEGMENTER_FILE = "segmenter"
_ORIGINAL_DIRECTORY = "original/"

SegmenterType = Literal["sentencepiece", "json", "byte-level"]


class PretrainedVocabulary(NamedTuple):
    """The contents of `pretrained.json`. The field names are its keys."""

    segmenter_type: SegmenterType
    pieces: list[str]  # indexed by token id, one for each embedding row
    special_ids: Sequence[int]  # in the order of `SpecialIds`
    control_ids: list[int]  # tokens without text: special tokens, language tags, sentinels and unused rows
    byte_ids: list[int]
    languages: dict[str, Any]  # the fields of `LanguagePrefixes`
    suppressed_ids: Sequence[int] = ()  # tokens that the generation config excludes


class PretrainedTokenizer(PieceVocabulary, Tokenizer):
    """Subword tokenizer with one vocabulary for both sides, and prefixes that select the language pair."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.side_models = {}
        with open_archive(model) as archive:
            vocabulary = PretrainedVocabulary(**json.loads(archive.read(PRETRAINED_VOCABULARY_FILE)))
            segmenter_model = archive.read(_SEGMENTER_FILE)
        special_ids = SpecialIds(*vocabulary.special_ids)
        super().__init__(
            vocabulary.pieces,
            special_ids,
            vocabulary.byte_ids,
            suppressed_ids=_list_suppressed_ids(vocabulary),
            control_ids=vocabulary.control_ids,
            is_byte_level=vocabulary.segmenter_type == "byte-level",
        )
        self._segmenter = load_segmenter(segmenter_model, vocabulary)
        self._languages = LanguagePrefixes(**vocabulary.languages)
        self._unknown_characters = UnknownCharacters(self._is_unknown, self._normalize_unicode)

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self.model,)

    @classmethod
    def from_parts(
        cls, vocabulary: PretrainedVocabulary, segmenter_model: bytes, original_files: Mapping[str, bytes]
    ) -> Self:
        """Build a tokenizer. `original_files` maps names to the contents that `read_original_files` will return."""
        files = {
            PRETRAINED_VOCABULARY_FILE: json.dumps(vocabulary._asdict()).encode(),
            _SEGMENTER_FILE: segmenter_model,
        }
        return cls(pack_archive(files | {_ORIGINAL_DIRECTORY + name: data for name, data in original_files.items()}))

    def read_original_files(self) -> dict[str, bytes]:
        """Return the contents, by name, of the Hugging Face tokenizer files that this tokenizer was converted from."""
        with open_archive(self.model) as archive:
            names = [name for name in archive.namelist() if name.startswith(_ORIGINAL_DIRECTORY)]
            return {name.rpartition("/")[2]: archive.read(name) for name in names}

    def encode(
        self, texts: Sequence[str], side: Side = "source", prefix: Sequence[int] | None = None
    ) -> list[list[int]]:
        if prefix is None:
            prefix = self._languages.get_prefixes("", "")[side == "target"] if self._languages.get_only_pair() else []
        return [[*prefix, *self._segment(self._unknown_characters.normalize_punctuation(text))] for text in texts]

    def decode(self, ids: Sequence[int], source: str = "") -> str:
        unk = self.special_ids.unk
        unknown_texts = map(str.encode, self._unknown_characters.list_unknown_texts(source) if unk in ids else [])
        return decode_single_line(b"".join(next(unknown_texts, b"") if i == unk else self.token_bytes[i] for i in ids))

    def normalize(self, text: str, side: Side = "source") -> str:
        return self._normalize_unicode(self._unknown_characters.normalize_punctuation(text))

    def find_unknown_spans(self, text: str, side: Side = "source") -> list[tuple[int, int]]:
        return self._unknown_characters.find_spans(text)

    def get_source_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        return self._languages.get_prefixes(source_lang, target_lang)[0]

    def get_target_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        return list(self._languages.get_prefixes(source_lang, target_lang)[1])

    def get_default_pair(self) -> LanguagePair | None:
        pair = self._languages.get_only_pair()
        return pair if pair and ANY_LANGUAGE not in pair else None

    def _normalize_unicode(self, text: str) -> str:
        return self._segmenter.normalize(normalize_text(text))

    def _is_unknown(self, text: str) -> bool:
        return self.special_ids.unk in self._segment(text)

    def _segment(self, text: str) -> list[int]:
        return self._segmenter.encode(" ".join(filter(None, normalize_text(text).split(" "))))


def _list_suppressed_ids(vocabulary: PretrainedVocabulary) -> list[int]:
    """Return the control and excluded ids, except EOS. UNK is allowed unless byte tokens cover all text."""
    _, unk, _, eos = vocabulary.special_ids
    control_ids = set(vocabulary.control_ids) - (set() if vocabulary.byte_ids else {unk})
    return sorted({*control_ids, *vocabulary.suppressed_ids} - {eos})


def load_segmenter(model: bytes, vocabulary: PretrainedVocabulary) -> Segmenter:
    """Deserialize `model`, the segmenter of `vocabulary`."""
    if vocabulary.segmenter_type != "sentencepiece":
        return JsonSegmenter(model)
    control_ids = set(vocabulary.control_ids)
    id_map = {piece: token_id for token_id, piece in enumerate(vocabulary.pieces) if token_id not in control_ids}
    return SentencePieceSegmenter(model, id_map, SpecialIds(*vocabulary.special_ids).unk)
