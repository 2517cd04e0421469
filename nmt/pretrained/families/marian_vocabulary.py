"""Mapping of Marian's one or two vocabularies to a joint one: the special tokens, then the tokens of both sides."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from nmt.errors import UserError
from nmt.pretrained.repository import ADDED_TOKENS_FILE, TOKENIZER_CONFIG_FILE, HuggingFaceRepository
from nmt.tokenization import SIDES, Side
from nmt.tokenization.marian_tokenizer import (
    LANGUAGE_TAG_PATTERN,
    MARIAN_SPECIAL_IDS,
    MarianTokenizer,
    MarianVocabulary,
)

VOCABULARY_FILE, TARGET_VOCABULARY_FILE = "vocab.json", "target_vocab.json"
_PAD_TOKEN, _UNK_TOKEN, _BOS_TOKEN, _EOS_TOKEN = "<pad>", "<unk>", "<s>", "</s>"
_SPECIAL_TOKENS = dict(zip(MARIAN_SPECIAL_IDS, (_PAD_TOKEN, _UNK_TOKEN, _BOS_TOKEN, _EOS_TOKEN), strict=True))
_SPECIAL_TOKEN_KEYS = {"pad_token": _PAD_TOKEN, "unk_token": _UNK_TOKEN, "eos_token": _EOS_TOKEN}
_UNUSED_TOKEN_TEMPLATE = "<unused {}>"  # Contains a space, so it cannot collide with a piece.

EmbeddingRows = dict[str, int]
"""Maps each piece to its row index in Marian's embedding table."""


class VocabularyMapping(NamedTuple):
    tokenizer: MarianTokenizer
    rows: dict[Side, EmbeddingRows]
    decoder_start_id: int  # The target embedding row of the decoder's first input.

    def get_row_order(self, side: Side) -> list[int]:
        """Return Marian's embedding row on `side` for each nmt token id. Tokens absent from `side` map to UNK's row."""
        rows = self.rows[side]
        if rows == self.rows["target"]:  # Includes a shared source vocabulary, so that tied embeddings remain tied.
            rows = rows | {_BOS_TOKEN: self.decoder_start_id}
        return [rows.get(piece, rows[_UNK_TOKEN]) for piece in self.tokenizer.pieces]

    def get_appended_padding_rows(self) -> set[int]:
        """Return the row of `<pad>` if it is also the start token, as in OPUS-MT, and otherwise no row.

        Marian itself has no such token. The conversion to transformers appended it, so it is outside the softmax.
        """
        return {self.decoder_start_id} if self.rows["target"].get(_PAD_TOKEN) == self.decoder_start_id else set()


def read_vocabulary_mapping(
    repository: HuggingFaceRepository,
    embedding_counts: Mapping[Side, int],
    decoder_start_id: int,
    suppressed_rows: Iterable[int],
) -> VocabularyMapping:
    """Read the vocabularies of `repository`, and build the tokenizer and the embedding row mapping.

    `embedding_counts` is the row count of each side's table. `decoder_start_id` and `suppressed_rows` are Marian ids.
    """
    settings = repository.read_json(TOKENIZER_CONFIG_FILE, required=False)
    file_names = (
        VOCABULARY_FILE,
        TARGET_VOCABULARY_FILE if settings.get("separate_vocabs") else VOCABULARY_FILE,
    )
    rows = {
        side: _read_embedding_rows(repository, file_name, settings, embedding_counts[side])
        for side, file_name in zip(SIDES, file_names, strict=True)
    }
    if not 0 <= decoder_start_id < embedding_counts["target"]:
        raise UserError(
            f"{repository}: decoder_start_token_id must be below the target vocabulary size, "
            f"{embedding_counts['target']:,}, but is {decoder_start_id}. Correct it in the model's config files."
        )
    if rows["target"].get(_BOS_TOKEN, decoder_start_id) != decoder_start_id:  # <s> is not the start token.
        for side_rows in rows.values():
            if _BOS_TOKEN in side_rows:
                side_rows[_UNUSED_TOKEN_TEMPLATE.format("start")] = side_rows.pop(_BOS_TOKEN)

    special_tokens = [token for _, token in sorted(_SPECIAL_TOKENS.items())]
    pieces = list(dict.fromkeys([*special_tokens, *rows["source"], *rows["target"]]))
    absent_ids = {
        str(side): [i for i, piece in enumerate(pieces) if i not in _SPECIAL_TOKENS and piece not in rows[side]]
        for side in SIDES
    }
    banned_rows = set(suppressed_rows) - {rows["target"][_EOS_TOKEN]}
    suppressed_ids = [
        i for i, piece in enumerate(pieces) if rows["target"].get(piece) in banned_rows or _is_non_text_piece(piece)
    ]
    side_models = {side: repository.read_sentencepiece_model(f"{side}.spm") for side in SIDES}
    return VocabularyMapping(
        MarianTokenizer.from_side_models(side_models, MarianVocabulary(pieces, absent_ids, suppressed_ids)),
        rows,
        decoder_start_id,
    )


def _read_embedding_rows(
    repository: HuggingFaceRepository, file_name: str, settings: Mapping[str, Any], embedding_count: int
) -> EmbeddingRows:
    """Return the row of each piece in the vocabulary `file_name`, with special tokens renamed to nmt's names.

    Rows without a piece get a placeholder name, because they contribute to the softmax.
    """
    marian_vocabulary = repository.read_json(file_name)
    special_token_names = {
        _get_token_content(settings.get(key)) or token: token for key, token in _SPECIAL_TOKEN_KEYS.items()
    }
    if file_name == VOCABULARY_FILE:
        marian_vocabulary |= _read_added_tags(
            repository, settings, known_tokens=marian_vocabulary.keys() | special_token_names.keys()
        )
    for piece, row in marian_vocabulary.items():
        if type(row) is not int or not 0 <= row < embedding_count:
            raise UserError(
                f"{repository}: the ids in {file_name} must be integers below the embedding count, "
                f"{embedding_count:,}, but {piece!r:.40} has id {row!r:.40}. "
                "Check that the file belongs to this model."
            )
    rows = {special_token_names.get(piece, piece): row for piece, row in marian_vocabulary.items()}
    for special_token in (_UNK_TOKEN, _EOS_TOKEN):
        if special_token not in rows:
            raise UserError(f"{repository}: {file_name} has no {special_token} token, which is required.")
    if len(set(rows.values())) < len(rows):
        raise UserError(f"{repository}: {file_name} maps two pieces to the same id. Ids must be unique.")
    rows |= {_UNUSED_TOKEN_TEMPLATE.format(row): row for row in set(range(embedding_count)) - set(rows.values())}
    return dict(sorted(rows.items(), key=lambda item: item[1]))


def _read_added_tags(
    repository: HuggingFaceRepository, settings: Mapping[str, Any], known_tokens: set[str]
) -> EmbeddingRows:
    """Return the rows of the language tags added by fine-tuning. Raise `UserError` for any other added token."""
    added_tokens_decoder = settings.get("added_tokens_decoder") or {}
    added_tokens = {
        _get_token_content(token): int(row) for row, token in added_tokens_decoder.items()
    } | repository.read_json(ADDED_TOKENS_FILE, required=False)
    added_tokens = {token: row for token, row in added_tokens.items() if token not in known_tokens}
    if unsupported_tokens := [token for token in added_tokens if not LANGUAGE_TAG_PATTERN.fullmatch(token)]:
        raise UserError(
            f"{repository} has added tokens, such as {unsupported_tokens[0]!r:.40}. Only language tags can be imported."
        )
    return added_tokens


def _get_token_content(token: Any) -> str:
    return (token.get("content") if isinstance(token, dict) else token) or ""


def _is_non_text_piece(piece: str) -> bool:
    return piece.startswith(_UNUSED_TOKEN_TEMPLATE.partition("{")[0]) or (
        piece.startswith(">>") and bool(LANGUAGE_TAG_PATTERN.fullmatch(piece))
    )
