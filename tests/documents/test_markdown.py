import random

import pytest

from nmt.documents import get_document_format

CASES = {
    "---\ntitle: a\n---\n# b #\n": "---\ntitle: a\n---\n# «b» #\n",
    "---\na\n\n---\n": "---\n«a»\n\n---\n",
    "a\nb  \nc\\\nd\n===\n": "«a b»  \n«c»\\\n«d»\n===\n",
    "> a\n> a\n>\n> [!NOTE]\n> b\n": "> «a a»\n>\n> [!NOTE]\n> «b»\n",
    "1. a\n   a\n- [ ] b\n  * [x] c\n": "1. «a a»\n- [ ] «b»\n  * [x] «c»\n",
    "```py\na\n\nb\n```\n\n    c\n\n- d\n  ~~~\n  e\n": "```py\na\n\nb\n```\n\n    c\n\n- «d»\n  ~~~\n  e\n",
    "| a | a |\n|---|:-:|\n| b \\| c | |\n": "| «a» | «a» |\n|---|:-:|\n| «b \\| c» | |\n",
    "[a]: ./b.md\n\n[^c]: d e\n": "[a]: ./b.md\n\n[^c]: «d e»\n",
    "<!--\na\n-->\n<p>\n  b\n</p>\n": "<!--\na\n-->\n«<p>»\n  «b»\n«</p>»\n",
    "1. 1\n\n## #a\n": "1. «1»\n\n## «#a»\n",
    "a\r\nb": "«a b»",
    "<p>\n<img\n  alt='a'\n/>\nb\n<pre>\nc\n</pre>\n": "«<p>»\n<img\n  alt='a'\n/>\n«b»\n<pre>\nc\n</pre>\n",
    "\ufeff---\n# a\nb: c\n---\nd\n": "---\n# a\nb: c\n---\n«d»\n",
    "a\n$$\nb\n$$\n::: tip\nc\n:::\n": "«a»\n$$\nb\n$$\n::: tip\n«c»\n:::\n",
    "[A] [a][] [b][a] [c] `[a]` [a](d)\n\n[a]: e\n": "«[A][A] [a][a] [b][a] [c] `[a]` [a](d)»\n\n[a]: e\n",
    "[![a][b]][c]\n\n[b]: d\n[c]: e\n": "«[![a][b]][c]»\n\n[b]: d\n[c]: e\n",
    "": "",
}


def quote_segments(text, source_lang="en"):
    document = get_document_format("markdown").parse(text.encode(), (source_lang, "de"))
    return document.render([f"«{segment}»" for segment in document.segments]).decode()


@pytest.mark.parametrize(("document", "expected"), CASES.items())
def test_only_prose_is_replaced(document, expected):
    assert quote_segments(document) == expected


def test_random_documents_preserve_all_letters():
    rng, fragments = random.Random(0), [*"ab\n\n\n\t|\\\r\x0c", "> ", "- ", "# ", "  ", "```", "|-|\n", "[x] ", "<p>"]
    for _ in range(500):
        document = "".join(rng.choices(fragments, k=rng.randrange(25)))
        assert [*filter(str.isalpha, quote_segments(document))] == [*filter(str.isalpha, document)], repr(document)


def test_wrapped_lines_are_joined_without_spaces_in_chinese():
    assert quote_segments("猫\n鱼\n", "zh") == "«猫鱼»\n"


def test_encoding_applies_to_documents_without_byte_order_mark():
    document = get_document_format("markdown").parse("# Grüße".encode("cp1252"), ("de", "en"), encoding="windows-1252")
    assert document.segments == ["Grüße"]
