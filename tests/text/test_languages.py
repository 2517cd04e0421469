import pytest

from nmt.text.languages import get_base_language, is_written_with_spaces, uses_spaces
from nmt.text.words import infer_word_segmentation


@pytest.mark.parametrize(
    ("base_language", "tags", "has_spaces"),
    [
        ("zh", "zh ZH zh-CN zh_Hans zho cmn zho_Hant Chinese", False),
        ("ja", "ja jpn ja-JP", False),
        ("th", "tha", False),
        ("ko", "kor", True),
        ("en", "eng en_US", True),
        ("de", "deu ger de-CH", True),
        ("tlh", "TLH tlh-Latn", True),
    ],
)
def test_equivalent_tags_have_same_base_language(base_language, tags, has_spaces):
    assert {(get_base_language(tag), uses_spaces(tag)) for tag in tags.split()} == {(base_language, has_spaces)}


@pytest.mark.parametrize(
    ("lang", "text", "has_spaces"),
    [
        ("zh", "猫吃鱼。", False),
        ("ja", "コーヒーをのむ。", False),
        ("th", "แมวกินปลา", False),
        ("lo", "ແມວກິນປາ", False),
        ("km", "ឆ្មាស៊ីត្រី", False),
        ("my", "ကြောင်ငါးစား", False),
        ("bo", "བོད་སྐད་", False),
        ("ko", "고양이가 먹는다.", True),
        ("hi", "बिल्ली खाती है", True),
        ("en", "The sign says 京都.", True),
    ],
)
def test_language_tag_and_script_agree_on_word_spacing(lang, text, has_spaces):
    assert uses_spaces(lang) == is_written_with_spaces([text]) == has_spaces
    assert infer_word_segmentation([text], lang) == ("spaces" if has_spaces else "split")
