"""How each family of pretrained models lays out its vocabulary and selects a language pair."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nmt.tokenization.language_prefixes import ANY_LANGUAGE, LanguagePrefixes

# The tags that follow the vocabulary, in id order. The published tokenizer files do not state their ids.
_M2M_LANGUAGES = {
    "m2m100": (
        "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht "
        "hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps "
        "pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu"
    ),
    "wmt21": "en ha is ja cs ru zh de",
}
_MBART_TAGS = (
    "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP "
    "nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN "
    "mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"
)
_FAIRSEQ_SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>"]
_SENTENCEPIECE_SPECIAL_TOKEN_COUNT = 3  # <unk>, <s> and </s>, which fairseq replaces by its own

_TAG_PATTERNS = {  # by model type; the group that matches is the language code
    "t5": re.compile(r"<2([a-z]{2,3}(?:[_-]\w+)*)>"),  # MADLAD-400
    "m2m_100": re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})"),  # M2M-100, NLLB-200
    "mbart": re.compile(r"([a-z]{2})_[A-Z]{2}"),  # the second part is not always a region
}
_TASK_PATTERN = re.compile(r"translation_(\w+)_to_(\w+)")


def list_sentencepiece_vocabulary(
    model_type: str, pieces: list[str], settings: Mapping[str, Any], m2m_pieces: Sequence[str]
) -> list[str]:
    """Return the pieces, in id order, of a model without `tokenizer.json`.

    `pieces` are those of its SentencePiece model, `settings` is its tokenizer config, and `m2m_pieces` are those of
    its `vocab.json`, if it has one.
    """
    if model_type == "t5":
        return pieces + [f"<extra_id_{i}>" for i in reversed(range(settings.get("extra_ids", 100)))]
    if m2m_pieces:
        return [
            *m2m_pieces,
            *(f"__{code}__" for code in _M2M_LANGUAGES[settings.get("language_codes", "m2m100")].split()),
        ]
    tags = _MBART_TAGS.split() if model_type == "mbart" else []
    return [*_FAIRSEQ_SPECIAL_TOKENS, *pieces[_SENTENCEPIECE_SPECIAL_TOKEN_COUNT:], *tags, "<mask>"]


def find_language_tag_ids(model_type: str, pieces: Sequence[str]) -> dict[str, int]:
    """Return the token id of each language tag among `pieces`, by language code."""
    if model_type not in _TAG_PATTERNS:
        return {}
    matches = map(_TAG_PATTERNS[model_type].fullmatch, pieces)
    return {match[match.lastindex or 0]: token_id for token_id, match in enumerate(matches) if match}


def build_language_prefixes(
    model_type: str, pieces: Sequence[str], config: Mapping[str, Any], encode: Callable[[str], list[int]]
) -> LanguagePrefixes:
    """Return the prefixes of a model with the vocabulary `pieces` and `config.json` contents `config`.

    `encode` returns the token ids of a text.
    """
    tags = {code: [token_id] for code, token_id in find_language_tag_ids(model_type, pieces).items()}
    if model_type == "bart":
        bos = {ANY_LANGUAGE: [pieces.index("<s>")]}
        return LanguagePrefixes(bos, bos, {})
    if model_type != "t5":
        return LanguagePrefixes(tags, tags, {})
    task_prefixes: dict[str, dict[str, list[int]]] = {}
    if tags:  # MADLAD-400's tag starts a word, so a space token precedes it.
        task_prefixes[ANY_LANGUAGE] = {code: [pieces.index("▁"), *ids] for code, ids in tags.items()}
    else:
        for task, parameters in (config.get("task_specific_params") or {}).items():
            if match := _TASK_PATTERN.fullmatch(task):
                task_prefixes.setdefault(match[1], {})[match[2]] = encode(parameters.get("prefix", ""))
    no_tags: dict[str, list[int]] = {} if task_prefixes else {ANY_LANGUAGE: []}
    return LanguagePrefixes(no_tags, no_tags, task_prefixes)
