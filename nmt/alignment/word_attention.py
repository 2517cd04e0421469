"""Pooling attention from tokens to words, such that every row keeps its sum."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nmt.text.words import WordSpan, build_membership_matrix, compute_overlaps
from nmt.tokenization import SPACE_MARKER

PREFIX_LABEL = "<prefix>"  # the one column of a source prefix that has several tokens


class WordAxis(NamedTuple):
    """The rows or the columns of a word-level attention matrix."""

    labels: list[str]
    members: np.ndarray  # (labels, tokens) boolean; the tokens include the special token


def build_query_axis(words: Sequence[WordSpan], spans: Sequence[WordSpan]) -> WordAxis:
    """Return one row per word. `spans` has the text offsets of every token but the final `</s>`.

    A word that the tokenizer removed, such as a zero-width space, uses the token that follows it.
    """
    members = _match_tokens(words, spans, build_membership_matrix)
    span_starts = [span.start for span in spans]
    for index in np.flatnonzero(~members.any(axis=1)).tolist():
        members[index, np.searchsorted(span_starts, words[index].start)] = True
    return WordAxis([word.text for word in words], members)


def build_key_axis(
    words: Sequence[WordSpan], spans: Sequence[WordSpan], tokens: Sequence[str], shifted: bool = False
) -> WordAxis:
    """Return one column per word, then the columns that are not in the text: a source prefix, and `</s>`.

    Every token belongs to a column. Punctuation belongs to the word that contains it, and a space to the next word.
    With `shifted`, the tokens are the decoder's inputs, which start with `<s>` and do not end with `</s>`.
    """
    members = _match_tokens(words, spans, compute_overlaps)
    word_ends = [word.end for word in words]
    is_special = [
        not words or (not span.text and bool(token.replace(SPACE_MARKER, "").strip()))
        for span, token in zip(spans, tokens, strict=False)
    ]
    prefix_length = max(
        (index + 1 for index, span in enumerate(spans) if not span.end and is_special[index]), default=0
    )
    groups = [list(range(prefix_length))] if prefix_length else []
    for index in (prefix_length + np.flatnonzero(~members.any(axis=0)[prefix_length:-1])).tolist():
        if is_special[index]:
            groups.append([index])
        else:
            members[min(int(np.searchsorted(word_ends, spans[index].start, "right")), len(words) - 1), index] = True
    members[:, :prefix_length] = False
    identity = np.eye(len(tokens), dtype=bool)
    members = np.vstack([members, *(identity[group].any(axis=0) for group in groups), identity[-1]])
    labels = [word.text for word in words] + [PREFIX_LABEL if group[1:] else tokens[group[0]] for group in groups]
    if shifted:
        return WordAxis([*labels, "<s>"], np.roll(members, 1, axis=1))
    return WordAxis([*labels, tokens[-1]], members)


def _match_tokens(words: Sequence[WordSpan], spans: Sequence[WordSpan], match: Callable[..., np.ndarray]) -> np.ndarray:
    """Return `match(words, spans)` plus a column for `</s>`. If the words are the tokens, each matches only itself."""
    prefix_length = len(spans) - len(words)
    are_tokens = prefix_length >= 0 and words == spans[prefix_length:]
    members = np.eye(len(words), len(spans), prefix_length, dtype=bool) if are_tokens else match(words, spans)
    return np.hstack([members, np.zeros((len(members), 1), dtype=bool)])
