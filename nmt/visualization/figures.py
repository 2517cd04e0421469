"""Creation and rendering of matplotlib figures, without the global state of pyplot."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt.errors import UserError
from nmt.io.files import open_atomic

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
DOTS_PER_INCH = 110
MARGIN = 0.12  # inches

# The colorblind-safe Okabe-Ito palette.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def create_figure(width: float, height: float, dpi: float = DOTS_PER_INCH) -> Figure:
    """Return a figure of `width` by `height` inches. Rendering extends its bounding box to include all labels."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    return FigureCanvasAgg(Figure(figsize=(width, height), dpi=dpi)).figure


def style_chart(axes: Axes, title: str, x_label: str) -> None:
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel(x_label)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def save_figure(path: str | Path, figure: Figure) -> None:
    path = Path(path).expanduser()
    image_format = path.suffix.lower().removeprefix(".")
    if image_format not in FORMATS:
        raise UserError(f"The figure path must end in .png, .svg or .pdf, but is {path}.")
    with open_atomic(path) as stream:
        stream.write(render_figure(figure, image_format))


def render_figure(figure: Figure, image_format: str) -> bytes:
    from matplotlib import rc_context

    buffer = io.BytesIO()
    # SVG text remains searchable text, rendered with the viewer's fonts.
    rc_params: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "nmt"}
    if image_format == "pdf":
        rc_params["pdf.fonttype"] = _select_pdf_font_type(figure)
    with rc_context(rc_params), warnings.catch_warnings():
        # `select_font_families` warns once about missing glyphs; matplotlib would warn for each character.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        bounding_box = figure.get_tightbbox().padded(MARGIN)  # bbox_inches="tight" would draw twice
        metadata = {"CreationDate" if image_format == "pdf" else "Date": None}
        figure.savefig(buffer, format=image_format, dpi="figure", bbox_inches=bounding_box, metadata=metadata)
    return buffer.getvalue()


def _select_pdf_font_type(figure: Figure) -> int:
    """Return 42 (TrueType, which publishers require) if all fonts of `figure` are TrueType, else 3.

    Only Type 3 can embed the outlines of an OpenType font such as Noto CJK.
    """
    from matplotlib.font_manager import FontProperties, findfont
    from matplotlib.text import Text

    families = {family for text in figure.findobj(Text) for family in text.get_fontfamily()}
    return 42 if all(findfont(FontProperties(family=[family])).lower().endswith(".ttf") for family in families) else 3
