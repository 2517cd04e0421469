"""The default languages of a Hugging Face model, as its config files declare them. An undeclared language is ""."""

import json
import re

from nmt.io.hub import CONFIG_FILE
from nmt.pretrained.generation import GenerationConfig
from nmt.pretrained.repository import TOKENIZER_CONFIG_FILE, HuggingFaceRepository
from nmt.text.language_matching import shorten_language_code
from nmt.text.languages import LanguagePair
from nmt.tokenization import PRETRAINED_VOCABULARY_FILE, PretrainedTokenizer, Tokenizer
from nmt.tokenization.archive import open_archive
from nmt.tokenization.language_prefixes import LanguagePrefixes


def read_language_prefixes(tokenizer: Tokenizer) -> LanguagePrefixes:
    """Return the prefixes of all language pairs of `tokenizer`. They are empty unless it is a `PretrainedTokenizer`."""
    if not isinstance(tokenizer, PretrainedTokenizer):
        return LanguagePrefixes({}, {}, {})
    with open_archive(tokenizer.model) as archive:
        return LanguagePrefixes(**json.loads(archive.read(PRETRAINED_VOCABULARY_FILE))["languages"])


def get_target_prefix_ids(tokenizer: Tokenizer) -> set[int]:
    """Return the ids that occur in the target prefix of any language pair."""
    return {token_id for prefix in read_language_prefixes(tokenizer).target_tags.values() for token_id in prefix}


def read_marian_pair(repository: HuggingFaceRepository) -> LanguagePair:
    """Return the languages, or language groups such as `gmw`, in the tokenizer config of a Marian model."""
    tokenizer_config = repository.read_json(TOKENIZER_CONFIG_FILE, required=False)

    def read_language(key: str) -> str:
        # transformers' converter derives the languages from a directory name, and may leave a prefix of it.
        lang = re.sub(r"^(opus-mt-)?(tc-(bible-)?[a-z]+-)?", "", str(tokenizer_config.get(key) or ""))
        return lang if re.fullmatch(r"\w[\w+-]*", lang) else ""

    return read_language("source_lang"), read_language("target_lang")


def read_prefix_language(repository: HuggingFaceRepository) -> str:
    """Return the language of the tag, such as `>>deu<<` or `<2de>`, that is the `prefix` in config.json."""
    match = re.fullmatch(r">>(\S+)<<|<2([\w-]+)>", _read_prefix(repository))
    return match[1] or match[2] if match else ""


def read_default_pair(
    repository: HuggingFaceRepository, tokenizer: Tokenizer, generation: GenerationConfig
) -> LanguagePair:
    """Return the pair that a forced BOS token or a source prefix selects, or else the only pair of `tokenizer`."""
    if (forced_id := generation.forced_bos_token_id) is not None and forced_id in get_target_prefix_ids(tokenizer):
        code = tokenizer.pieces[forced_id].strip("_")
        if code != "<s>":
            # `src_lang` has a default value, so it is meaningful only as a part of a complete pair.
            tokenizer_config = repository.read_json(TOKENIZER_CONFIG_FILE, required=False)
            source_code = tokenizer_config.get("src_lang") if tokenizer_config.get("tgt_lang") == code else None
            return _convert_to_tag(source_code) if source_code else "", _convert_to_tag(code)
    if target_lang := read_prefix_language(repository):
        return "", shorten_language_code(target_lang)
    if prefix := _read_prefix(repository):
        for task, parameters in (repository.read_json(CONFIG_FILE).get("task_specific_params") or {}).items():
            match = re.fullmatch(r"translation_(\w+)_to_(\w+)", task)
            if match and parameters.get("prefix", "").strip() == prefix:
                return match[1], match[2]
    return tokenizer.get_default_pair() or ("", "")


def _convert_to_tag(code: str) -> str:
    """Return the BCP 47 tag of a model's language `code`. The region in mBART's `de_DE` or `fr_XX` has no meaning."""
    return shorten_language_code(re.sub(r"_[A-Z]{2}$", "", code))


def _read_prefix(repository: HuggingFaceRepository) -> str:
    return str(repository.read_json(CONFIG_FILE).get("prefix") or "").strip()
