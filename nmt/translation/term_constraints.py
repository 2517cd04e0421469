"""Tokenization of glossary terms into lexical constraints."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import regex

from nmt.placeholders.truecasing import capitalize_first_letter
from nmt.search.constraints import LexicalConstraint
from nmt.text.languages import SPACED_WORD_CHARACTER, UNSPACED_SCRIPT_CHARACTERS
from nmt.tokenization import Tokenizer

_WORD_CHARACTER_PATTERN = regex.compile(SPACED_WORD_CHARACTER)
_SENTINEL = "\U000f0000"  # a private-use character, which the tokenizer merges with no other


class ConstraintTokenizer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    @cached_property
    def is_word_boundary(self) -> np.ndarray:
        """(vocabulary,) whether a token ends the preceding word."""
        tokens = (token.decode(errors="ignore") for token in self.tokenizer.token_bytes)
        return np.array([not _WORD_CHARACTER_PATTERN.match(token) for token in tokens])

    def encode_terms(self, terms: Iterable[str]) -> list[LexicalConstraint]:
        """Return a constraint for each of `terms` that has tokens, and no UNK or suppressed id."""
        suppressed_ids = {*self.tokenizer.suppressed_ids, self.tokenizer.special_ids.unk}
        constraints = (
            LexicalConstraint(self._encode_text(capitalize_first_letter(term)), self._encode_mid_sentence(term))
            for term in terms
        )
        return [
            constraint
            for constraint in constraints
            if all(token_ids and suppressed_ids.isdisjoint(token_ids) for token_ids in constraint)
        ]

    def _encode_mid_sentence(self, text: str) -> tuple[int, ...]:
        if regex.match(f"[{UNSPACED_SCRIPT_CHARACTERS}]", text):  # omit the space that the tokenizer prepends
            return self._encode_text(_SENTINEL + text)[len(self._encode_text(_SENTINEL)) :]
        return self._encode_text(text)

    def _encode_text(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode([text], "target", prefix=[])[0])
