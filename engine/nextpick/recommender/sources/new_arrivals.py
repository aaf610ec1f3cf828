"""The source `new_arrivals`: the items that have a date, the newest first.

The version's items are sorted once. The few whose dates can have changed since are sorted apart,
so that an edit does not cost a sort of the whole catalogue.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Ints, Rows
from nextpick.data.dataset import ADDED, PUBLICATION_COLUMNS, PUBLISHED
from nextpick.data.events import SECOND
from nextpick.live_stats.publication import UNDATED
from nextpick.recommender.candidates import CandidateGenerator
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.sources.common import once_per_version
from nextpick.recommender.state import ServingState

REFRESH_PERIOD = 60 * SECOND
"""An item that only live events name is dated by them, which is checked once in each period."""


class DatedItems(NamedTuple):
    """Items that have a date, the newest first."""

    rows: Rows
    negated_times: Ints

    def arrived_by(self, now: int) -> Rows:
        """Return the rows without those that are dated ahead."""
        return self.rows[self.negated_times.searchsorted(-now) :]


class ChangedItems(NamedTuple):
    """The items that are newer than the version or whose dates have been edited."""

    state_key: tuple[int, ...]
    """Differs between any two states that can have other changed items or dates."""
    columns: tuple[object, ...]
    """The columns whose `id` is in the key. Holding them keeps others from getting the same."""
    rows: Rows
    dated: DatedItems


def list_items(
    generator: CandidateGenerator, options: RequestOptions, mask: ItemMask, count: int
) -> Rows:
    """List the newest allowed items, among the version's own and the changed ones."""
    state = generator.state
    now = generator.context.now
    changed = _find_changed_items(state, now)
    unchanged_mask = mask.without(changed.rows)
    own_rows = unchanged_mask.first_allowed(_sort_version_items(state).arrived_by(now), count)
    changed_rows = mask.first_allowed(changed.dated.arrived_by(now), count)
    if not len(changed_rows):
        return own_rows
    return _sort_by_date(state, np.concatenate((own_rows, changed_rows))).rows[:count]


@once_per_version
def _sort_version_items(state: ServingState) -> DatedItems:
    """Live votes are left out, so that the order does not depend on when a worker started."""
    rows = np.arange(len(state.version.data.items), dtype=np.int32)
    return _sort_by_date(replace(state, vote_window=None), rows)


def _find_changed_items(state: ServingState, now: int) -> ChangedItems:
    catalogue = state.catalogue
    columns = tuple(catalogue.columns[name] for name in PUBLICATION_COLUMNS)
    state_key = (now // REFRESH_PERIOD, len(catalogue), *map(id, columns))
    cached: ChangedItems | None = state.version_cache.get(ChangedItems)
    if cached is not None and cached.state_key == state_key:
        return cached
    newer_rows = np.arange(len(state.version.data.items), len(catalogue), dtype=np.int32)
    edited_rows = [layer.rows for column in columns for layer in column.layers if layer.is_edit]
    rows = np.unique(np.concatenate((newer_rows, *edited_rows)))
    changed = ChangedItems(state_key, columns, rows, _sort_by_date(state, rows))
    state.version_cache[ChangedItems] = changed
    return changed


def _sort_by_date(state: ServingState, rows: Rows) -> DatedItems:
    """Sort items by their publication times, and drop those that have none.

    An item that was added before its first event keeps the date of its addition. Its first sale
    would otherwise make it new a second time.
    """
    columns = state.catalogue.columns
    times = state.publication_times(rows)
    added_times = columns[ADDED].numbers(rows)
    was_added_earlier = np.isnan(columns[PUBLISHED].numbers(rows)) & (added_times < times)
    times[was_added_earlier] = added_times[was_added_earlier]
    is_dated = times != UNDATED
    rows = rows[is_dated]
    negated_times = -times[is_dated]
    order = np.lexsort((state.version.tie_breakers[rows], negated_times))
    return DatedItems(rows[order], negated_times[order])
