"""What a recall path is told of one request, and of a batch of requests."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self, TypeVar

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.kernels.histories import last_items_and_gaps, recent_known_items
from nextpick.storage.base import Attributes

TREND_HALF_LIVES = 8
MIN_TREND_COUNT = 0.5**TREND_HALF_LIVES
"""An item stops trending when its count has faded to this."""

REQUEST_BATCH_SIZE = 32
MAX_HISTORY_WINDOW = 1000
MIN_RECENCY_WEIGHT = 0.01
NO_WEIGHTS = np.empty(0, np.float32)


Element = TypeVar("Element")


@dataclass(frozen=True, slots=True, eq=False)
class Trend:
    """The counts are those of one moment."""

    rows: Rows  # sorted
    counts: Array
    rows_by_count: Rows  # the same, the most counted first
    total: float

    @classmethod
    def from_counts(cls, rows: Rows, counts: Array, ties: Ints) -> Self:
        """The rows are distinct."""
        by_row, best = np.argsort(rows), np.lexsort((ties[rows], -counts))
        return cls(rows[by_row], counts[by_row], rows[best], float(counts.sum()))

    def look_up_counts(self, rows: Rows) -> Array:
        places = np.minimum(self.rows.searchsorted(rows), len(self.rows) - 1)
        return np.asarray(self.counts[places] * (self.rows[places] == rows))


@dataclass(slots=True)
class RecallContext:
    """All that the paths go on. The user, or an item, that is not known is UNKNOWN."""

    user: int
    items: Rows
    """The positives, oldest first."""
    times: Ints
    weights: Floats | None = None
    """None if all are 1."""
    attributes: Attributes | None = None
    """The user's live ones, which replace the version's."""
    trend: Trend | None = None
    trend_decay: float = 1.0
    """What brings the trend's counts to the moment of the request."""
    is_basket: bool = False
    """Whether the items all count alike, whatever their order."""

    @property
    def has_known_items(self) -> bool:
        return len(self.items) > 0 and bool(self.items[-1] >= 0 or self.items.max() >= 0)


def split_into_batches(many: Sequence[Element]) -> Iterator[Sequence[Element]]:
    return (
        many[start : start + REQUEST_BATCH_SIZE]
        for start in range(0, len(many), REQUEST_BATCH_SIZE)
    )


class RecentItems(NamedTuple):
    """[requests, items], oldest first, after any padding."""

    items: Rows
    recency_weights: Floats
    """What each counts, for its age and its event's weight."""
    weight_totals: Floats  # [requests, 1]

    @property
    def normalised_weights(self) -> Floats:
        return np.asarray(self.recency_weights / np.maximum(self.weight_totals, np.float32(1e-30)))


class Batch:
    """The histories lie end to end. Encoding them needs no gates."""

    def __init__(self, contexts: Sequence[RecallContext], masks: Sequence[ItemMask] = ()) -> None:
        self.contexts, self.masks = contexts, masks
        self.bitmaps = np.array([mask.bitmap for mask in masks])
        self.lengths = [len(each.items) for each in contexts]
        self.offsets = np.array([0, *accumulate(self.lengths)])
        self.items = np.concatenate([each.items for each in contexts])
        self.times = np.concatenate([each.times for each in contexts])
        self.weights = _weights_of(contexts)
        """Empty if all are 1."""
        self.users = np.array([each.user for each in contexts])
        self.has_known_items = np.array([each.has_known_items for each in contexts])
        self._baskets = np.array([each.is_basket for each in contexts])
        self._has_baskets = any(each.is_basket for each in contexts)
        self._tails: dict[int, tuple[Rows, Ints]] = {}

    def __len__(self) -> int:
        return len(self.contexts)

    def last_items_and_gaps(self, width: int) -> tuple[Rows, Ints]:
        """The last items, unknown ones too, and the buckets of their gaps. Padding comes first."""
        if width not in self._tails:
            self._tails[width] = last_items_and_gaps(self.offsets, self.items, self.times, width)
        return self._tails[width]

    def recent_items(self, decay: float, width: int | None = None) -> RecentItems:
        """The last known items: `width` of them, or as many as count for anything."""
        reach = width or MAX_HISTORY_WINDOW
        if width is None:
            reach = (
                reach if decay == 1 else min(math.ceil(math.log(MIN_RECENCY_WEIGHT, decay)), reach)
            )
            width = max(
                min(MAX_HISTORY_WINDOW if self._has_baskets else reach, max(self.lengths)), 1
            )
        events = self.offsets, self.items, self.weights, self._baskets
        return RecentItems(*recent_known_items(*events, float(decay), width, reach))


def _weights_of(contexts: Sequence[RecallContext]) -> Floats:
    if all(each.weights is None for each in contexts):
        return NO_WEIGHTS
    weights = [np.ones(len(h.items)) if h.weights is None else h.weights for h in contexts]
    return np.concatenate(weights, dtype=np.float32)
