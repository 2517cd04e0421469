"""The `Tokenizer` protocol: everything that other packages may require of a tokenizer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, Self

from nmt.errors import UserError
from nmt.text.languages import LanguagePair
from nmt.text.lines import is_blank

Side = Literal["source", "target"]
SIDES: tuple[Side, Side] = "source", "target"


class SpecialIds(NamedTuple):
    """Token ids of the special tokens. `bos` is the decoder's start token, and may equal any other."""

    pad: int
    unk: int
    bos: int
    eos: int


class Tokenizer(Protocol):
    """Converts between text and token ids. Source and target share one id space.

    An implementation that subclasses the protocol inherits defaults for a model without language tags or prefixes.
    """

    model: bytes
    """The serialized tokenizer, as stored in `tokenizer.model` and accepted by `read_tokenizer`."""
    side_models: Mapping[Side, bytes]
    """The serialized SentencePiece model of each side, for export. Both equal `model` if the sides share one.

    A `PretrainedTokenizer` has none: it is exported as its original files.
    """
    special_ids: SpecialIds
    pieces: list[str]
    """The vocabulary entry of each token id."""
    token_bytes: list[bytes]
    """The UTF-8 text of each token id, which may start or end within a character; empty for special tokens."""
    suppressed_ids: list[int]
    """Token ids that a search must never generate, except as part of a target prefix."""
    byte_ids: list[int]
    """Ids of the byte-fallback tokens."""
    blank_ids: list[int]
    """Ids of tokens without visible text, excluding special tokens and the bytes of multi-byte characters."""
    language_tags: Sequence[str] = ()
    """Tags, such as `>>fra<<`, that select the target language when a source line starts with one."""
    default_language_tag: str = ""
    """The tag applied to a source line that has none, or an empty string."""

    def __len__(self) -> int:
        """Return the vocabulary size."""
        return len(self.pieces)

    def encode(
        self, texts: Sequence[str], side: Side = "source", prefix: Sequence[int] | None = None
    ) -> list[list[int]]:
        """Return the token ids of each of `texts`, without BOS or EOS. Runs of spaces and control characters collapse.

        Each result starts with `prefix`, such as a result of `get_source_prefix`; None selects the tokenizer's default
        for `side`. A language tag at the start of a source text overrides both. Typographic punctuation that is outside
        the vocabulary is encoded as its ASCII equivalent.
        """

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> tuple[list[list[int]], list[list[int]]]:
        """Return `(source_ids, target_ids)` for the `(source, target)` texts in `pairs`."""
        return self.encode([pair[0] for pair in pairs]), self.encode([pair[1] for pair in pairs], "target")

    def decode(self, ids: Sequence[int], source: str = "") -> str:
        """Return the text of `ids` as a single line, omitting special tokens and invalid UTF-8.

        Each UNK is replaced by the next out-of-vocabulary piece of the `source` text, if there is one.
        """

    def normalize(self, text: str, side: Side = "source") -> str:
        """Return `text` after the normalization that `encode` applies. It equals the `token_bytes`, up to spaces."""

    def convert_ids_to_tokens(self, ids: Sequence[int]) -> list[str]:
        """Return a display label for each of `ids`. Each byte token of a character is labeled with that character."""

    def find_unknown_spans(self, text: str, side: Side = "source") -> list[tuple[int, int]]:
        """Return `(start, end)` of each run of characters in `text` that `encode` loses, mostly to UNK."""
        return []

    def get_default_pair(self) -> LanguagePair | None:
        """Return the only language pair that the tokenizer supports, or None if it has several or names none."""
        return None

    def get_source_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        """Return the ids that start a source for this language pair, or raise `UserError` if it is unsupported."""
        return []

    def get_target_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        """Return the ids that the decoder is forced to generate first for this language pair."""
        return []

    def get_target_ids(self) -> list[int]:
        """Return the sorted ids that can occur in a target, including EOS. The default is the entire vocabulary."""
        return list(range(len(self)))

    def find_language_tags(self, lang: str) -> list[str]:
        """Return the `language_tags` that match the language code `lang`."""
        return []

    def with_target_language(self, lang: str) -> Self:
        """Return a tokenizer whose `default_language_tag` selects `lang`, or `self` if there are no `language_tags`."""
        return self

    def split_language_tag(self, line: str) -> tuple[str, str]:
        """Return `(tag, text)`: the language tag that applies to each sentence of `line`, and `line` without it.

        Raise `UserError` if the tag is unknown, or if a required tag is missing and there is no default.
        """
        return "", line

    def check_language_tags(self, sources: Iterable[str], first_line: int = 1) -> None:
        """Raise `UserError` for the first of `sources` with a missing or unknown tag. Lines count from `first_line`."""
        for line_number, source in enumerate(sources if self.language_tags else (), first_line):
            try:
                if not is_blank(source):
                    self.split_language_tag(source)
            except UserError as error:
                raise UserError(f"Line {line_number}: {error}") from None


def get_language_prefixes(
    tokenizer: Tokenizer, source_lang: str, target_lang: str
) -> tuple[list[int] | None, list[int]]:
    """Return the `prefix` arguments of `tokenizer.encode` for the sources and the targets of a language pair.

    If `target_lang` matches none or several of the tokenizer's language tags, the source prefix is None: each source
    then starts with a tag, or gets the tokenizer's default tag.
    """
    has_ambiguous_tag = tokenizer.language_tags and len(tokenizer.find_language_tags(target_lang)) != 1
    source_prefix = None if has_ambiguous_tag else tokenizer.get_source_prefix(source_lang, target_lang)
    return source_prefix, tokenizer.get_target_prefix(source_lang, target_lang)
