import subprocess
import sys
import warnings
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.image import imread

from nmt.alignment import GoldAlignment
from nmt.errors import UserError
from nmt.visualization import fonts
from nmt.visualization.figures import save_figure
from nmt.visualization.heatmap import HeatmapOverlay, format_token_labels, plot_attention_heads, plot_heatmap


def save_heatmap(path, *arguments, **options):
    save_figure(path, plot_heatmap(*arguments, **options))


def test_weight_is_drawn_at_the_intersection_of_its_labels():
    weights = np.zeros((2, 3))
    weights[0, 2] = 1
    figure = plot_heatmap(weights, ["a", "b", "c"], ["x", "y"])
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1, :, 0]
    centers = {text.get_text(): text.get_window_extent().get_points().mean(0) for text in figure.axes[0].texts}
    dark_cells = [(y, x) for y in "xy" for x in "abc" if pixels[int(centers[y][1]), int(centers[x][0])] < 100]
    assert dark_cells == [("x", "c")]


def test_colorbar_has_a_label_and_the_colormap_of_the_cells():
    cells, colorbar = plot_heatmap(np.eye(2), "ab", "xy", colorbar_label="link probability").axes
    assert [text.get_text() for text in colorbar.texts] == ["1", "0", "link probability"]
    colors = [axes.images[0].to_rgba(axes.images[0].get_array())[[0, -1], 0] for axes in (cells, colorbar)]
    np.testing.assert_array_equal(*colors)


def test_overlay_is_drawn_at_its_cell_coordinates():
    windows = np.array([[1, 1, 0], [0, 1, 1]], dtype=bool)
    overlay = HeatmapOverlay([(2, 0)], GoldAlignment(frozenset({(0, 1)}), frozenset({(0, 1), (2, 1)})), windows)
    (axes,) = plot_heatmap(np.zeros((2, 3)), ["a", "b", "c"], ["x", "y"], overlay=overlay).axes
    outline, sure, possible = axes.collections
    assert axes.lines[0].get_xydata().tolist() == [[2, 0]]
    for boxes, center in ((sure, (0, 1)), (possible, (2, 1))):
        np.testing.assert_allclose([path.vertices[:4].mean(axis=0) for path in boxes.get_paths()], [center], atol=1e-9)
    vertical_edges = {(x, (y + y_end) / 2) for (x, y), (x_end, y_end) in outline.get_segments() if x == x_end}
    assert vertical_edges == {(-0.5, 0), (1.5, 0), (0.5, 1), (2.5, 1)}
    assert len(outline.get_segments()) == 10


def test_head_grid_has_a_titled_panel_per_head():
    weights = np.random.default_rng(0).random((2, 2, 3, 1, 2))
    panels = {axes.texts[-1].get_text(): axes for axes in plot_attention_heads(weights, ["a", "b"], ["x"]).axes}
    assert len(panels) == 12
    np.testing.assert_array_equal(panels["layer 1, hop 0, head 2"].images[0].get_array(), weights[1, 0, 2])


def test_pdf_is_reproducible_and_embeds_truetype(tmp_path):
    for name in "ab":
        save_heatmap(tmp_path / f"{name}.pdf", np.eye(1), ["$$"], ["كلب"])
    assert (tmp_path / "a.pdf").read_bytes() == (tmp_path / "b.pdf").read_bytes()
    assert b"/CIDFontType2" in (tmp_path / "a.pdf").read_bytes()


def test_token_labels_mark_word_internal_subwords():
    assert format_token_labels(["▁snow", "board", ".", "▁", "4", "</s>"]) == [
        "snow",
        "·board",
        ".",
        "␣",
        "4",
        "</s>",
    ]
    assert format_token_labels(["▁我", "喜欢"]) == ["我", "喜欢"]
    assert format_token_labels(["plain", "words"]) == ["plain", "words"]


def test_mathtext_markup_and_control_characters_render_literally(tmp_path):
    tokens = ["$$", "$x^2$", "</s>", "&", "\x01"]
    save_heatmap(tmp_path / "map.svg", np.eye(5), tokens, tokens, title="$$ <b>")
    texts = {element.text for element in ElementTree.parse(tmp_path / "map.svg").iterfind(".//{*}text")}
    assert texts == {"$$", "$x^2$", "</s>", "&", r"\x01", "$$ <b>"}


@pytest.mark.parametrize("label_count", [5, 80, 500])
def test_labels_are_legible_and_do_not_overlap(label_count):
    figure = plot_heatmap(np.ones((label_count, 1)), ["a"], ["Äg"] * label_count)
    _, *rows = figure.axes[0].texts
    boxes = [text.get_window_extent() for text in rows]
    assert len(rows) >= min(label_count, 80)
    assert min(text.get_size() for text in rows) >= 7
    assert all(upper.y0 >= lower.y1 - 1 for upper, lower in pairwise(boxes))


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (1, 1), (500, 500)])
def test_image_size_is_bounded(tmp_path, rows, columns):
    path = tmp_path / "map.PNG"
    save_heatmap(path, np.eye(rows, columns), ["long" * 50] * columns, ["a"] * rows, title="word " * 999)
    assert max(imread(path).shape) < 2000


def test_invalid_format_or_shape_raises(tmp_path):
    with pytest.raises(UserError, match=r"\.png, \.svg or \.pdf"):
        save_heatmap(tmp_path / "map.bmp", np.eye(1), ["a"], ["b"])
    with pytest.raises(ValueError, match="target, source"):
        save_heatmap(tmp_path / "map.png", np.ones((2, 1)), ["a", "b"], ["c"])
    assert not list(tmp_path.iterdir())


def test_font_missing_from_the_matplotlib_cache_is_used(monkeypatch):
    if len(fonts.select_font_families("猫ね")) == 1:
        pytest.skip("no CJK font is installed")
    bundled_fonts = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", bundled_fonts)
    fonts._list_installed_families.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as missing_glyphs:
        plot_heatmap(np.eye(2), ["▁猫", "ね"], ["▁cat", "这"]).get_tightbbox()
    assert not missing_glyphs


def test_missing_font_warning_is_logged_once(tmp_path, monkeypatch, caplog, recwarn):
    monkeypatch.setattr(fonts, "_list_installed_families", frozenset)
    monkeypatch.setattr(fonts, "_reported_fonts", set())
    for token in "猫狗":
        save_heatmap(tmp_path / "map.png", np.eye(1), [token], ["pet"])
    assert len(caplog.messages) == 1
    assert "fonts-noto-cjk" in caplog.text
    assert not recwarn


def test_large_dependencies_are_imported_lazily():
    script = """
import sys, numpy
import nmt.cli.evaluate, nmt.evaluation, nmt.visualization.alignment_html, nmt.visualization.tables
assert not {"matplotlib", "sacrebleu", "jinja2", "torch"} & set(sys.modules)
nmt.visualization.heatmap.plot_heatmap(numpy.eye(1), ["a"], ["b"])
assert "matplotlib.pyplot" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
