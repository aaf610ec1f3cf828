"""The input of a recall path: each request's context, and a batch of requests."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self, TypeVar

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.data.events import NO_TIME, SECOND
from nextpick.kernels import EMPTY
from nextpick.kernels.histories import last_items_and_gaps, recent_known_items
from nextpick.live_stats.window import VoteWindow
from nextpick.storage.base import Attributes

TREND_HALF_LIVES = 8
MIN_TREND_COUNT = 0.5**TREND_HALF_LIVES
"""An item stops trending when its count has decayed to this."""

REQUEST_BATCH_SIZE = 32

MAX_HISTORY_WINDOW = 1000
"""The most history items that `Batch.recent_items` returns, unless it is given a width."""

MIN_RECENCY_WEIGHT = 0.01
"""History items whose weight has decayed below this are not worth reading."""

MIN_WEIGHT_TOTAL = np.float32(1e-30)
"""Avoids a division by zero for an empty history."""

UNTIMED_EVENT_AGE = 30 * SECOND
"""A last item without a time, such as one in a request's `recent`, is taken to be this old."""

NO_WEIGHTS = np.empty(0, np.float32)

Element = TypeVar("Element")


@dataclass(frozen=True, slots=True, eq=False)
class Trend:
    """The trending items, and their time-decayed counts at one moment."""

    rows: Rows  # sorted
    counts: Array  # in the order of `rows`
    rows_by_count: Rows  # the same items, the highest count first
    total: float

    @classmethod
    def from_counts(cls, rows: Rows, counts: Array, tie_breakers: Ints) -> Self:
        """Build a trend from distinct rows, in any order, and their counts."""
        by_row = np.argsort(rows)
        by_count = np.lexsort((tie_breakers[rows], -counts))
        return cls(rows[by_row], counts[by_row], rows[by_count], float(counts.sum()))

    def look_up_counts(self, rows: Rows) -> Array:
        """Return the count of each item, which is 0 if it is not trending."""
        positions = np.minimum(self.rows.searchsorted(rows), len(self.rows) - 1)
        is_trending = self.rows[positions] == rows
        return np.asarray(self.counts[positions] * is_trending)


@dataclass(slots=True)
class RecallContext:
    """Everything that the recall paths know about one request.

    Users and items are given as rows. One that is not known has the row UNKNOWN (-1).
    """

    user: int
    items: Rows
    """The items of the user's positive events, oldest first."""
    times: Ints
    weights: Floats | None = None
    """The weights of the events, or None if all are 1."""
    attributes: Attributes | None = None
    """The user's attributes from the store, which replace those in the version."""
    trend: Trend | None = None
    trend_decay: float = 1.0
    """The factor that decays the trend's counts to the moment of the request."""
    is_basket: bool = False
    """Whether the items all count alike, whatever their order."""
    now: int = 0
    """The time of the request."""
    vote_window: VoteWindow | None = None
    catalogue: Catalogue | None = None
    """It gives the items' publication times, and is set whenever `vote_window` is."""
    user_hash: int = 0
    """The `stable_hash` of the user's ID, by which their own votes are recognised."""
    live_items: Rows | None = None
    """The history for the paths that read the vote window, if `items` hides some of it."""
    segments: int = 0
    """The version's segments that the request's context belongs to, as bits."""
    variants: Rows | None = None
    """If `items` are products' representatives: the items that the user had, the preferred last."""

    @property
    def has_known_items(self) -> bool:
        # The last item is nearly always known, which saves a pass over the others.
        return len(self.items) > 0 and bool(self.items[-1] >= 0 or self.items.max() >= 0)


class RecentItems(NamedTuple):
    """The latest known items of each request, oldest first, with any padding before them."""

    items: Rows  # [requests, items]
    recency_weights: Floats  # [requests, items]
    """Each event's weight, decayed by the number of known items that came after it."""
    weight_totals: Floats  # [requests, 1]

    @property
    def normalised_weights(self) -> Floats:
        """The weights, scaled to add up to 1 for each request."""
        return np.asarray(self.recency_weights / np.maximum(self.weight_totals, MIN_WEIGHT_TOTAL))


class Batch:
    """The contexts and masks of several requests, as arrays that the kernels can read.

    The histories are joined end to end in `items`, `times` and `weights`: that of request `r` is
    `offsets[r]:offsets[r + 1]`. A batch that is only encoded, and not searched, needs no masks.
    """

    def __init__(self, contexts: Sequence[RecallContext], masks: Sequence[ItemMask] = ()) -> None:
        self.contexts = contexts
        self.masks = masks
        self.bitmaps = np.array([mask.bitmap for mask in masks])  # [requests, bytes]
        self.lengths = [len(context.items) for context in contexts]
        self.offsets = np.array([0, *accumulate(self.lengths)])
        self.items = np.concatenate([context.items for context in contexts])
        self.times = np.concatenate([context.times for context in contexts])
        self.weights = _concatenate_weights(contexts)
        """The weights of the events. It is empty if all are 1."""
        self.users = np.array([context.user for context in contexts])
        self.has_known_items = np.array([context.has_known_items for context in contexts])
        self._is_basket = np.array([context.is_basket for context in contexts])
        self._has_baskets = any(context.is_basket for context in contexts)
        self._last_items_by_width: dict[int, tuple[Rows, Ints]] = {}

    def __len__(self) -> int:
        return len(self.contexts)

    @property
    def vote_window(self) -> VoteWindow | None:
        """The recent votes, which all the requests of a batch share."""
        return self.contexts[0].vote_window

    @cached_property
    def request_times(self) -> Ints:
        return np.array([context.now for context in self.contexts], np.int64)

    @cached_property
    def user_hashes(self) -> Ints:
        return np.array([context.user_hash for context in self.contexts], np.int64)

    @cached_property
    def last_event_times(self) -> Ints:
        """The time of each user's last event, or NO_TIME if they have none."""
        times = np.full(len(self), NO_TIME)
        for request, context in enumerate(self.contexts):
            if len(context.times):
                time = context.times[-1]
                times[request] = context.now - UNTIMED_EVENT_AGE if time == NO_TIME else time
        return times

    def last_live_items(self, width: int) -> Rows:
        """Return the last items as [requests, width], including those that no model has learned."""
        items = np.full((len(self), width), EMPTY, np.int32)
        for request, context in enumerate(self.contexts):
            history = context.items if context.live_items is None else context.live_items
            latest = history[-width:]
            items[request, width - len(latest) :] = latest
        return items

    def last_items_and_gaps(self, width: int) -> tuple[Rows, Ints]:
        """Return the last items, unknown ones too, and the bucket of the time gap before each.

        Both are [requests, width], oldest first, with any padding before them.
        """
        cache = self._last_items_by_width
        if width not in cache:
            cache[width] = last_items_and_gaps(self.offsets, self.items, self.times, width)
        return cache[width]

    def recent_items(self, decay: float, width: int | None = None) -> RecentItems:
        """Return the last known items, each weighing `decay` times as much as the next.

        The padding is EMPTY. A new item's row can lie beyond the arrays that training saved.

        Without a `width`, it returns all the items that still have a weight worth counting.
        The items of a basket do not decay.
        """
        max_items = width or MAX_HISTORY_WINDOW
        if width is None:
            if decay != 1:
                steps_until_negligible = math.ceil(math.log(MIN_RECENCY_WEIGHT, decay))
                max_items = min(steps_until_negligible, max_items)
            max_width = MAX_HISTORY_WINDOW if self._has_baskets else max_items
            longest_history = max(self.lengths)
            width = max(min(max_width, longest_history), 1)
        items, weights, totals = recent_known_items(
            self.offsets, self.items, self.weights, self._is_basket, float(decay), width, max_items
        )
        return RecentItems(items, weights, totals)


def split_into_batches(elements: Sequence[Element]) -> Iterator[Sequence[Element]]:
    """Yield consecutive slices of at most REQUEST_BATCH_SIZE elements."""
    return (
        elements[start : start + REQUEST_BATCH_SIZE]
        for start in range(0, len(elements), REQUEST_BATCH_SIZE)
    )


def _concatenate_weights(contexts: Sequence[RecallContext]) -> Floats:
    if all(context.weights is None for context in contexts):
        return NO_WEIGHTS
    weights = [
        np.ones(len(context.items)) if context.weights is None else context.weights
        for context in contexts
    ]
    return np.concatenate(weights, dtype=np.float32)
