"""The source `trending`: the items that more people than usual have had lately.

The live counts come first. The rises at the end of the version's log follow, so the list is of use
before any live event has arrived.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import NO_ROWS, Array, Floats, Ints, Rows
from nextpick.data.events import DAY, NO_TIME
from nextpick.data.time_span import data_end, data_start
from nextpick.recall.context import Trend
from nextpick.recall.paths.trending import MIN_FUSABLE_COUNT, PRIOR_COUNT
from nextpick.recommender.candidates import CandidateGenerator
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.sources.common import (
    first_allowed_of,
    iter_version_events,
    once_per_version,
    voted_row_count,
)
from nextpick.recommender.state import ServingState

MAX_RECENT_PERIOD = 7 * DAY
EARLIER_PERIODS = 4
"""The log's last period is compared with this many before it. A short log has shorter periods."""

MIN_PEOPLE_IN_LOG = 3


@dataclass(frozen=True, eq=False)
class LoggedDemand:
    """What people had at the end of the version's log."""

    shares: Floats
    """Each item's usual share of the people. The last entry, 0, is for any newer item."""
    rising_rows: Rows
    """The items that rose in the last period, the most first."""


def list_items(
    generator: CandidateGenerator, options: RequestOptions, mask: ItemMask, count: int
) -> Rows:
    """List the items that are rising in the live counts, and then those that rose in the log."""
    state = generator.state
    demand = find_logged_demand(state)
    live_rows = NO_ROWS
    if state.trend is not None:
        rows, counts = _find_live_rises(state.trend, demand)
        live_rows = rows[counts * state.trend_decay_at(generator.context.now) >= MIN_FUSABLE_COUNT]
    return first_allowed_of([live_rows, demand.rising_rows], mask, count)


@once_per_version
def find_logged_demand(state: ServingState) -> LoggedDemand:
    """Count each item's people in the log's last period and in those before, and compare them."""
    data = state.version.data
    end = data_end(data.events)
    span = end - data_start(data.events)
    period = min(MAX_RECENT_PERIOD, span // (EARLIER_PERIODS + 1))
    # A log without times, or with only one, has nothing but an earlier period.
    recent_start = end - period if period else np.iinfo(np.int64).max
    earlier_start = end - (EARLIER_PERIODS + 1) * period if period else NO_TIME

    recent, earlier = np.zeros((2, voted_row_count(state) + 1))
    for _, events in iter_version_events(state):
        is_positive = state.meanings.are_positive(events.rules, events.values)
        is_counted = is_positive & (events.times >= earlier_start)
        is_recent = events.times > recent_start
        for people, is_in_period in ((recent, is_recent), (earlier, ~is_recent)):
            selected = is_counted & is_in_period
            _, first_events = np.unique(events.pairs[selected], return_index=True)
            np.add.at(people, events.items[selected][first_events], 1.0)

    rows = np.flatnonzero(recent >= MIN_PEOPLE_IN_LOG).astype(np.int32)
    expected = _to_shares(earlier)[rows] * recent.sum()
    order = _order_by_rise(recent[rows], expected, state.version.tie_breakers[rows])
    return LoggedDemand(_to_shares(recent + earlier), rows[order])


@lru_cache(maxsize=4)
def _find_live_rises(trend: Trend, demand: LoggedDemand) -> tuple[Rows, Array]:
    """Return the rising items and their counts. One person's count is too low to be listed."""
    has_several_people = trend.counts >= MIN_FUSABLE_COUNT
    rows = trend.rows[has_several_people]
    counts = trend.counts[has_several_people]
    expected = demand.shares.take(rows, mode="clip") * trend.total
    order = _order_by_rise(counts, expected, tie_breakers=rows)
    return rows[order], counts[order]


def _order_by_rise(counts: Array, expected: Array, tie_breakers: Array) -> Ints:
    """Return the indices of the counts that are above expectation, the most surprising first.

    The measure is the excess in standard deviations of a Poisson count. A plain ratio would favour
    the items with few people, and a plain difference the best sellers.
    """
    rises = (counts - expected) / np.sqrt(expected + PRIOR_COUNT)
    order = np.lexsort((tie_breakers, -rises))
    return np.asarray(order[rises[order] > 0])


def _to_shares(counts: Array) -> Floats:
    return np.asarray(counts / max(counts.sum(), 1), np.float32)
