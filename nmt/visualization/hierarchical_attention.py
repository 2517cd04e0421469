"""Attention weights over structured sources (hierarchies, documents and images), with array export and plots."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nmt.inputs.images import read_image
from nmt.tokenization import SPACE_MARKER
from nmt.visualization.escaping import escape_control_characters
from nmt.visualization.figures import create_figure
from nmt.visualization.heatmap import (
    CELL_SIZE,
    MAX_SIDE_LENGTH,
    compute_dpi,
    draw_heatmap,
    get_font_options,
    wrap_caption,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NARROW_CELL_SIZE, PANEL_GAP = 0.13, 0.3  # inches
FONT_SIZE, LINE_HEIGHT, COLUMN_WIDTH, TEXT_WIDTH = 10.0, 17.0, 44.0, 520.0  # points
PANEL_SIZE = 1.7  # inches
PANELS_PER_ROW, PANEL_PIXELS = 6, 256


@dataclass(frozen=True, eq=False)
class HierarchicalAttention:
    """Two-level attention weights over groups and their members: sentences and tokens, or words and characters."""

    names: tuple[str, str]  # the panel titles of the two levels
    queries: list[str]
    groups: list[str]
    members: list[list[str]]
    outer: np.ndarray  # (queries, groups)
    inner: np.ndarray  # (queries, members of all groups); the weights in a group sum to its `outer` weight

    def to_arrays(self) -> dict[str, np.ndarray]:
        return _flatten_groups(self.members) | {
            "queries": np.array(self.queries),
            "outer": self.outer,
            "inner": self.inner,
        }

    def figure(self, title: str = "") -> Figure:
        members = list(chain(*self.members))
        are_characters = all(len(member) == 1 for member in members)
        outer_width, inner_width, height = (
            min(cell_size * max(len(labels), 3), MAX_SIDE_LENGTH)
            for cell_size, labels in (
                (CELL_SIZE, self.groups),
                (NARROW_CELL_SIZE if are_characters else CELL_SIZE, members),
                (CELL_SIZE, self.queries),
            )
        )
        width = outer_width + PANEL_GAP + inner_width
        figure = create_figure(width, height, compute_dpi(width, height))
        draw_heatmap(
            figure.add_axes((0, 0, outer_width / width, 1)), self.outer, self.groups, self.queries, self.names[0]
        )
        axes = figure.add_axes((1 - inner_width / width, 0, inner_width / width, 1))
        inner_title = f"{self.names[1]}. {title}" if title else self.names[1]
        draw_heatmap(
            axes, self.inner, members, self.queries, inner_title, vertical_labels=are_characters, row_labels=False
        )
        for end in np.cumsum([len(group) for group in self.members])[:-1]:
            axes.axvline(end - 0.5, color="0.6", linewidth=0.6)
        return figure


@dataclass(frozen=True, eq=False)
class DocumentAttention:
    """Attention weights of each query over the sentences of a document, and optionally over their tokens."""

    queries: list[str]  # query labels, such as the hops of a memory network
    sentences: list[list[str]]  # the tokens of each sentence
    outer: np.ndarray  # (queries, sentences)
    inner: np.ndarray | None  # (tokens of all sentences,); the weights in a sentence sum to 1
    caption: str

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = _flatten_groups(self.sentences) | {"queries": np.array(self.queries), "outer": self.outer}
        return arrays if self.inner is None else arrays | {"inner": self.inner}

    def figure(self, title: str = "") -> Figure:
        """Return a figure with `title`, in which a token's intensity is its weight times sqrt(sentence weight).

        This normalization follows Yang et al. (2016).
        """
        figure, text_offset = create_figure(1, 1), COLUMN_WIDTH * len(self.queries) + FONT_SIZE
        axes = figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[], frame_on=False)
        style = get_font_options("".join(chain(*self.sentences, self.caption, title)))
        style.update(size=FONT_SIZE, va="center")
        sentence_lengths = [len(tokens) for tokens in self.sentences]
        intensities = (
            np.zeros(sum(sentence_lengths))
            if self.inner is None
            else self.inner * self.outer[0].repeat(sentence_lengths) ** 0.5
        )
        intensity_iterator, y, figure_width = iter(intensities / max(intensities.max(), 1e-9)), 0.0, text_offset
        for column, query in enumerate(self.queries):
            axes.text(COLUMN_WIDTH * (column + 0.5), -LINE_HEIGHT / 2, query, ha="center", **style)
        for tokens, weights in zip(self.sentences, self.outer.T, strict=True):
            for column, weight in enumerate(weights):
                _draw_text_box(axes, f"{weight:.2f}", COLUMN_WIDTH * column, y, COLUMN_WIDTH, weight, style)
            x = text_offset
            for token in tokens:
                width = _measure_text_width(
                    figure, text := escape_control_characters(token.replace(SPACE_MARKER, " ")), style
                )
                if x + width > text_offset + TEXT_WIDTH:
                    x, y = text_offset + FONT_SIZE, y + LINE_HEIGHT
                _draw_text_box(axes, text, x, y, width, next(intensity_iterator), style, "Oranges")
                x, figure_width = x + width, max(figure_width, x + width)
            y += LINE_HEIGHT
        caption = wrap_caption(f"{self.caption}  {title}", text_offset + TEXT_WIDTH)
        axes.text(0, y + LINE_HEIGHT / 2, caption, **style).set_verticalalignment("top")
        axes.set(xlim=(0, figure_width), ylim=(y, 0))
        figure.set_size_inches(figure_width / 72, y / 72)
        return figure


@dataclass(frozen=True, eq=False)
class ImageAttention:
    """The decoder's attention weights over the cells of an image, for each target word."""

    words: list[str]
    weights: np.ndarray  # (words, rows, columns)
    image: Path | None  # None if the source is a precomputed feature map

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"queries": np.array(self.words, dtype=str), "cells": self.weights}

    def figure(self, title: str = "") -> Figure:
        """Return a figure with the image under `title`, then one copy per word with its attention weights overlaid."""
        gray_pixel = np.full((1, 1, 3), 230, np.uint8)
        pixels = read_image(self.image, PANEL_PIXELS, squared=False) if self.image else gray_pixel
        column_count, aspect_ratio = min(1 + len(self.words), PANELS_PER_ROW), pixels.shape[0] / pixels.shape[1]
        row_count = math.ceil((1 + len(self.words)) / column_count)
        figure = create_figure(column_count * PANEL_SIZE, row_count * (PANEL_SIZE * min(aspect_ratio, 2) + PANEL_GAP))
        panels = zip([title, *self.words], [None, *self.weights], strict=True)
        for panel_number, (word, weights) in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, column_count, panel_number, xticks=[], yticks=[])
            axes.imshow(pixels, extent=(0, 1, aspect_ratio, 0), interpolation="nearest")
            axes.set_title(escape_control_characters(word)[:40], size=FONT_SIZE + 1, **get_font_options(word))
            if weights is not None:
                axes.imshow(
                    weights, extent=(0, 1, aspect_ratio, 0), cmap="inferno", vmin=0, alpha=0.6, interpolation="bicubic"
                )
        figure.subplots_adjust(0, 0, 1, 1, wspace=0.05, hspace=0.05)
        return figure


StructuredAttention = HierarchicalAttention | DocumentAttention | ImageAttention


def _flatten_groups(members: list[list[str]]) -> dict[str, np.ndarray]:
    groups = np.arange(len(members)).repeat([len(group) for group in members])
    return {"members": np.array(list(chain(*members)), dtype=str), "groups": groups}


def _measure_text_width(figure: Figure, text: str, style: dict[str, Any]) -> float:
    """Return the width of `text` in points. It is measured between delimiters, so that outer spaces are included."""
    from matplotlib.font_manager import FontProperties

    font = FontProperties(family=style["fontfamily"], size=FONT_SIZE)
    renderer = figure.canvas.get_renderer()  # type: ignore[attr-defined]
    total_width, delimiter_width = (
        renderer.get_text_width_height_descent(string, font, False)[0] for string in (f"|{text}|", "||")
    )
    return (total_width - delimiter_width) * 72 / figure.dpi


def _draw_text_box(
    axes: Axes,
    text: str,
    x: float,
    y: float,
    width: float,
    intensity: float,
    style: dict[str, Any],
    colormap: str = "Blues",
) -> None:
    from matplotlib import colormaps
    from matplotlib.patches import Rectangle

    if intensity > 0.02:
        axes.add_artist(
            Rectangle((x, y), width, LINE_HEIGHT - 1, color=colormaps[colormap](0.6 * float(intensity)), linewidth=0)
        )
    is_numeric = colormap == "Blues"
    axes.text(
        x + width / (1 + is_numeric), y + LINE_HEIGHT / 2, text.strip(), ha="center" if is_numeric else "right", **style
    )
