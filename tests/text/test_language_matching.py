import pytest

from nmt.text.language_matching import match_language, shorten_language_code


@pytest.mark.parametrize(
    ("tag", "codes", "expected"),
    [
        ("pt-BR", "por pob", "pob"),
        ("pt", "por pob", "por"),
        ("pt-PT", "por pob", "por"),
        ("PT_br", "pt pt_BR pt_PT", "pt_BR"),
        ("pt", "por_BR por_PT", "por_BR por_PT"),
        ("zh-TW", "cmn cmn_Hans cmn_Hant yue_Hant", "cmn_Hant"),
        ("zh-Hans-HK", "zho_Hans zho_Hant", "zho_Hans"),
        ("zh-Hant", "zh zh_tw", "zh_tw"),
        ("zh-TW", "zh", ""),
        ("sr", "srp_Cyrl srp_Latn", "srp_Cyrl"),
        ("sr-Latn-RS", "srp_Cyrl srp_Latn", "srp_Latn"),
        ("no", "nno nob", "nob"),
        ("nb-NO", "nn no", "no"),
        ("nn", "nob nno", "nno"),
        ("tw", "aka_Latn twi_Latn", "twi_Latn"),
        ("fa-AF", "pes_Arab prs_Arab", "prs_Arab"),
        ("fa", "pes_Arab prs_Arab", "pes_Arab"),
        ("iw", "heb", "heb"),
        ("de-CH-1996", "deu gsw", "deu"),
        ("German", "deu", "deu"),
        ("es-419", "spa", "spa"),
        ("", "deu", ""),
        ("--\n", "deu", ""),
    ],
)
def test_match_language_considers_aliases_scripts_and_regions(tag, codes, expected):
    assert match_language(tag, codes.split()) == expected.split()


def test_allow_other_script_applies_only_to_codes_without_a_script():
    assert match_language("sr-Latn", ["sr", "srp_Cyrl"], allow_other_script=True) == ["sr"]


def test_shorten_language_code_omits_the_implied_script():
    codes = ["deu_Latn", "zho_Hans", "zho_Hant", "pob", "ace_Arab"]
    assert list(map(shorten_language_code, codes)) == ["de", "zh", "zh-Hant", "pt-BR", "ace-Arab"]
