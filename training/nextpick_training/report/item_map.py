"""Draws the report's item map: a sample of one path's item vectors, projected onto a plane."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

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
MAP_SIZE_INCHES = (5.6, 4.4)
MIN_MAP_ITEMS = 3
MIN_COLOURED_SHARE = 0.4
"""An attribute may colour the map only if its commonest labels cover this share of the items."""
MAX_NAMED_ITEMS = 9
MAX_NAME_LENGTH = 30
MIN_NAME_SPACING = (0.45, 0.1)
"""How far apart two named items must be, across or up, as a share of the map."""
EPSILON = 1e-9
"""The floor for a length or a variance that is divided by."""


@dataclass(frozen=True)
class ItemMap:
    """A scatter plot of item vectors, with what the page says about it."""

    path: str
    """The recall path whose vectors are shown."""
    item_count: int
    explained_variance: float
    """The share of the vectors' variance that the plane keeps."""
    attribute: str | None
    """The attribute that the colours show, if any."""
    legend: dict[str, str]
    """The colour of each label."""
    plot: Markup


def build_item_map(holdout: Holdout, seed_run: SeedRun, path: str) -> ItemMap | None:
    """Draw the map of a path's vectors, or return None if there are too few items or dimensions."""
    items = holdout.data.items
    rows = seed_run.map_items
    vectors = seed_run.vectors[path]
    if len(rows) < MIN_MAP_ITEMS or vectors.shape[1] < 2:
        return None

    points, explained_variance = project_to_plane(vectors)
    attribute, labels = choose_colour_attribute(items, rows)
    legend = _assign_colours(labels)

    figure = Figure(figsize=MAP_SIZE_INCHES)
    axes = figure.subplots()
    axes.set_axis_off()
    _draw_points(axes, points, labels, legend)
    by_popularity = np.argsort(-holdout.item_event_counts[rows], kind="stable")
    _draw_names(axes, points[by_popularity], item_titles(items, rows[by_popularity]))
    return ItemMap(path, len(rows), explained_variance, attribute, legend, to_inline_svg(figure))


def project_to_plane(vectors: Array) -> tuple[Array, float]:
    """Project [items, dimensions] vectors onto their first two principal components.

    Return the [items, 2] points and the share of the variance that they keep. The vectors are
    normalised first, because their length mostly shows popularity.
    """
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    directions = vectors / lengths.clip(min=EPSILON)
    centred = directions - directions.mean(axis=0)
    left_vectors, singular_values, _ = np.linalg.svd(centred, full_matrices=False)
    points = left_vectors[:, :2] * singular_values[:2]
    variances = singular_values**2
    return points, float(variances[:2].sum() / max(variances.sum(), EPSILON))


def choose_colour_attribute(
    items: AttributeTable, rows: Rows
) -> tuple[str | None, list[str | None]]:
    """Return the attribute whose commonest labels split the items most evenly, and their labels.

    The attribute is None if none is suitable. An item without a common label gets None.
    """
    best_attribute = None
    best_labels: list[str | None] = [None] * len(rows)
    best_entropy = 0.0
    for attribute, kind in items.kinds.items():
        if kind not in ("category", "list"):
            continue
        labels = _pick_common_labels(items, attribute, rows)
        label_counts = Counter(label for label in labels if label)
        shares = np.array(list(label_counts.values())) / len(rows)
        entropy = float(-(shares * np.log2(shares)).sum())
        if len(shares) > 1 and shares.sum() >= MIN_COLOURED_SHARE and entropy > best_entropy:
            best_attribute = attribute
            best_labels = labels
            best_entropy = entropy
    return best_attribute, best_labels


def _pick_common_labels(items: AttributeTable, attribute: str, rows: Rows) -> list[str | None]:
    """Give each item one of the attribute's commonest labels, or None if it has none of them.

    An item with several takes the rarest, which says most about it.
    """
    labels_per_item = [_as_labels(value) for value in items.values(attribute, rows)]
    counts = Counter(label for labels in labels_per_item for label in labels)
    common_labels = [label for label, count in counts.most_common(len(COLOURS)) if count > 1]
    picked: list[str | None] = []
    for item_labels in labels_per_item:
        matches = [label for label in common_labels if label in item_labels]
        picked.append(matches[-1] if matches else None)
    return picked


def _as_labels(value: Any) -> list[str]:
    if isinstance(value, list):
        return value
    return [str(value)] if value else []


def _assign_colours(labels: list[str | None]) -> dict[str, str]:
    """Give each label a colour, the commonest label first."""
    counts = Counter(label for label in labels if label is not None)
    commonest_first = [label for label, _ in counts.most_common()]
    return dict(zip(commonest_first, COLOURS, strict=False))


def _draw_points(
    axes: Axes, points: Array, labels: list[str | None], legend: dict[str, str]
) -> None:
    unlabelled_colour = FAINT_COLOUR if legend else COLOURS[0]
    for label, colour in [(None, unlabelled_colour), *legend.items()]:
        has_label = [item_label == label for item_label in labels]
        x, y = points[has_label].T
        axes.plot(x, y, "o", color=colour, markersize=3.8, markeredgewidth=0, alpha=0.75)


def _draw_names(axes: Axes, points: Array, names: list[str]) -> None:
    """Name the first items that have room, with the text running towards the middle."""
    # [items, 2]: positions as shares of the map's width and height.
    positions = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(min=EPSILON)
    runs_leftwards = positions[:, 0] > 0.5
    text_starts = positions - np.outer(runs_leftwards, [MIN_NAME_SPACING[0], 0])

    for index in _choose_spaced_out(text_starts):
        leftwards = runs_leftwards[index]
        axes.plot(*points[index], "o", color="black", markersize=5, fillstyle="none")
        annotation = axes.annotate(
            _shorten(names[index]),
            points[index],
            xytext=(-6 if leftwards else 6, 0),
            textcoords="offset points",
            ha="right" if leftwards else "left",
            va="center",
            bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
        )
        annotation.set_in_layout(False)


def _choose_spaced_out(text_starts: Array) -> list[int]:
    """Return the indices of the first few [items, 2] positions whose names would not overlap."""
    chosen: list[int] = []
    for index, start in enumerate(text_starts):
        if len(chosen) == MAX_NAMED_ITEMS:
            break
        distances = np.abs(text_starts[chosen] - start)
        is_clear_of = (distances > MIN_NAME_SPACING).any(axis=1)
        if is_clear_of.all():
            chosen.append(index)
    return chosen


def _shorten(name: str) -> str:
    name = " ".join(name.split())
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[: MAX_NAME_LENGTH - 1]}…"
