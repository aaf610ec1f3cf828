"""A sample of one path's item vectors, flattened to a plane."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nextpick.data.arrays import Array, Rows
from nextpick.data.attributes import AttributeTable
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.report.plots import FAINT_COLOUR, to_inline_svg
from nextpick_training.report.runs import SeedRun
from nextpick_training.report.samples import item_titles

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#5b3f9e")
MIN_MAP_ITEMS, MIN_COLOURED_SHARE = 3, 0.4
MAX_NAMED_ITEMS, MAX_NAME_LENGTH = 9, 30
MIN_NAME_SPACING = (0.45, 0.1)
"""How far apart two named items must be, across or up, as a share of the map."""


@dataclass(frozen=True)
class ItemMap:
    path: str
    items: int
    variance: float
    """The share of the vectors' variance that the plane keeps."""
    attribute: str | None
    legend: dict[str, str]
    plot: Markup


def build_item_map(holdout: Holdout, trial: SeedRun, path: str) -> ItemMap | None:
    items, rows = holdout.data.items, trial.map_items
    if len(rows) < MIN_MAP_ITEMS or trial.vectors[path].shape[1] < 2:
        return None
    points, variance = project_to_plane(trial.vectors[path])
    attribute, labels = choose_colour_attribute(items, rows)
    used = Counter(label for label in labels if label is not None)
    legend = {
        label: colour for (label, _), colour in zip(used.most_common(), COLOURS, strict=False)
    }
    figure = Figure(figsize=(5.6, 4.4))
    axes = figure.subplots()
    axes.set_axis_off()
    for label, colour in ({None: FAINT_COLOUR if legend else COLOURS[0]} | legend).items():
        chosen = points[[each == label for each in labels]]
        axes.plot(*chosen.T, "o", color=colour, markersize=3.8, markeredgewidth=0, alpha=0.75)
    order = np.argsort(-holdout.item_event_counts[rows], kind="stable")
    _name_some(axes, points[order], item_titles(items, rows[order]))
    return ItemMap(path, len(rows), variance, attribute, legend, to_inline_svg(figure))


def project_to_plane(vectors: Array) -> tuple[Array, float]:
    """The first two principal components of the directions, as length mostly says popularity."""
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    left, sizes, _ = np.linalg.svd(units - units.mean(axis=0), full_matrices=False)
    return left[:, :2] * sizes[:2], float((sizes[:2] ** 2).sum() / max((sizes**2).sum(), 1e-9))


def choose_colour_attribute(
    items: AttributeTable, rows: Rows
) -> tuple[str | None, list[str | None]]:
    """The attribute whose commonest labels split the items most evenly, and each item's label."""
    best: tuple[str | None, list[str | None]] = (None, [None] * len(rows))
    most_bits = 0.0
    for name in (name for name, kind in items.kinds.items() if kind in ("category", "list")):
        labels = _common_labels(items, name, rows)
        shares = np.array([*Counter(filter(None, labels)).values()]) / len(rows)
        bits = float(-(shares * np.log2(shares)).sum())
        if len(shares) > 1 and shares.sum() >= MIN_COLOURED_SHARE and bits > most_bits:
            best, most_bits = (name, labels), bits
    return best


def _common_labels(items: AttributeTable, name: str, rows: Rows) -> list[str | None]:
    """An item with several of the commonest labels takes the rarest, which says most about it."""
    values = items.values(name, rows)
    lists = [each if isinstance(each, list) else [str(each)] if each else [] for each in values]
    counts = Counter(label for labels in lists for label in labels)
    common = [label for label, count in counts.most_common(len(COLOURS)) if count > 1]
    return [next((label for label in reversed(common) if label in own), None) for own in lists]


def _name_some(axes: Axes, points: Array, names: list[str]) -> None:
    """Name the first items that have room, with the text running towards the middle."""
    shares = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-9)
    starts = shares - (shares[:, :1] > 0.5) * [MIN_NAME_SPACING[0], 0]
    named: list[int] = []
    for place, start in enumerate(starts):
        if (
            len(named) < MAX_NAMED_ITEMS
            and (np.abs(starts[named] - start) > MIN_NAME_SPACING).any(1).all()
        ):
            named.append(place)
    for place in named:
        name, leftwards = " ".join(names[place].split()), shares[place, 0] > 0.5
        axes.plot(*points[place], "o", color="black", markersize=5, fillstyle="none")
        axes.annotate(
            name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 1]}…",
            points[place],
            xytext=(-6 if leftwards else 6, 0),
            textcoords="offset points",
            ha="right" if leftwards else "left",
            va="center",
            bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
        ).set_in_layout(False)
