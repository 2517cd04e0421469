"""Selection of the language pair that a model translates, and of the prefixes that tell the model about it."""

from collections.abc import Sequence

from nmt.errors import UserError
from nmt.inputs import Source, SourceText, get_text
from nmt.storage.metadata import ModelMetadata
from nmt.text.language_matching import match_language
from nmt.text.languages import LanguagePair, get_base_language
from nmt.tokenization import SIDES, Tokenizer, get_language_prefixes

# The ISO 639-5 collective codes that are common in the names of OPUS-MT models. Their members are not recorded.
_LANGUAGE_GROUPS = {
    *("mul", "ine", "gem", "gmw", "gmq", "itc", "roa", "romance", "sla", "zle", "zls", "zlw", "bat", "cel", "iir"),
    *("inc", "fiu", "urj", "trk", "afa", "sem", "bnt", "dra", "sit", "zhx", "aav", "map", "poz"),
}


def select_languages(
    tokenizer: Tokenizer, metadata: ModelMetadata, source_lang: str | None, target_lang: str | None
) -> tuple[Tokenizer, ModelMetadata]:
    """Return `tokenizer` and `metadata` for the language tags `source_lang` and `target_lang`.

    None keeps the language in `metadata`. Raise `UserError` if the model does not translate the resulting pair. A pair
    with an empty side is checked later, by `get_language_prefixes`.
    """
    stored_pair = metadata.language_pair
    pair = source_lang or metadata.source_lang, target_lang or metadata.target_lang
    if pair == stored_pair:
        return tokenizer, metadata
    if pair[1] != stored_pair[1] and len(tokenizer.language_tags) > 1:
        tokenizer, stored_pair = tokenizer.with_target_language(pair[1]), (stored_pair[0], pair[1])
    if all(pair):
        prefixes = get_language_prefixes(tokenizer, *pair)
        for index, side in enumerate(SIDES):
            stored_lang = stored_pair[index]
            if not stored_lang or _includes_language(stored_lang, pair[index]):
                continue
            # Another language is possible only if a prefix selects it, as in a fine-tuned multilingual model.
            other_pair = (stored_lang, pair[1]) if side == "source" else (pair[0], stored_lang)
            if get_language_prefixes(tokenizer, *other_pair) == prefixes:
                raise UserError(
                    f"The {side} language is {pair[index]!r:.40}, but this model translates "
                    f"{' to '.join(metadata.language_pair)}. Remove --{side}-lang ({side}_lang), or use another model."
                )
    return tokenizer, metadata.model_copy(update={"source_lang": pair[0], "target_lang": pair[1]})


def requires_languages(tokenizer: Tokenizer, language_pair: LanguagePair) -> bool:
    """Return whether `language_pair` has an empty side, and is insufficient to select the prefixes of `tokenizer`."""
    if all(language_pair):
        return False
    try:
        get_language_prefixes(tokenizer, *language_pair)
    except UserError:
        return True
    return False


def is_multilingual(tokenizer: Tokenizer, language_pair: LanguagePair) -> bool:
    """Return whether a model whose metadata has `language_pair` lacks a language, or selects it with a prefix."""
    return not all(language_pair) or bool(get_language_prefixes(tokenizer, *language_pair)[0])


def encode_source_texts(
    texts: Sequence[str | SourceText], tokenizer: Tokenizer, metadata: ModelMetadata, prefix: Sequence[int] | None
) -> Sequence[Source]:
    """Return the encoder input for each of `texts`. A sentence starts with `prefix`, as in `Tokenizer.encode`."""
    input_type = metadata.model.input_type
    if not input_type.is_sentence:
        return input_type.encode_texts(texts, tokenizer, metadata.source_lang)
    return input_type.build_inputs(tokenizer.encode(list(map(get_text, texts)), "source", prefix), texts, tokenizer)


def _includes_language(model_lang: str, lang: str) -> bool:
    """Return whether `model_lang`, a language or a group such as `gmw` or `de+nl`, may include the tag `lang`."""
    codes = [get_base_language(code) for code in model_lang.split("+")]
    return not _LANGUAGE_GROUPS.isdisjoint(codes) or bool(match_language(get_base_language(lang), codes))
