"""Detection of swapped source and target columns, which would otherwise go unnoticed until after training."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from nmt.data.readers.corpus_source import TranslationUnit
from nmt.errors import UserError
from nmt.formats.columns import LanguagePair
from nmt.text import get_base_language
from nmt.text.languages import are_different_languages

SAMPLE_SIZE = 200
MIN_CHARACTERS, MAX_CHARACTERS = 200, 20_000  # per side; language identification is unreliable on less text


def check_language_direction(
    units: Iterator[TranslationUnit], languages: LanguagePair, path: Path
) -> Iterator[TranslationUnit]:
    """Return an iterator over `units`, or raise `UserError` if their sides are identified as `languages` reversed."""
    first_units = list(islice(units, SAMPLE_SIZE))
    texts = [" ".join(unit[side] for unit in first_units)[:MAX_CHARACTERS] for side in (0, 1)]
    if are_different_languages(*languages) and min(map(len, texts)) >= MIN_CHARACTERS:
        from py3langid import classify

        if [get_base_language(classify(text)[0]) for text in texts] == [*map(get_base_language, reversed(languages))]:
            source_lang, target_lang = languages
            raise UserError(
                f"{path}: the source column is detected as {target_lang} and the target column as {source_lang}, but "
                f"data.source_lang is {source_lang} and data.target_lang is {target_lang}. "
                "Set the source and target columns explicitly: data.columns=[2,1] if the source is the second."
            )
    return chain(first_units, units)
