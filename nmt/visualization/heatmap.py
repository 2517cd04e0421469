"""Attention heatmaps, with a row per target word or token and a column per source word or token."""

from __future__ import annotations

import math
import textwrap
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from nmt.tokenization import SPACE_MARKER
from nmt.visualization.escaping import escape_control_characters
from nmt.visualization.figures import COLORS, DOTS_PER_INCH, create_figure
from nmt.visualization.fonts import select_font_families

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CELL_SIZE, SMALL_CELL_SIZE = 0.28, 0.15  # maximum cell size in inches; the small size is for per-head panels
PANEL_GAP = 0.16
MAX_SIDE_LENGTH = 14.0
MAX_FONT_SIZE, MIN_FONT_SIZE = 11.0, 7.0  # points
LABEL_GAP = 4.0  # points between the grid and its labels
LINE_HEIGHT = 1.25
MAX_LABEL_LENGTH = 24  # characters
GOLD_COLOR, WINDOW_COLOR = COLORS[1], COLORS[2]
ATTENTION_LABEL, LINK_PROBABILITY_LABEL = "attention weight", "link probability"  # colorbar labels
COLORBAR_WIDTH, COLORBAR_HEIGHT = 0.1, 1.4  # inches


class GoldLinks(Protocol):
    """Reference alignment links as (source index, target index). `possible` is a superset of `sure`."""

    @property
    def sure(self) -> frozenset[tuple[int, int]]: ...

    @property
    def possible(self) -> frozenset[tuple[int, int]]: ...


class HeatmapOverlay(NamedTuple):
    """Annotations drawn over the cells of a heatmap."""

    links: Sequence[tuple[int, int]] = ()  # (source index, target index); drawn as dots
    gold: GoldLinks | None = None  # drawn as boxes, dotted for a possible link
    windows: np.ndarray | None = None  # (target, source) mask of the local attention windows; drawn as an outline


EMPTY_OVERLAY = HeatmapOverlay()


def plot_heatmap(
    weights: np.ndarray,
    source: Sequence[str],
    target: Sequence[str],
    title: str = "",
    overlay: HeatmapOverlay = EMPTY_OVERLAY,
    colorbar_label: str = "",
) -> Figure:
    """Return a heatmap of `weights` (target, source), labeled with the tokens `source` and `target`.

    `overlay` is drawn over the cells. A non-empty `colorbar_label` adds a colorbar.
    """
    width, height = (min(CELL_SIZE * max(len(labels), 1), MAX_SIDE_LENGTH) for labels in (source, target))
    figure = create_figure(width, height, compute_dpi(width, height))
    draw_heatmap(figure.add_axes((0, 0, 1, 1)), weights, source, target, title, overlay)
    if colorbar_label:
        colorbar_height = min(COLORBAR_HEIGHT / height, 1)
        _draw_colorbar(
            figure.add_axes((1 + PANEL_GAP / width, 1 - colorbar_height, COLORBAR_WIDTH / width, colorbar_height)),
            colorbar_label,
        )
    return figure


def _draw_colorbar(axes: Axes, label: str) -> None:
    _draw_cells(axes, np.linspace(1, 0, 64)[:, None], EMPTY_OVERLAY)
    draw_text = partial(axes.text, transform=axes.transAxes, size=8, color="0.3")
    draw_text(1.4, 1, "1", va="top")
    draw_text(1.4, 0, "0", va="bottom")
    draw_text(2.4, 0.5, label, va="center", rotation=90)


def plot_attention_heads(
    weights: np.ndarray,
    source: Sequence[str],
    target: Sequence[str],
    title: str = "",
    gold: GoldLinks | None = None,
    windowed: bool = False,
) -> Figure:
    """Return a grid of heatmaps of `weights` (layers, hops, heads, target, source).

    The grid has a row per layer and hop and a column per head. `windowed` outlines the nonzero weights.
    """
    layer_count, hop_count, head_count = weights.shape[:3]
    row_count = layer_count * hop_count
    width, height = (
        min(SMALL_CELL_SIZE * max(len(labels), 8), 2 * MAX_SIDE_LENGTH / panel_count)
        for labels, panel_count in ((source, head_count), (target, row_count))
    )
    figure_size = head_count * (width + PANEL_GAP), row_count * (height + 2 * PANEL_GAP)
    figure = create_figure(*figure_size, compute_dpi(*figure_size))
    for row, (layer, hop) in enumerate(np.ndindex(layer_count, hop_count)):
        for head, head_weights in enumerate(weights[layer, hop]):
            axes = figure.add_axes(
                (head / head_count, 1 - (row + 1) / row_count, width / figure_size[0], height / figure_size[1])
            )
            panel_title = f"layer {layer}{f', hop {hop}' if hop_count > 1 else ''}, head {head}"
            _draw_cells(axes, head_weights, HeatmapOverlay(gold=gold, windows=head_weights > 0 if windowed else None))
            _draw_labels(axes, source if row == 0 else [], target if head == 0 else [], panel_title)
    figure.text(
        0,
        -2 * PANEL_GAP / figure_size[1],
        wrap_caption(title, 72 * figure_size[0]),
        va="top",
        **get_font_options(title),
    )
    return figure


def draw_heatmap(
    axes: Axes,
    weights: np.ndarray,
    source: Sequence[str],
    target: Sequence[str],
    title: str = "",
    overlay: HeatmapOverlay = EMPTY_OVERLAY,
    vertical_labels: bool = False,
    row_labels: bool = True,
) -> None:
    """Draw `weights` (target, source) and its labels on `axes`. White is 0 and the darkest blue is 1.

    `vertical_labels` stacks the characters of column labels. `row_labels=False` omits the labels `target`.
    """
    if weights.shape != (len(target), len(source)):
        raise ValueError(
            f"weights must have shape (target, source) = {len(target), len(source)}, but has {weights.shape}."
        )
    _draw_cells(axes, weights, overlay)
    _draw_labels(axes, source, target if row_labels else [], title, vertical_labels)


def _draw_cells(axes: Axes, weights: np.ndarray, overlay: HeatmapOverlay) -> None:
    from matplotlib.collections import LineCollection, PolyCollection

    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color("0.7")
    if not weights.size:
        return
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.autoscale(False)
    cell_size = min(_get_size_in_points(axes) / weights.shape[::-1])
    line_width = min(cell_size / 10, 1.4)
    if overlay.windows is not None:
        axes.add_collection(
            LineCollection(_compute_outline(overlay.windows), colors=WINDOW_COLOR, linewidths=line_width)
        )
    if overlay.gold:
        corners = 0.42 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
        for links, line_style in ((overlay.gold.sure, "solid"), (overlay.gold.possible - overlay.gold.sure, "dotted")):
            boxes = [corners + link for link in sorted(links)]
            axes.add_collection(PolyCollection(boxes, fc="none", ec=GOLD_COLOR, lw=line_width, linestyles=line_style))
    if overlay.links:
        axes.plot(*zip(*overlay.links, strict=True), "o", ms=cell_size / 4, mfc="white", mec="0.2", mew=line_width / 3)


def _compute_outline(mask: np.ndarray) -> list[list[tuple[float, float]]]:
    """Return the line segments between the True and False cells of `mask` (rows, columns)."""
    padded_mask = np.pad(mask, 1)
    vertical_edges, horizontal_edges = (np.argwhere(np.diff(padded_mask, axis=axis)) for axis in (1, 0))
    return [
        *([(x - 0.5, y - 1.5), (x - 0.5, y - 0.5)] for y, x in vertical_edges),
        *([(x - 1.5, y - 0.5), (x - 0.5, y - 0.5)] for y, x in horizontal_edges),
    ]


def _draw_labels(
    axes: Axes, source: Sequence[str], target: Sequence[str], title: str, vertical_labels: bool = False
) -> None:
    column_labels, target_labels = format_token_labels(source), format_token_labels(target)
    # Text artists render much faster than axis ticks.
    draw_text: Callable[..., object] = partial(
        axes.text, transform=axes.transAxes, **get_font_options("".join([*column_labels, *target_labels, title]))
    )
    draw_label = partial(draw_text, va="center_baseline", rotation_mode="anchor")
    width, height = _get_size_in_points(axes)
    font_size, visible_indices = _fit_labels(len(column_labels), width)
    for x in visible_indices:
        position = (x + 0.5) / len(column_labels), 1 + LABEL_GAP / height
        if vertical_labels or all(unicodedata.east_asian_width(character) in "WF" for character in column_labels[x]):
            draw_text(
                *position, "\n".join(column_labels[x]), size=font_size, ha="center", va="bottom"
            )  # vertical writing
        else:
            draw_label(*position, column_labels[x], size=font_size, rotation=90)
    font_size, visible_indices = _fit_labels(len(target_labels), height)
    for y in visible_indices:
        draw_label(-LABEL_GAP / width, 1 - (y + 0.5) / len(target_labels), target_labels[y], size=font_size, ha="right")
    if title:
        draw_text(0, -1.5 * LABEL_GAP / height, wrap_caption(title, width), size=10, va="top")


def get_font_options(text: str) -> dict[str, Any]:
    """Return matplotlib text properties for `text`.

    The generic family is the fallback of SVG viewers. `parse_math` is off, because "$$" is invalid mathtext.
    """
    return {"fontfamily": [*select_font_families(text), "sans-serif"], "parse_math": False}


def wrap_caption(title: str, width: float) -> str:
    return textwrap.fill(escape_control_characters(title), max(int(width / 6), 40), max_lines=3, placeholder="…")


def compute_dpi(width: float, height: float) -> int:
    """Return the DPI for a figure of `width` by `height` inches. Larger figures get less, to limit the file size."""
    return int(np.clip(1500 / max(width, height), DOTS_PER_INCH, 2 * DOTS_PER_INCH))


def _get_size_in_points(axes: Axes) -> np.ndarray:
    """Return the (width, height) of `axes` in points."""
    return np.array(axes.bbox.size) * 72 / axes.figure.dpi


def format_token_labels(tokens: Sequence[str]) -> list[str]:
    """Return display labels for `tokens`: space markers are removed, and word-internal tokens get a leading dot.

    ["▁snow", "board", "."] -> ["snow", "·board", "."]
    """
    has_space_markers = any(token.startswith(SPACE_MARKER) for token in tokens)
    labels = []
    for previous_token, token in zip(["", *tokens], tokens, strict=False):
        label = escape_control_characters(token.replace(SPACE_MARKER, " ").strip()) or "␣"
        if has_space_markers and _is_word_character(previous_token[-1:]) and _is_word_character(token[:1]):
            label = f"·{label}"
        labels.append(label if len(label) <= MAX_LABEL_LENGTH else f"{label[: MAX_LABEL_LENGTH - 1]}…")
    return labels


def _is_word_character(character: str) -> bool:
    """Return whether `character` is a letter, mark or digit. Han and kana are excluded: they have no word spacing."""
    if not character or unicodedata.east_asian_width(character) == "W":
        return False
    return unicodedata.category(character)[0] in "LMN"


def _fit_labels(label_count: int, axis_length: float) -> tuple[float, range]:
    """Return the font size and the indices of the labels to draw, for `label_count` labels in `axis_length` points."""
    available_size = axis_length / max(label_count, 1) / LINE_HEIGHT
    font_size = min(max(available_size, MIN_FONT_SIZE), MAX_FONT_SIZE)
    return font_size, range(0, label_count, math.ceil(font_size / available_size))
