import random
import re
import time

import pytest

from nmt.placeholders import infer_protection_level
from nmt.placeholders.spans import find_protected_spans


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See https://a.example/x_(y)?q=1, or www.b.org.", ["https://a.example/x_(y)?q=1", "www.b.org"]),
        ("(http://a.example/wiki/京都)を見る", ["http://a.example/wiki/京都"]),
        ("詳細はhttps://a.example/xを見て", ["https://a.example/x"]),
        ("Mail a.b+c@d.example, <b>{name}</b>", ["a.b+c@d.example", "<b>", "{name}", "</b>"]),
        ("%s of %(n)d, %1$s, %.2f, {{ a b }}, ${x}", ["%s", "%(n)d", "%1$s", "%.2f", "{{ a b }}", "${x}"]),
        ('<a href="x>y" id=3>a</a><br/>', ['<a href="x>y" id=3>', "</a>", "<br/>"]),
        ("if a<b and c>d, or x < y", []),
        ("👨‍👩‍👧 🇩🇪 1️⃣ ❤️ Acme®", ["👨‍👩‍👧", "🇩🇪", "1️⃣", "❤️"]),
        ("4096, -3.5, $1,000, 50% sure, 5 mW, A4, 12:30.", ["4096", "-3.5", "$1,000", "50%", "5 mW", "A4", "12:30"]),
        (".5 100m 12kg 21st 5–10 (555) 123-4567 10€", [".5", "100m", "12kg", "5–10", "(555) 123-4567", "10€"]),
        ("%d%% %s/%s {0}{1} %name% %zu { $a } a\\nb", ["%d%%", "%s/%s", "{0}{1}", "%name%", "%zu", "{ $a }", "\\n"]),
        ("https://a.example/{id}/b 'o'neil@b.example'", ["https://a.example/{id}/b", "o'neil@b.example"]),
        ('<video controls><a @b="<"><!-- a > b -->', ["<video controls>", '<a @b="<">', "<!-- a > b -->"]),
        ("Run <code>git <b>log</b></code> or `ls`.", ["<code>git <b>log</b></code>", "`ls`"]),
        ("**a** _b_ [c](d/e_(f)) a*b*c *no [sic]", ["**", "**", "_", "_", "[", "](d/e_(f))"]),
        ("[Music][Applause], c[^d] <https://e.example>", ["[^d]", "<https://e.example>"]),
        ("[![a](b.svg)](c) d \\| \\*e", ["[![a](b.svg)](c)", "\\|", "\\*"]),
        (
            "/home/müller/a max_größe --utf8 --dry_run Lehrer_innen",
            ["/home/müller/a", "max_größe", "--utf8", "--dry_run"],
        ),
        ("In /etc/a/, ./b or C:\\c\\d, run e/setup.py.", ["/etc/a/", "./b", "C:\\c\\d", "e/setup.py"]),
        ("Set snake_case_x, call get() --force @anna", ["snake_case_x", "get()", "--force", "@anna"]),
        ("and/or, km/h, I/O/U, e.g. this -- that--so, word(s), he is.shy /a/ @ home", ["/a/"]),
        ("it&#39;s &amp; it&apos;s, but it &apos;s &quot; so", ["&#39;", "&amp;", "&apos;"]),
        ("the 3rd, 慶長5年3月, 100万, １６００年", ["1600"]),
    ],
)
def test_protected_spans_are_detected(text, expected):
    assert [span.text for span in find_protected_spans(text, "all")] == expected


@pytest.mark.parametrize(
    "text", ["/etc/hosts", "./a", "~/a", "C:\\a", "a.py", "a_b", "a()", "--ab", "@ab", "[^a]", "\\#"]
)
def test_prefilter_accepts_each_literal_in_isolation(text):
    assert [span.text for span in find_protected_spans(f"see {text} here", "markup")] == [text]


@pytest.mark.parametrize(
    "repeated_text",
    [
        "a.",
        "a@",
        "<a ",
        "{{",
        "1,",
        "%",
        "`x",
        "http://(",
        "<a b='",
        "🙂",
        "a-",
        "🇩🇪",
        "1,,",
        "1.",
        "<!--",
        "<code>",
        "](",
        "*a ",
        "%s",
        "a'",
        "a/",
        "/a",
        " /a",
        "a_",
        "[![a](",
        "<a@",
        " --a",
    ],
)
def test_span_detection_takes_linear_time(repeated_text):
    start_time = time.process_time()
    find_protected_spans(f"1 {repeated_text * 30_000}", "all")
    assert time.process_time() - start_time < 2  # a quadratic search would take minutes


def test_segmented_vietnamese_words_are_not_identifiers():
    assert [span.text for span in find_protected_spans("học_sinh gọi get_name()", "all", "vi")] == ["get_name()"]


def test_protection_level_is_inferred_from_the_corpus():
    numbers = range(100, 120)
    assert infer_protection_level((f"In {n} he left.", f"Er ging {n}.") for n in numbers) == "all"
    assert infer_protection_level((f"{n % 8 + 2} dogs", "Einige Hunde") for n in numbers) == "all"
    assert infer_protection_level((f"It cost {n}.", "negative") for n in numbers) == "none"
    assert infer_protection_level((f"{n} 7", f"7 {n}") for n in numbers) == "none"
    assert infer_protection_level((f"<b>{n}</b> men", "<b>many</b> men") for n in numbers) == "markup"


def test_prefilters_do_not_change_the_detected_spans(monkeypatch):
    rng = random.Random(0)
    fragments = [*"aZ 1５-−+#.,:/()€%年月人猫é°~_*@<>", "12", "555", " kg", "st", "www.", "org", "\ufe0f", "🙂"]
    texts = ["".join(rng.choices(fragments, k=rng.randrange(10))) + " 7" for _ in range(5000)]
    actual = [find_protected_spans(text, "all") for text in texts]
    monkeypatch.setattr("nmt.placeholders.spans.MARKUP_PREFILTER_PATTERN", re.compile(""))
    assert actual == [find_protected_spans(text, "all") for text in texts]
