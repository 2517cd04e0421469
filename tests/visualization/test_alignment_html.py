"""Tests of the HTML alignment report in headless Chromium."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from nmt.alignment import GoldAlignment
from nmt.translation import Aligner, save_page

PAIRS = [
    ("The snowboarder has seen a dog.", "Der Snowboarder hat einen Hund gesehen."),
    ("</script><script>document.title='x'</script> <!-- $x$", '<img src=x onerror="alert(1)"> &amp; 猫 كلب'),
    ("", ""),
]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def alignments(training_result):
    return Aligner.load(training_result.output).align(PAIRS)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request.url.startswith("file:") or errors.append(request.url))
    yield page
    page.close()
    assert not errors


def open_report(page, directory, alignments, gold=None):
    save_page(directory / "page.html", alignments, gold)
    page.goto((directory / "page.html").as_uri())
    wait_for_line(page, 1)


def wait_for_line(page, line_number):
    page.wait_for_selector(f'body[data-line="{line_number}"]')


def get_displayed_matrix(page):
    return np.array(page.evaluate("getSelectedMatrix().values"))


def test_report_displays_the_matrices_of_the_alignment(page, alignments, tmp_path):
    base_alignment = alignments[0]
    rng = np.random.default_rng(0)
    extra_attention = rng.dirichlet(
        np.ones(len(base_alignment.source_tokens)), (2, 3, len(base_alignment.target_tokens))
    )
    open_report(
        page,
        tmp_path,
        [replace(base_alignment, attention=base_alignment.attention | {"cross.1": extra_attention}, windowed=True)],
    )
    np.testing.assert_allclose(get_displayed_matrix(page), base_alignment.probabilities, atol=0.005)
    page.select_option("#matrix-type", "cross")
    np.testing.assert_allclose(
        get_displayed_matrix(page), base_alignment.pool_to_words(extra_attention.mean(axis=(0, 1)), "cross"), atol=0.02
    )
    page.select_option("#hop", "1")
    page.select_option("#head", "2")
    page.check("#tokens")
    np.testing.assert_allclose(get_displayed_matrix(page), extra_attention[1, 2], atol=0.005)
    page.select_option("#layer", "0")
    assert page.is_hidden("#hop")
    np.testing.assert_allclose(get_displayed_matrix(page), base_alignment.attention["cross.0"][0, 2], atol=0.005)
    for attention_type, tokens in {
        "encoder": base_alignment.source_tokens,
        "decoder": base_alignment.target_tokens,
    }.items():
        page.select_option("#matrix-type", attention_type)
        np.testing.assert_allclose(
            get_displayed_matrix(page), base_alignment.attention[f"{attention_type}.0"][0, 2], atol=0.005
        )
        assert page.locator(".rows .word").count() == page.locator(".columns .word").count() == len(tokens)


@pytest.mark.parametrize("windowed", [False, True])
def test_word_rows_sum_to_one_in_the_viewer(page, alignments, tmp_path, windowed):
    base_alignment, rng = alignments[0], np.random.default_rng(0)
    attention = {}
    for name in ("cross.0", "encoder.0", "decoder.0"):
        query_count, key_count = base_alignment.attention[name].shape[-2:]
        weights = 0.01 * rng.dirichlet(np.ones(key_count), (1, 1, query_count))  # each is below one quantization step
        weights[..., 0 if name == "decoder.0" else -1] += 0.99
        attention[name] = weights
    alignment = replace(base_alignment, attention=attention, windowed=windowed)
    open_report(page, tmp_path, [alignment])
    for attention_type, special_token in {"cross": "</s>", "encoder": "</s>", "decoder": "<s>"}.items():
        page.select_option("#matrix-type", attention_type)
        np.testing.assert_allclose(get_displayed_matrix(page).sum(axis=1), 1, atol=1e-6)
        np.testing.assert_allclose(
            get_displayed_matrix(page), alignment.pool_to_words(attention[f"{attention_type}.0"])[0, 0], atol=0.01
        )
        assert page.locator(".columns .word").last.text_content() == special_token
        assert get_displayed_matrix(page).all() or not windowed


def test_hovering_over_a_word_or_cell_updates_the_status(page, alignments, tmp_path):
    probabilities = np.eye(6)[[0, 1, 2, 4, 5, 3]]  # (target words, source words)
    links = [(int(source), int(target)) for target, source in np.argwhere(probabilities)]
    alignment = replace(alignments[0], probabilities=probabilities, links=links)
    open_report(page, tmp_path, [alignment], [GoldAlignment(frozenset({(3, 5)}), frozenset({(3, 5), (2, 5)}))])
    get_status = lambda: page.text_content("#status").translate({0x2068: None, 0x2069: None})  # noqa: E731
    column, row = (page.locator(".word", has_text=word).first.bounding_box() for word in ("seen", "gesehen."))
    page.mouse.move(column["x"] + column["width"] / 2, row["y"] + row["height"] / 2)
    assert get_status().startswith("seen – gesehen.: ")
    page.select_option("#view", "bipartite")
    assert page.locator("line").count() == len(links) + 1
    page.hover(".rows .word >> text=Hund")
    assert get_status().startswith("Hund: dog. ")
    assert page.locator("line:not(.dimmed)").count() == sum(target == 4 for _, target in links)


def test_navigation_works_and_markup_is_displayed_literally(page, alignments, tmp_path):
    open_report(page, tmp_path, alignments)
    page.keyboard.press("ArrowRight")
    wait_for_line(page, 2)
    assert (page.text_content("#source"), page.text_content("#target")) == PAIRS[1]
    assert page.locator(".columns .word").all_text_contents() == PAIRS[1][0].split()
    assert page.title() == "Alignments" and not page.locator("img").count()
    page.click("#next")
    wait_for_line(page, 3)
    page.select_option("#view", "bipartite")
    assert page.is_disabled("#next")


def test_only_the_current_sentence_is_rendered(page, alignments, tmp_path):
    open_report(page, tmp_path, alignments[:1] * 1000)
    page.fill("#sentence-number", "1000")
    page.keyboard.press("Enter")
    wait_for_line(page, 1000)
    assert page.locator(".word").count() == 12


def test_alignment_renders_in_a_notebook_iframe(page, alignments):
    page.set_content(alignments[1]._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("body[data-line]").wait_for()
    assert frame.locator("#target").text_content() == PAIRS[1][1]
