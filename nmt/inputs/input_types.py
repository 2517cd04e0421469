"""The text input types, each of which converts source text to the `Source` that its encoders read."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, groupby, islice
from operator import itemgetter
from typing import ClassVar

from nmt.inputs.document_context import SourceText, get_context, get_text
from nmt.inputs.encoder_input import EncoderInput, Source
from nmt.text import split_sentences
from nmt.tokenization import Tokenizer

MAX_CONTEXT_TOKENS = 200  # a longer context sentence is truncated on the left


@dataclass(frozen=True)
class InputType:
    """A sentence without side inputs, and the base class of the other input types."""

    name: ClassVar[str] = "sentences"
    is_text: ClassVar[bool] = True
    is_sentence: ClassVar[bool] = True
    """Whether the target is a translation of the source, so that sentence splitting and word alignment apply."""

    @property
    def context_line_count(self) -> int:
        """The number of preceding lines that the encoder reads with each source."""
        return 0

    def validate_text(self, text: str) -> None:
        """Raise a `UserError` if an inexpensive check shows that `text` is not a valid source."""

    def encode_texts(self, texts: Sequence[str | SourceText], tokenizer: Tokenizer, lang: str) -> Sequence[Source]:
        """Return one `Source` for each of `texts`. `lang` is their language, which sentence splitting needs."""
        return self.build_inputs(tokenizer.encode([get_text(text) for text in texts]), texts, tokenizer)

    def build_inputs(
        self, token_ids: list[list[int]], texts: Sequence[str | SourceText], tokenizer: Tokenizer
    ) -> Sequence[Source]:
        """Return one `Source` for each of `texts`, which are already tokenized as `token_ids`."""
        return token_ids


SENTENCE_INPUT = InputType()


@dataclass(frozen=True)
class SentenceWithContextInput(InputType):
    """A sentence, with up to `max_context_sentences` preceding sentences of its document as `context`."""

    name = "sentences in their documents"
    max_context_sentences: int

    @property
    def context_line_count(self) -> int:
        return self.max_context_sentences

    def build_inputs(
        self, token_ids: list[list[int]], texts: Sequence[str | SourceText], tokenizer: Tokenizer
    ) -> list[EncoderInput]:
        contexts = _encode_documents([get_context(text)[-self.max_context_sentences :] for text in texts], tokenizer)
        return [EncoderInput(ids, _truncate_context(context)) for ids, context in zip(token_ids, contexts, strict=True)]


@dataclass(frozen=True)
class CharacterInput(InputType):
    """A sentence, with the word index of each token as `groups` and the text of each word as `words`."""

    name = "words and their characters"

    def build_inputs(
        self, token_ids: list[list[int]], texts: Sequence[str | SourceText], tokenizer: Tokenizer
    ) -> list[EncoderInput]:
        return [_build_character_input(ids, tokenizer) for ids in token_ids]


@dataclass(frozen=True)
class DocumentInput(InputType):
    """A line of several sentences, with the sentence index of each token as `groups`."""

    name = "whole documents"
    is_sentence = False

    def encode_texts(self, texts: Sequence[str | SourceText], tokenizer: Tokenizer, lang: str) -> list[EncoderInput]:
        return [
            EncoderInput(
                list(chain.from_iterable(sentences)),
                groups=[index for index, ids in enumerate(filter(None, sentences)) for _ in ids],
            )
            for sentences in _encode_documents([_split_line(get_text(text), lang) for text in texts], tokenizer)
        ]


@dataclass(frozen=True)
class QuestionAnsweringInput(InputType):
    """A question (the last sentence of a line), with up to `max_story_sentences` preceding sentences as `context`."""

    name = "stories with a question"
    is_sentence = False
    max_story_sentences: int

    def encode_texts(self, texts: Sequence[str | SourceText], tokenizer: Tokenizer, lang: str) -> list[EncoderInput]:
        documents = [_split_line(get_text(text), lang)[-self.max_story_sentences - 1 :] or [""] for text in texts]
        return [
            EncoderInput(question, _truncate_context(story))
            for *story, question in _encode_documents(documents, tokenizer)
        ]


def _build_character_input(token_ids: list[int], tokenizer: Tokenizer) -> EncoderInput:
    """Group `token_ids` into words: a token with a leading space starts a new word."""
    tokens = [tokenizer.token_bytes[token_id] for token_id in token_ids]
    groups = list(accumulate(int(index > 0 and token[:1] == b" ") for index, token in enumerate(tokens)))
    tokens_by_word = groupby(zip(groups, tokens, strict=True), itemgetter(0))
    words = [b"".join(token for _, token in word).decode(errors="replace").strip() or " " for _, word in tokens_by_word]
    return EncoderInput(token_ids, groups=groups, words=words)


def _split_line(line: str, lang: str) -> list[str]:
    return [line[start:end] for start, end in split_sentences(line, lang)]


def _encode_documents(documents: Sequence[Sequence[str]], tokenizer: Tokenizer) -> list[list[list[int]]]:
    """Return the token ids of each sentence of each of `documents`, from one call to `tokenizer`."""
    token_ids = iter(tokenizer.encode(list(chain.from_iterable(documents))))
    return [list(islice(token_ids, len(sentences))) for sentences in documents]


def _truncate_context(sentences: list[list[int]]) -> list[list[int]]:
    return [token_ids[-MAX_CONTEXT_TOKENS:] for token_ids in sentences]
