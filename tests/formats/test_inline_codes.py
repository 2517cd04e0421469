import random

import pytest
from lxml import etree

from nmt.formats.inline_codes import PLACEHOLDER_PATTERN, InlineCodes, strip_inline_codes


def parse_segment(inner_xml):
    return etree.fromstring(f"<seg>{inner_xml}</seg>")


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ('<g id="7">a</g><x id="3"/>', '<x id="3"/><g id="7">b</g>', ("<g1>a</g1><x2/>", "<x2/><g1>b</g1>")),
        ('<bx id="1" rid="r"/>a<ex id="2" rid="r"/>', '<ph id="9"/>b', ("<g1>a</g1>", "<x2/>b")),
        ('<sc id="1"/>a<ec startRef="1"/>', '<pc id="1">b</pc>', ("<g1>a</g1>", "<g1>b</g1>")),
        (
            '<bpt i="1">[b]</bpt>a<ept i="1">[/b]</ept><ph>[br]</ph>',
            '<ph>[br]</ph><bpt i="4">[b]</bpt>b<ept i="4">[/b]</ept>',
            ("<g1>a</g1><x2/>", "<x2/><g1>b</g1>"),
        ),
        ('<sc id="1"/>a<sc id="2"/>b<ec startRef="1"/>c<ec startRef="2"/>', "", ("<g1>a<x2/>b</g1>c<x3/>", "")),
        ('<sc id="1"/><pc id="2">a<ec startRef="1"/></pc>', "", ("<x1/><g2>a<x3/></g2>", "")),
        ('&lt;g1> <x id="1"/>', '<x id="1"/>', ("<g1> <x2/>", "<x2/>")),
        ('<mrk mtype="term">a</mrk><!-- b --> <mrk translate="no">c</mrk>', "\n  d\n  e\n", ("a <x1/>", "d e")),
    ],
)
def test_code_has_same_id_in_source_and_target(source, target, expected):
    codes = InlineCodes(parse_segment(source))
    assert (codes.source, codes.read_target(parse_segment(target))) == expected


def generate_markup(rng, depth=0):
    templates = [
        "word ",
        "&lt;&amp;",
        '<x id="{0}"/>',
        '<ph id="{0}">[i]</ph>',
        '<sc id="{0}"/>',
        '<ec startRef="{0}"/>',
    ]
    fragments = [template.format(rng.randint(1, 3)) for template in rng.choices(templates, k=4)]
    if depth < 2:
        fragments.insert(rng.randint(0, 4), f'<g id="g{depth}">{generate_markup(rng, depth + 1)}</g>')
    return "".join(fragments)


@pytest.mark.parametrize("seed", range(50))
def test_placeholders_are_well_nested_and_round_trip(seed):
    source, target = parse_segment(generate_markup(random.Random(seed))), parse_segment("")
    codes = InlineCodes(source)
    parse_segment("".join(PLACEHOLDER_PATTERN.findall(codes.source)))  # parses only if well nested
    codes.write_target(codes.source, target)
    assert etree.tostring(target) == etree.tostring(source)


def test_write_target_replaces_placeholders_with_codes():
    target = parse_segment("")
    InlineCodes(parse_segment('<g id="a" ctype="bold">big</g> dog<x id="b"/>')).write_target(
        "<x2/>chien <g1>gros</g1> <x9/>", target
    )
    assert etree.tostring(target) == b'<seg><x id="b"/>chien <g id="a" ctype="bold">gros</g> &lt;x9/&gt;</seg>'


def test_strip_inline_codes_preserves_word_boundaries():
    assert strip_inline_codes("<g1>W</g1>ord<x2/>next <x3/>one<x4/>. a<b") == "Word next one. a<b"
