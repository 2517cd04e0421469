"""Export of a comparison's charts and heatmaps as PDF files."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from nmt.errors import UserError
from nmt.experiments.reports.charts import build_charts, build_color_groups
from nmt.experiments.summary import AttentionExample, ComparisonSummary
from nmt.visualization.escaping import escape_control_characters
from nmt.visualization.figures import save_figure
from nmt.visualization.heatmap import ATTENTION_LABEL, get_font_options, plot_heatmap

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_attention_example(example: AttentionExample) -> Figure:
    if example.levels:
        return example.levels.figure()
    assert example.weights is not None
    return plot_heatmap(example.weights, example.source, example.target, colorbar_label=ATTENTION_LABEL)


def write_figures(output_directory: Path, summary: ComparisonSummary) -> None:
    """Write each chart of `summary` and each system's attention heatmap, as PDF to `output_directory`."""
    color_groups = build_color_groups(len(summary.names))
    for chart in build_charts(summary):
        for group_number, group in enumerate(color_groups, 1):
            figure, names = (
                chart.create_figure(group),
                [escape_control_characters(summary.names[index]) for index in group],
            )
            mean_lines = figure.axes[0].lines[: len(group)]  # the lines of individual seeds follow
            legend = figure.legend(mean_lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
            for text in legend.get_texts():
                text.set(**get_font_options(text.get_text()))
            _save_pdf(
                output_directory / _build_file_name(chart.title, group_number if len(color_groups) > 1 else ""), figure
            )
    for system_number, system in enumerate(summary.comparison.systems, 1):
        example = system.runs[0].example
        if example and (example.levels or example.weights is not None):
            _save_pdf(output_directory / _build_file_name(system_number, system.name), plot_attention_example(example))


def _save_pdf(path: Path, figure: Figure) -> None:
    if path.is_file() and not path.read_bytes().startswith(b"%PDF"):
        raise UserError(f"{path} is not a PDF file, and would be overwritten. Set --figures to another directory.")
    save_figure(path, figure)


def _build_file_name(*components: object) -> str:
    return "-".join(re.findall(r"\w+", " ".join(map(str, components)).lower()))[:80] + ".pdf"
