"""Line charts of a comparison. Systems are split into color groups, which are plotted with the same axis limits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from nmt.evaluation import LengthBucket
from nmt.experiments.summary import ComparisonSummary, RunMeasurements, System
from nmt.visualization.figures import COLORS, create_figure, style_chart
from nmt.visualization.learning_curves import Curve, extract_curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BASELINE_COLOR = "#222222"
SEED_LINE_STYLE: dict[str, Any] = {"linewidth": 0.7, "alpha": 0.45, "marker": ".", "markersize": 3, "zorder": 1.9}

ColorGroup = dict[int, str]  # color by system index


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    curves: list[Curve]  # one per system
    x_ticks: Sequence[str] = ()
    seed_curves: Sequence[Sequence[Curve]] = ()  # one per system and run

    def create_figure(self, group: ColorGroup) -> Figure:
        figure = create_figure(4.4, 3.1)
        axes = figure.add_axes((0, 0, 1, 1))
        for index, color in group.items():
            points = self.curves[index]
            style = "o-" if index else "o--"
            axes.plot(list(points), list(points.values()), style, color=color, markersize=3.5)
        seed_curves = {index: curves for index, curves in enumerate(self.seed_curves) if len(curves) > 1}
        for index, color in group.items():
            for points in seed_curves.get(index, ()):
                axes.plot(list(points), list(points.values()), color=color, **SEED_LINE_STYLE)
        all_curves = chain(self.curves, *seed_curves.values())
        if all_points := [point for points in all_curves for point in points.items()]:
            axes.update_datalim(all_points)  # gives all groups the same axis limits
        if self.x_ticks:
            axes.set_xticks(range(len(self.x_ticks)), self.x_ticks)
        else:
            axes.locator_params(axis="x", nbins=6, integer=True)
        style_chart(axes, self.title, self.x_label)
        return figure


def build_charts(summary: ComparisonSummary) -> list[Chart]:
    systems = summary.comparison.systems
    return [
        *(
            Chart(
                title,
                "training steps",
                [compute_mean_curve(system, key) for system in systems],
                seed_curves=[[_extract_validation_curve(run, key) for run in system.runs] for system in systems],
            )
            for key, title in {"loss": "Validation loss", "bleu": "Validation BLEU"}.items()
        ),
        Chart(
            "BLEU by sentence length",
            f"source {summary.length_unit}",
            [_build_length_curve(evaluation.by_length) for evaluation in summary.evaluations],
            [bucket.label for bucket in summary.evaluations[0].by_length],
            [list(map(_build_length_curve, evaluation.by_length_per_run)) for evaluation in summary.evaluations],
        ),
    ]


def _build_length_curve(buckets: Sequence[LengthBucket]) -> Curve:
    return dict(enumerate(bucket.bleu for bucket in buckets))


def build_color_groups(system_count: int) -> list[ColorGroup]:
    """Split `system_count` systems into balanced groups of at most `len(COLORS)`, and add the baseline to each."""
    system_indices = np.arange(1, system_count)
    index_groups = np.array_split(system_indices, max(1, math.ceil(len(system_indices) / len(COLORS))))
    return [{0: BASELINE_COLOR, **dict(zip(indices.tolist(), COLORS, strict=False))} for indices in index_groups]


def compute_mean_curve(system: System, key: str) -> Curve:
    """Return the mean validation curve of `key` over the runs of `system`, in the step range common to all runs.

    Curves are interpolated, because runs with a time limit validate at different steps.
    """
    curves = [points for run in system.runs if (points := _extract_validation_curve(run, key))]
    if not curves:
        return {}
    first_step, last_step = max(map(min, curves)), min(map(max, curves))
    steps = sorted({first_step, last_step} | {step for step in curves[0] if first_step < step < last_step})
    return {step: fmean(np.interp(step, list(curve), list(curve.values())) for curve in curves) for step in steps}


def _extract_validation_curve(run: RunMeasurements, key: str) -> Curve:
    """Return the longer of `run`'s EMA and latest-weights curves of `key`. The other has only the final validation."""
    return max(
        (extract_curve(run.records, key, event="valid", weights=weights) for weights in ("averaged", "latest")), key=len
    )
