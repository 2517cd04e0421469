"""The self-contained HTML report of a comparison."""

from __future__ import annotations

from base64 import b64encode
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from nmt.experiments.reports.charts import build_charts, build_color_groups
from nmt.experiments.reports.pdf_figures import plot_attention_example
from nmt.experiments.reports.tables import build_seed_tables, build_table_notes, build_table_rows
from nmt.experiments.summary import ComparisonSummary
from nmt.io.files import open_atomic
from nmt.tokenization import SPACE_MARKER
from nmt.visualization.figures import render_figure
from nmt.visualization.tables import build_length_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_html_report(path: Path, summary: ComparisonSummary, private: bool = False) -> None:
    """Write the HTML report of `summary` to `path`. With `private`, only the owner gets read permission."""
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(
        data_url=_render_data_url, plot_attention=plot_attention_example, join_tokens=_join_tokens
    )
    template = environment.from_string(files("nmt.experiments.reports").joinpath("comparison.html").read_text("utf-8"))
    systems = summary.comparison.systems
    html = template.render(
        comparison=summary.comparison,
        table=build_table_rows(summary),
        seed_tables=build_seed_tables(summary),
        notes=build_table_notes(summary),
        length_table=build_length_rows(summary.names, summary.evaluations, summary.length_unit),
        charts=build_charts(summary),
        groups=build_color_groups(len(systems)),
        examples=[(system.name, system.runs[0].example) for system in systems],
    )
    with open_atomic(path, private) as stream:
        stream.write(html.encode(errors="backslashreplace"))  # a file name that is not UTF-8 has surrogates


def _render_data_url(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{b64encode(render_figure(figure, 'svg')).decode()}"


def _join_tokens(tokens: list[str]) -> str:
    return "".join(tokens).removesuffix("</s>").replace(SPACE_MARKER, " ").strip()
