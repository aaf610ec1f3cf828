"""The source `best_sellers`: the items that sold most in the last period of the version's log.

An item is ranked by the shortest period in which it had enough buyers, and comes before all items
that need a longer one. That gives one order over the catalogue, whose start is the recent best
sellers. A narrow filter skips further down it, and so gets a longer period at no extra cost.
"""

from typing import NamedTuple

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SalesMeasure
from nextpick.data.arrays import NO_ROWS, Array, Bools, Rows
from nextpick.data.events import DAY
from nextpick.data.segments import segment_indices
from nextpick.data.time_span import data_end
from nextpick.recall.paths.popular import Popular
from nextpick.recommender.candidates import CandidateGenerator
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.sources.common import (
    first_allowed_of,
    iter_version_events,
    once_per_version,
    voted_row_count,
)
from nextpick.recommender.sources.sales import Sales, find_trusted_sales
from nextpick.recommender.state import ServingState

PERIOD_FACTORS = np.array([1, 4, 16])
"""The periods are these multiples of the scenario's `period_days`, and then the whole log."""
PERIOD_COUNT = len(PERIOD_FACTORS) + 1

MIN_BUYERS = 5
"""A period in which an item has fewer buyers is too thin to rank it by."""


class BestSellerOrders(NamedTuple):
    """The items that have been sold, best first."""

    site: Rows
    by_segment: list[Rows]
    """Each has only the items with enough buyers in the segment, so it shows no one's purchases."""


class SalesTally:
    """Collects the sales of the site or of one segment, and orders the items by them.

    A sale is kept as its *cell*, which is its index in a table of [items, periods].
    """

    def __init__(self) -> None:
        self._buyer_cells = [NO_ROWS]
        self._sale_cells = [NO_ROWS]
        self._amounts: list[Array] = [np.empty(0, np.float32)]

    def add(self, pairs: Array, cells: Rows, amounts: Array | None) -> None:
        """Add sales in the order of `Sales`. A buyer counts once, at their latest purchase."""
        is_latest = np.diff(pairs, append=-1) != 0
        self._buyer_cells.append(cells[is_latest])
        if amounts is not None:
            self._sale_cells.append(cells)
            self._amounts.append(amounts)

    def order(self, tie_breakers: Array, min_buyers: int) -> Rows:
        """Order the items that have `min_buyers` in all, by their amounts or else their buyers."""
        item_count = len(tie_breakers)
        buyers = _sum_by_period(np.concatenate(self._buyer_cells), None, item_count)
        totals = buyers
        amounts = np.concatenate(self._amounts)
        if len(amounts):
            totals = _sum_by_period(np.concatenate(self._sale_cells), amounts, item_count)
        rows = np.flatnonzero(buyers[:, -1] >= min_buyers).astype(np.int32)
        thin_period_counts = (buyers[rows] < MIN_BUYERS).sum(axis=1)
        figures = totals[rows, np.minimum(thin_period_counts, PERIOD_COUNT - 1)]
        order = np.lexsort((tie_breakers[rows], -buyers[rows, -1], -figures, thin_period_counts))
        return np.asarray(rows[order])


def list_items(
    generator: CandidateGenerator, options: RequestOptions, mask: ItemMask, count: int
) -> Rows:
    """List the best sellers of the request's segments, the most telling first, then the site's."""
    state = generator.state
    scenario = options.scenario
    orders = find_best_sellers(state, scenario.rank_by, scenario.period_days, scenario.price)
    segments = []
    if generator.context.segments:
        information = state.version.paths[Popular.name].arrays["segment_information"]
        segments = segment_indices(generator.context.segments, information)
    segment_orders = [orders.by_segment[segment] for segment in segments]
    return first_allowed_of([*segment_orders, orders.site], mask, count)


@once_per_version
def find_best_sellers(
    state: ServingState, measure: SalesMeasure, period_days: float, price: str | None
) -> BestSellerOrders:
    """Order the version's items by their sales, on the site and in each segment.

    The periods end where the log does, so an old log gives the best sellers of its own last days.
    """
    version = state.version
    log = version.data.events
    end = data_end(log)
    period_lengths = PERIOD_FACTORS * period_days * DAY
    site_tally = SalesTally()
    segment_tallies = [SalesTally() for _ in version.segments.pairs]
    for chunk, events in iter_version_events(state):
        sales = find_trusted_sales(state, chunk, events)
        periods = period_lengths.searchsorted(end - sales.times)
        cells = (sales.items * PERIOD_COUNT + periods).astype(np.int32)
        amounts = _measure_sales(state, sales, events.variants[sales.positions], measure, price)
        site_tally.add(sales.pairs, cells, amounts)
        if not segment_tallies:
            continue
        segment_bits = version.segments.event_bits(log, chunk)[sales.positions]
        for segment, tally in enumerate(segment_tallies):
            is_own: Bools = (segment_bits & (1 << segment)) != 0
            own_amounts = None if amounts is None else amounts[is_own]
            tally.add(sales.pairs[is_own], cells[is_own], own_amounts)

    tie_breakers = version.tie_breakers[: voted_row_count(state)]
    return BestSellerOrders(
        site=site_tally.order(tie_breakers, min_buyers=1),
        by_segment=[tally.order(tie_breakers, MIN_BUYERS) for tally in segment_tallies],
    )


def _measure_sales(
    state: ServingState, sales: Sales, variants: Rows, measure: SalesMeasure, price: str | None
) -> Array | None:
    """Return each sale's units or revenue, or None if only buyers count. `variants` were sold."""
    if measure == "buyers":
        return None
    has_amounts = state.meanings.rules.value == "amount"
    units = np.ones(len(sales.items)) if has_amounts else np.nan_to_num(sales.quantities, nan=1)
    if measure == "units":
        return np.asarray(units, np.float32)
    if has_amounts:
        revenues = sales.quantities
    else:
        assert price is not None, "`check_sources` has refused such a scenario"
        revenues = units * state.catalogue.attributes[price].numbers(variants)
    return np.asarray(np.nan_to_num(revenues), np.float32)


def _sum_by_period(cells: Rows, amounts: Array | None, item_count: int) -> Array:
    """Return [items, periods], in which each period includes the shorter ones."""
    sums = np.bincount(cells, amounts, minlength=item_count * PERIOD_COUNT)
    return np.asarray(sums.reshape(item_count, PERIOD_COUNT).cumsum(axis=1))
