"""The summary's figures as SVG plots that stand inside the page."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import StringIO
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nextpick.recall.paths import FALLBACK_PATH
from nextpick_training.evaluation.user_metrics import NDCG
from nextpick_training.report.summary import PIPELINE_ROW, EvaluationSummary
from nextpick_training.report.text import METRIC_TITLES, format_count

TEXT_COLOUR, MUTED_COLOUR, FAINT_COLOUR, GRID_COLOUR = "#1f2933", "#5f6b7a", "#aab3bf", "#e6e9ed"
BLUE, ORANGE = "#1d63b8", "#c9680a"
PLOT_WIDTH = 4.0
"""In inches: about a phone's width, so that a plot's text is readable wherever it is shown."""

PLOT_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nextpick",
    "text.parse_math": False,
    "text.color": TEXT_COLOUR,
    "font.size": 9,
    "figure.constrained_layout.use": True,
    "axes.axisbelow": True,
    "axes.edgecolor": FAINT_COLOUR,
    "axes.labelcolor": MUTED_COLOUR,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": GRID_COLOUR,
    "xtick.color": FAINT_COLOUR,
    "xtick.labelcolor": MUTED_COLOUR,
    "ytick.labelcolor": TEXT_COLOUR,
    "ytick.left": False,
}

ROW_COLOURS = {PIPELINE_ROW: BLUE, FALLBACK_PATH: ORANGE}
LINE_HEIGHT, DOT_SPACING = 0.25, 0.22


@contextmanager
def page_style() -> Iterator[None]:
    """Plots are drawn inside this, so that nobody's matplotlibrc changes them."""
    with style.context(["default", PLOT_STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def to_inline_svg(figure: Figure) -> Markup:
    """matplotlib escapes the text. Its groups' IDs go, as they would repeat from plot to plot."""
    file = StringIO()
    nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", metadata=nothing, transparent=True)
    text = file.getvalue()
    return Markup(re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :]))


class PlotPoint(NamedTuple):
    value: float
    interval: list[float]
    colour: str
    hollow: bool = False


def results_plot(summary: EvaluationSummary, metric: str) -> Markup:
    lines = {row: [_dot(summary, row, metric)] for row in summary["results"]}
    return _dot_plot(lines, METRIC_TITLES[metric])


def breakdown_plot(groups: Mapping[str, Any], rows: Sequence[str]) -> Markup:
    lines = {
        f"{label}\n{format_count(group['users'], 'user')}": [_dot(group, row, NDCG) for row in rows]
        for label, group in groups.items()
    }
    return _dot_plot(lines, METRIC_TITLES[NDCG], line_height=2.2 * LINE_HEIGHT)


def differences_plot(differences: Mapping[str, Any], metric: str) -> Markup:
    lines = {}
    for row, gaps in differences.items():
        gap = gaps[metric]
        colour = MUTED_COLOUR if gap["within_noise"] else BLUE if gap["difference"] > 0 else ORANGE
        lines[row] = [PlotPoint(gap["difference"], gap["interval"], colour, gap["within_noise"])]
    return _dot_plot(lines, f"Difference in {METRIC_TITLES[metric]}")


def curve_plot(curve: Sequence[Sequence[float]]) -> Markup:
    steps, losses, scores = np.array(curve).T
    figure = Figure(figsize=(PLOT_WIDTH, 2.7))
    upper, lower = figure.subplots(2, sharex=True)
    upper.plot(steps, scores, ".-", color=BLUE, linewidth=1.4)
    upper.plot(
        steps[scores.argmax()], scores.max(), "o", color=BLUE, markersize=9, fillstyle="none"
    )
    lower.plot(steps, losses, ".-", color=MUTED_COLOUR, linewidth=1.4)
    for axes, label in ((upper, "NDCG@50"), (lower, "Loss")):
        axes.set_ylabel(label)
        axes.margins(y=0.15)
        axes.grid(axis="y")
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.ticklabel_format(useOffset=False)
    lower.set(xlabel="Step", xlim=(0, 1.05 * steps.max()))
    lower.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.align_ylabels()
    return to_inline_svg(figure)


def _dot(tables: Mapping[str, Any], row: str, metric: str) -> PlotPoint:
    colour = ROW_COLOURS.get(row, MUTED_COLOUR)
    return PlotPoint(tables["results"][row][metric], tables["intervals"][row][metric], colour)


def _dot_plot(
    lines: Mapping[str, list[PlotPoint]], label: str, line_height: float = LINE_HEIGHT
) -> Markup:
    figure = Figure(figsize=(PLOT_WIDTH, 0.55 + line_height * len(lines)))
    axes = figure.subplots()
    axes.axvline(0, color=FAINT_COLOUR, linewidth=1)
    for line, dots in enumerate(lines.values()):
        for place, dot in enumerate(dots):
            level = line + DOT_SPACING * (place - (len(dots) - 1) / 2)
            fill = "white" if dot.hollow else dot.colour
            axes.plot(dot.interval, (level, level), color=dot.colour, linewidth=1.6, alpha=0.55)
            axes.plot(dot.value, level, "o", color=dot.colour, markerfacecolor=fill, markersize=5)
    if not any(any(dot.interval) for dots in lines.values() for dot in dots):
        axes.set_xlim(-0.005, 0.1)
    axes.set_yticks(range(len(lines)), list(lines))
    axes.set(xlabel=label, ylim=(len(lines) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    return to_inline_svg(figure)
