"""Learning curve plots from the records of a run's metrics.jsonl."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt.evaluation.scorer import METRIC_NAMES
from nmt.visualization.figures import COLORS, create_figure, save_figure, style_chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MetricsRecord = Mapping[str, Any]
Curve = dict[int, float]  # value by step

WEIGHTS_COLORS = {"latest": COLORS[0], "averaged": COLORS[1]}


def save_learning_curve(path: str | Path, records: Sequence[MetricsRecord], metric: str = "bleu") -> None:
    """Plot the loss and validation `metric` in `records` by step, and save it to `path` (.png, .svg or .pdf)."""
    save_figure(path, plot_learning_curve(records, metric))


def plot_learning_curve(records: Sequence[MetricsRecord], metric: str = "bleu") -> Figure:
    figure = create_figure(11, 3.8)
    loss_axes, score_axes = figure.subplots(1, 2, sharex=True)
    training_curve = extract_curve(records, "loss", event="train")
    _plot_curve(loss_axes, training_curve, "training", "0.55", marker="" if len(training_curve) > 1 else "o")
    for weights, color in WEIGHTS_COLORS.items():
        label = f"validation, {weights} weights"
        _plot_curve(loss_axes, extract_curve(records, "loss", event="valid", weights=weights), label, color)
        _plot_curve(score_axes, extract_curve(records, metric, event="valid", weights=weights), label, color)
    for axes, title in ((loss_axes, "Cross-entropy per token"), (score_axes, METRIC_NAMES[metric])):
        style_chart(axes, title, "training steps")
        axes.locator_params(axis="x", integer=True)
        if axes.lines:
            axes.legend(frameon=False)
    loss_axes.set_xlim(left=0)
    score_axes.set_ylim(bottom=0)
    return figure


def extract_curve(records: Sequence[MetricsRecord], key: str, **filters: str) -> Curve:
    """Return the finite values of `key` by step, from the `records` whose fields equal `filters`.

    If a step is logged twice, the last value is used.
    """
    points = {
        record["step"]: record[key]
        for record in records
        if filters.items() <= record.items() and record.get(key) is not None and math.isfinite(record[key])
    }
    return dict(sorted(points.items()))


def _plot_curve(axes: Axes, points: Curve, label: str, color: str, marker: str = "o") -> None:
    if points:
        axes.plot(list(points), list(points.values()), label=label, color=color, marker=marker, markersize=4)
