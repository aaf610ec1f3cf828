"""Draws the report's plots as inline SVG. The page's templates call the public functions."""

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

TEXT_COLOUR = "#1f2933"
MUTED_COLOUR = "#5f6b7a"
FAINT_COLOUR = "#aab3bf"
GRID_COLOUR = "#e6e9ed"
BLUE = "#1d63b8"
ORANGE = "#c9680a"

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
LINE_HEIGHT = 0.25
"""The height of one labelled line of a dot plot, in inches."""
BREAKDOWN_LINE_HEIGHT = 2.2 * LINE_HEIGHT
"""A breakdown's line is taller, as it has a label of two lines and several dots."""
X_AXIS_HEIGHT = 0.55
"""The room below a dot plot for its axis and the axis's label, in inches."""
DOT_SPACING = 0.22
"""The vertical distance between the dots of one line, as a share of the line's height."""
CURVE_PLOT_HEIGHT = 2.7
HOURS_PER_DAY = 24
MAX_PLOTTED_HOURS = 72
"""A longer replay is plotted in days."""


class PlotPoint(NamedTuple):
    """One dot of a dot plot, with the interval that is drawn through it."""

    value: float
    interval: list[float]
    colour: str
    hollow: bool = False


@contextmanager
def page_style() -> Iterator[None]:
    """Apply the report's style to the plots drawn inside, whatever the user's matplotlibrc says."""
    with style.context(["default", PLOT_STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def results_plot(summary: EvaluationSummary, metric: str) -> Markup:
    """Plot one metric, with its interval, for every row of the results."""
    lines = {row: [_result_point(summary, row, metric)] for row in summary["results"]}
    return _dot_plot(lines, METRIC_TITLES[metric])


def breakdown_plot(groups: Mapping[str, Any], rows: Sequence[str]) -> Markup:
    """Plot the NDCG of some rows of the results within each group of a breakdown."""
    lines = {}
    for label, group in groups.items():
        users = format_count(group["users"], "user")
        lines[f"{label}\n{users}"] = [_result_point(group, row, NDCG) for row in rows]
    return _dot_plot(lines, METRIC_TITLES[NDCG], line_height=BREAKDOWN_LINE_HEIGHT)


def differences_plot(differences: Mapping[str, Any], metric: str) -> Markup:
    """Plot each row's difference in one metric. A difference within noise is a hollow dot."""
    lines = {row: [_difference_point(metrics[metric])] for row, metrics in differences.items()}
    return _dot_plot(lines, f"Difference in {METRIC_TITLES[metric]}")


def curve_plot(curve: Sequence[Sequence[float]]) -> Markup:
    """Plot a network's validation score above its loss, from (step, loss, score) points."""
    steps, losses, scores = np.array(curve).T
    figure = Figure(figsize=(PLOT_WIDTH, CURVE_PLOT_HEIGHT))
    score_axes, loss_axes = figure.subplots(nrows=2, sharex=True)

    score_axes.plot(steps, scores, ".-", color=BLUE, linewidth=1.4)
    best_step = steps[scores.argmax()]
    score_axes.plot(best_step, scores.max(), "o", color=BLUE, markersize=9, fillstyle="none")
    loss_axes.plot(steps, losses, ".-", color=MUTED_COLOUR, linewidth=1.4)

    for axes, label in ((score_axes, "NDCG@50"), (loss_axes, "Loss")):
        axes.set_ylabel(label)
        axes.margins(y=0.15)
        axes.grid(axis="y")
        axes.yaxis.set_major_locator(MaxNLocator(nbins=3))
        axes.ticklabel_format(useOffset=False)
    loss_axes.set(xlabel="Step", xlim=(0, 1.05 * steps.max()))
    loss_axes.xaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
    figure.align_ylabels()
    return to_inline_svg(figure)


def time_since_training_plot(replay: Mapping[str, Any]) -> Markup:
    """Plot the NDCG of the pipeline and of the best rival in each period of a replay."""
    periods = replay["periods"]
    times = np.array([period["hours"] for period in periods])
    unit = "Hours"
    if times.max() > MAX_PLOTTED_HOURS:
        times, unit = times / HOURS_PER_DAY, "Days"

    figure = Figure(figsize=(PLOT_WIDTH, CURVE_PLOT_HEIGHT))
    axes = figure.subplots()
    for row, colour in ((PIPELINE_ROW, BLUE), (replay["best_rival"], ORANGE)):
        scores = [period["results"][row][NDCG] for period in periods]
        lows, highs = np.array([period["intervals"][row][NDCG] for period in periods]).T
        axes.plot(times, scores, "o-", color=colour, linewidth=1.4, markersize=4, label=row)
        axes.vlines(times, lows, highs, color=colour, linewidth=1.6, alpha=0.55)
    axes.set(xlabel=f"{unit} since training", ylabel=METRIC_TITLES[NDCG])
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.grid(axis="y")
    figure.legend(loc="outside upper left", ncols=2, frameon=False)
    return to_inline_svg(figure)


def to_inline_svg(figure: Figure) -> Markup:
    """Return a figure as an `<svg>` element, which is safe HTML as matplotlib escapes the text."""
    file = StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", metadata=no_metadata, transparent=True)
    document = file.getvalue()
    element = document[document.index("<svg") :]
    # The groups' IDs are removed, as they would repeat from plot to plot.
    return Markup(re.sub(r'<g id="[^"]*"', "<g", element))


def _result_point(tables: Mapping[str, Any], row: str, metric: str) -> PlotPoint:
    colour = ROW_COLOURS.get(row, MUTED_COLOUR)
    return PlotPoint(tables["results"][row][metric], tables["intervals"][row][metric], colour)


def _difference_point(comparison: Mapping[str, Any]) -> PlotPoint:
    difference = comparison["difference"]
    if comparison["within_noise"]:
        return PlotPoint(difference, comparison["interval"], MUTED_COLOUR, hollow=True)
    colour = BLUE if difference > 0 else ORANGE
    return PlotPoint(difference, comparison["interval"], colour)


def _dot_plot(
    lines: Mapping[str, list[PlotPoint]], axis_label: str, line_height: float = LINE_HEIGHT
) -> Markup:
    """Draw one labelled line for each entry of `lines`, from the top down."""
    figure = Figure(figsize=(PLOT_WIDTH, X_AXIS_HEIGHT + line_height * len(lines)))
    axes = figure.subplots()
    axes.axvline(0, color=FAINT_COLOUR, linewidth=1)
    for line_number, dots in enumerate(lines.values()):
        middle = (len(dots) - 1) / 2
        for index, dot in enumerate(dots):
            y = line_number + DOT_SPACING * (index - middle)
            fill = "white" if dot.hollow else dot.colour
            axes.plot(dot.interval, (y, y), color=dot.colour, linewidth=1.6, alpha=0.55)
            axes.plot(dot.value, y, "o", color=dot.colour, markerfacecolor=fill, markersize=5)

    intervals = [dot.interval for dots in lines.values() for dot in dots]
    is_all_zero = not np.any(intervals)
    if is_all_zero:
        axes.set_xlim(-0.005, 0.1)
    axes.set_yticks(range(len(lines)), list(lines))
    axes.set(xlabel=axis_label, ylim=(len(lines) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(nbins=5, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    return to_inline_svg(figure)
