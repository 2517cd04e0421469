import logging

import pytest

from nmt.errors import UserError
from tests.data.helpers import list_pairs
from tests.data.readers.test_file_formats import build_xliff_1, build_xliff_2

MEMOQ, PHRASE = 'xmlns:mq="MQXliff"', 'xmlns:m="http://www.memsource.com/mxlf/2.0"'
CONFIRMED_PAIR, TESTED_PAIR = ("yes", "ja"), ("dog", "Hund")


def build_version_1_document(target_attributes="", unit_attributes=""):
    unit = "<trans-unit {}><source>{}</source><target {}>{}</target></trans-unit>"
    return build_xliff_1(
        unit.format("", "yes", "", "ja") + unit.format(unit_attributes, "dog", target_attributes, "Hund")
    )


def build_version_2_document(segment_attributes):
    segment = "<segment {}><source>{}</source><target>{}</target></segment>"
    return build_xliff_2(
        f"<unit>{segment.format('', *CONFIRMED_PAIR)}{segment.format(segment_attributes, *TESTED_PAIR)}</unit>"
    )


UNCONFIRMED_DOCUMENTS = [
    *(
        build_version_1_document(f'state-qualifier="{qualifier}"')
        for qualifier in ("mt-suggestion", "tm-suggestion", "leveraged-mt", "fuzzy-match", "x-fuzzy-forward")
    ),
    *(
        build_version_1_document(f'state="translated" state-qualifier="rejected-{reason}"', 'approved="yes"')
        for reason in ("grammar", "inaccurate", "length", "spelling")
    ),
    *(
        build_version_1_document(f'state="{state}"')
        for state in ("rejected", "x-rejected", "mt-suggestion", "needs-l10n", "needs-review-translation")
    ),
    build_version_1_document('state="translated" state-qualifier="mt-suggestion"'),
    *(build_version_1_document("", f'{MEMOQ} mq:status="{status}"') for status in ("Rejected", "MachineTranslated")),
    build_version_1_document("", f'{MEMOQ} mq:status="PreTranslated" mq:percent="85"'),
    build_version_1_document("", f'{PHRASE} m:confirmed="0"'),
    build_version_2_document('state="initial"'),
    build_version_2_document('state="translated" subState="nmt:machine-translation"'),
    build_version_2_document('state="reviewed" subState="tool:rejected"'),
]
CONFIRMED_DOCUMENTS = [
    *(
        build_version_1_document(f'state="{state}"')
        for state in ("translated", "needs-adaptation", "needs-review-adaptation")
    ),
    *(
        build_version_1_document(f'state="{state}" state-qualifier="mt-suggestion"')
        for state in ("final", "signed-off")
    ),
    *(
        build_version_1_document(f'state-qualifier="{qualifier}"')
        for qualifier in ("exact-match", "id-match", "leveraged-tm")
    ),
    build_version_1_document('state="translated" state-qualifier="fuzzy-match"'),
    build_version_1_document('state-qualifier="leveraged-mt"', 'approved="yes"'),
    build_version_1_document("", f'{MEMOQ} mq:status="ManuallyConfirmed"'),
    build_version_1_document("", f'{MEMOQ} mq:status="PreTranslated" mq:percent="101"'),
    build_version_1_document("", f'{PHRASE} m:confirmed="1"'),
    build_version_2_document('state="translated" subState="mt:edited"'),
    build_version_2_document('state="reviewed" subState="nmt:machine-translation"'),
]


@pytest.mark.parametrize("document", UNCONFIRMED_DOCUMENTS, ids=range(len(UNCONFIRMED_DOCUMENTS)))
def test_an_unconfirmed_target_is_skipped_and_counted_unless_requested(write_file, load_data_splits, caplog, document):
    caplog.set_level(logging.INFO, "nmt")
    write_file("a.xlf", document)
    assert list_pairs(load_data_splits("a.xlf", valid="a.xlf").train) == [CONFIRMED_PAIR]
    assert "Skipped 1 untranslated or unconfirmed units of the training data" in caplog.text
    location = {"path": "a.xlf", "include_unconfirmed": True}
    assert list_pairs(load_data_splits(location, valid="a.xlf").train) == [CONFIRMED_PAIR, TESTED_PAIR]


@pytest.mark.parametrize("document", CONFIRMED_DOCUMENTS, ids=range(len(CONFIRMED_DOCUMENTS)))
def test_a_confirmed_target_is_read(write_file, read_corpus, document):
    write_file("a.xlf", document)
    assert read_corpus("a.xlf") == [CONFIRMED_PAIR, TESTED_PAIR]


def test_confirmation_level_is_read_per_trados_segment(write_file, read_corpus):
    levels = ["Draft", "Translated", "RejectedTranslation", "ApprovedTranslation", "RejectedSignOff", "ApprovedSignOff"]
    markers = "".join(f'<mrk mtype="seg" mid="{index}">{level}</mrk>' for index, level in enumerate(levels))
    definitions = "".join(f'<sdl:seg id="{index}" conf="{level}"/>' for index, level in enumerate(levels))
    unit = (
        f'<trans-unit xmlns:sdl="http://sdl.com/FileTypes/SdlXliff/1.0"><source>a</source><seg-source>{markers}'
        f"</seg-source><target>{markers}</target><sdl:seg-defs>{definitions}</sdl:seg-defs></trans-unit>"
    )
    write_file("a.sdlxliff", build_xliff_1(unit))
    assert [source for source, _ in read_corpus("a.sdlxliff")] == [
        "Translated",
        "ApprovedTranslation",
        "ApprovedSignOff",
    ]


def test_a_file_with_only_unconfirmed_targets_raises_and_names_the_option(write_file, read_corpus):
    write_file(
        "a.xlf", build_xliff_2('<unit><segment state="initial"><source>a</source><target>b</target></segment></unit>')
    )
    with pytest.raises(UserError, match="include_unconfirmed: true"):
        read_corpus("a.xlf")
