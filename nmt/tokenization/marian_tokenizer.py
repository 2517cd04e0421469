"""The tokenizer of an imported Marian model: a SentencePiece model per side, and a map from pieces to token ids."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

from sentencepiece import SentencePieceProcessor

from nmt.errors import UserError
from nmt.text.language_matching import match_language
from nmt.text.languages import get_base_language
from nmt.tokenization.archive import open_archive, pack_archive
from nmt.tokenization.base import SIDES, Side, SpecialIds, Tokenizer
from nmt.tokenization.pieces import SPACE_MARKER, PieceVocabulary, decode_single_line, encode_batch, normalize_text
from nmt.tokenization.unknown_characters import UnknownCharacters

MARIAN_SPECIAL_IDS = SpecialIds(pad=0, unk=1, bos=2, eos=3)
"""The special ids in a `MarianVocabulary`. The importer reorders the embedding rows to match."""
LANGUAGE_TAG_PATTERN = re.compile(r"\s*(>>([^\s<>]+)<<)")
"""Matches the tag at the start of a source line that selects the target language."""
_VOCABULARY_FILE = "vocabulary.json"
_MAX_LISTED_TAGS = 12


class MarianVocabulary(NamedTuple):
    """The contents of `vocabulary.json`. The field names are its keys."""

    pieces: list[str]  # indexed by token id
    absent: dict[str, list[int]]  # per side, the ids that are not in that side's vocabulary
    suppressed: list[int]  # ids that must never be generated
    default_tag: str = ""  # applied to a source without a language tag


class MarianTokenizer(PieceVocabulary, Tokenizer):
    """Subword tokenizer that encodes out-of-vocabulary characters as UNK, unless its models have byte fallback."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        with open_archive(model) as archive:
            self.vocabulary = MarianVocabulary(**json.loads(archive.read(_VOCABULARY_FILE)))
            self.side_models = {side: archive.read(f"{side}.spm") for side in SIDES}
        self._processors = {side: SentencePieceProcessor(model_proto=self.side_models[side]) for side in SIDES}
        pieces, absent_ids, suppressed_ids, self.default_language_tag = self.vocabulary
        pad, _, bos, eos = MARIAN_SPECIAL_IDS
        self._id_maps = {side: _build_id_map(pieces, {pad, bos, eos, *absent_ids[side]}) for side in SIDES}
        self.language_tags = sorted(
            piece
            for piece in self._id_maps["source"]
            if piece.startswith(">>") and LANGUAGE_TAG_PATTERN.fullmatch(piece)
        )
        self._unknown_characters = {
            side: UnknownCharacters(partial(self._is_unknown, side=side), partial(self._normalize_unicode, side=side))
            for side in SIDES
        }
        target = self._processors["target"]
        byte_ids = [i for i, piece in enumerate(pieces) if piece.startswith("<0x") and target.is_byte(target[piece])]
        # UNK is not suppressed: the model would generate an incorrect token instead.
        super().__init__(pieces, MARIAN_SPECIAL_IDS, byte_ids, [pad, bos, *absent_ids["target"], *suppressed_ids])

    @classmethod
    def from_side_models(cls, side_models: Mapping[Side, bytes], vocabulary: MarianVocabulary) -> Self:
        """Build a tokenizer from the serialized SentencePiece `side_models` and their joint `vocabulary`."""
        files: dict[str, str | bytes] = {f"{side}.spm": side_models[side] for side in SIDES}
        files[_VOCABULARY_FILE] = json.dumps(vocabulary._asdict())
        return cls(pack_archive(files))

    def encode(
        self, texts: Sequence[str], side: Side = "source", prefix: Sequence[int] | None = None
    ) -> list[list[int]]:
        id_map, unk = self._id_maps[side], self.special_ids.unk
        tagged_texts = [self._extract_language_tag(text) if side == "source" else ("", text) for text in texts]
        if prefix is None:
            prefix = [id_map[self.default_language_tag]] if side == "source" and self.default_language_tag else []
        piece_lists = self._split_into_pieces([text for _, text in tagged_texts], side)
        return [
            [*([id_map.get(tag, unk)] if tag else prefix), *(id_map.get(piece, unk) for piece in pieces)]
            for (tag, _), pieces in zip(tagged_texts, piece_lists, strict=True)
        ]

    def decode(self, ids: Sequence[int], source: str = "") -> str:
        unk, id_map = self.special_ids.unk, self._id_maps["source"]
        pieces = self._split_into_pieces([self._extract_language_tag(source)[1]], "source")[0] if unk in ids else []
        unknown_pieces = (piece.replace(SPACE_MARKER, " ").encode() for piece in pieces if piece not in id_map)
        return decode_single_line(b"".join(next(unknown_pieces, b"") if i == unk else self.token_bytes[i] for i in ids))

    def normalize(self, text: str, side: Side = "source") -> str:
        text = self._unknown_characters[side].normalize_punctuation(text)
        return self._normalize_unicode(text, side)

    def find_unknown_spans(self, text: str, side: Side = "source") -> list[tuple[int, int]]:
        start = len(text) - len(self._extract_language_tag(text)[1]) if side == "source" else 0
        return [(start + i, start + j) for i, j in self._unknown_characters[side].find_spans(text[start:])]

    def get_source_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        if len(self.language_tags) < 2 and not self.default_language_tag:  # a model's only tag is optional
            return []
        tag = (
            self.default_language_tag
            if self._selects_default_tag(target_lang)
            else self._resolve_language_tag(target_lang)
        )
        return [self._id_maps["source"][tag]]

    def get_target_ids(self) -> list[int]:
        processor, (_, unk, _, eos) = self._processors["target"], self.special_ids
        target_pieces = processor.id_to_piece(list(range(len(processor))))
        return sorted({unk, eos, *(self._id_maps["target"].get(piece, unk) for piece in target_pieces)})

    def find_language_tags(self, lang: str) -> list[str]:
        """Return the tag named exactly `lang`, or else its best matches, such as `>>pob<<` for `pt-BR`."""
        if f">>{lang}<<" in self.language_tags:
            return [f">>{lang}<<"]
        return [f">>{code}<<" for code in match_language(lang, (tag[2:-2] for tag in self.language_tags))]

    def with_target_language(self, lang: str) -> Self:
        if not self.language_tags:
            return self
        vocabulary = self.vocabulary._replace(default_tag=self._resolve_language_tag(lang))
        return self.from_side_models(self.side_models, vocabulary)

    def split_language_tag(self, line: str) -> tuple[str, str]:
        if not self.language_tags:
            return "", line
        tag, text = self._extract_language_tag(line)
        tag = tag or self.default_language_tag
        if tag in self.language_tags or (not tag and len(self.language_tags) == 1):
            return tag, text
        if tag:
            raise UserError(f"This model has no language tag {tag:.40}. {self._format_tag_choices(tag[2:-2])}")
        raise UserError(
            "This model has multiple target languages, so a line must start with a tag. "
            f"{self._format_tag_choices('')} To set a default tag, import the model with nmt-convert --target-lang."
        )

    def _selects_default_tag(self, lang: str) -> bool:
        """Return whether `lang` is empty, matches the default tag, or is the bare code of that tag's language."""
        if not (tag := self.default_language_tag):
            return False
        code = tag[2:-2]
        is_bare_code = lang == get_base_language(lang) and lang in ("", get_base_language(code))
        return is_bare_code or tag in self.find_language_tags(lang)

    def _resolve_language_tag(self, lang: str) -> str:
        """Return the tag that matches `lang`, or raise `UserError` unless there is exactly one."""
        tags = self.find_language_tags(lang)
        if len(tags) != 1:
            raise UserError(
                f"The model has {'multiple tags' if tags else 'no tag'} for {lang}. {self._format_tag_choices(lang)}"
            )
        return tags[0]

    def _split_into_pieces(self, texts: Sequence[str], side: Side) -> list[list[str]]:
        # Strings rather than ids: the id map may contain a character that this side's SentencePiece model lacks.
        texts = [normalize_text(self._unknown_characters[side].normalize_punctuation(text)) for text in texts]
        return encode_batch(self._processors[side], texts, str)

    def _is_unknown(self, text: str, side: Side) -> bool:
        id_map, unk = self._id_maps[side], self.special_ids.unk
        pieces = self._processors[side].encode(normalize_text(text), out_type=str)
        return any(id_map.get(piece, unk) == unk for piece in pieces)

    def _normalize_unicode(self, text: str, side: Side) -> str:
        return self._processors[side].normalize(normalize_text(text)).replace(SPACE_MARKER, " ")

    def _extract_language_tag(self, line: str) -> tuple[str, str]:
        """Return the leading tag of `line` (empty if it has none, or the model has no tags) and the remaining text."""
        match = LANGUAGE_TAG_PATTERN.match(line) if self.language_tags else None
        return (match[1], line[match.end() :].lstrip()) if match else ("", line)

    def _format_tag_choices(self, lang: str) -> str:
        base_language = get_base_language(lang)
        tags = [
            tag for tag in self.language_tags if get_base_language(tag[2:-2]) == base_language
        ] or self.language_tags
        omitted_count = len(tags) - _MAX_LISTED_TAGS
        suffix = f" and {omitted_count} more, listed in the model's README.md" if omitted_count > 0 else ""
        return f"Choose from: {' '.join(tags[:_MAX_LISTED_TAGS])}{suffix}."


def _build_id_map(pieces: list[str], excluded_ids: set[int]) -> dict[str, int]:
    return {piece: i for i, piece in enumerate(pieces) if i not in excluded_ids}
