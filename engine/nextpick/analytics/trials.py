"""The trials of new items: counting how each has done, and choosing those that are explored next.

A trial counts people, not lists, so one visitor's reloads and clicks count once for each item.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import orjson

from nextpick.analytics.counters import CLICK, daily_counters_name, decode_counters
from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.arrays import Array, Rows
from nextpick.data.events import DAY, SECOND
from nextpick.data.ids import stable_hash
from nextpick.live_stats.publication import UNDATED
from nextpick.recall.paths import EXPLORATION_SOURCE
from nextpick.recommender.exploration import TrialItems, shuffling_keys
from nextpick.recommender.state import ServingState
from nextpick.storage.impressions import Impression, ImpressionStore, TotalsDelta, UserTotals

REFRESH_PERIOD = 5 * SECOND
MAX_STALENESS = 60 * SECOND
MEMORY_DAYS = 30
"""A trial's counts are read for this many days, after which an item may get another."""

MAX_TRIAL_ITEMS = 100
"""Half of them are the newest items. The others are a daily sample of all that are untried."""
ESTABLISHED_PEOPLE = 30
"""An item that this many people have had leaves its trial, and is left to the live counts."""
MAX_PEOPLE_SHOWN = 2000
MIN_CHANCE = 0.05
PRIOR_CLICKS = 2
"""An item starts as if it had had this many clicks, at just the usual rate."""

LOW_SLOT_FACTOR = 0.5
"""A trial has a low slot, where the usual rate is taken to be this share of the site's."""
PRIOR_RATE = 0.02
PRIOR_SHOWN = 500
MIN_USUAL_RATE = 0.002
MIN_SITE_CLICKS = 20
"""Items of unknown age are tried only once the site has shown that it reports its clicks."""

SHOWN = "lists"
"""The field of `UserTotals`, and the measure, that counts the people who were shown an item."""

TrialCounts = Counter[tuple[str, str]]
"""A number of people for each item and measure."""


def trial_counters_name(day: int) -> str:
    """Name the group of a day's trials. A key is an item and a measure."""
    return f"trials:{day}"


def chance_of_usual_rate(shown: int, clicks: int, usual_rate: float) -> float:
    """Return the posterior probability that an item's click rate is at least the usual one.

    Clicks are Poisson and the prior is a Gamma distribution, so this is a Poisson sum. A lone click
    is left out, so that one visitor cannot raise the result.
    """
    shape = PRIOR_CLICKS + (clicks if clicks > 1 else 0)
    expected = PRIOR_CLICKS + shown * usual_rate
    log_terms = (n * math.log(expected) - expected - math.lgamma(n + 1) for n in range(shape))
    return sum(map(math.exp, log_terms))


def count_shown(store: ImpressionStore, impressions: Iterable[Impression], now: int) -> None:
    """Count the people who were shown an explored item for the first time in these lists."""
    people = []
    for impression in impressions:
        bit = 1 << impression.path_names.index(EXPLORATION_SOURCE)
        if bit in impression.path_bits:
            people.append((impression, impression.path_bits.index(bit)))
    _count_people(store, people, SHOWN, now)


def count_clicks(
    store: ImpressionStore, clicks: Iterable[tuple[Impression, int]], now: int
) -> None:
    """Count people's first clicks on explored items, given each click's list and item index."""
    people = [
        (impression, item_index)
        for impression, item_index in clicks
        if EXPLORATION_SOURCE in impression.paths_at(item_index)
    ]
    _count_people(store, people, CLICK, now)


def _count_people(
    store: ImpressionStore, entries: list[tuple[Impression, int]], measure: str, now: int
) -> None:
    """Add to each user's own totals for the item, and count the users who had none of a measure."""
    people = list(
        {
            (impression.user_hash, impression.items[item_index])
            for impression, item_index in entries
            if impression.user_hash is not None
        }
    )
    if not people:
        return
    # The item's hash stands in for its ID, which may be long.
    delta = TotalsDelta(UserTotals(**{measure: 1}), now)
    deltas = {(user_hash, f"trial {stable_hash(item)}"): delta for user_hash, item in people}
    counts = Counter(
        orjson.dumps((item, measure)).decode()
        for (_, item), totals in zip(people, store.add_totals(deltas), strict=True)
        if totals is not None and getattr(totals, measure) == 1
    )
    if counts:
        store.add_counts({trial_counters_name(now // DAY): counts})


class TrialPlanner:
    """Chooses the items on trial from the store's counts, which all workers share."""

    def __init__(self, impression_store: ImpressionStore) -> None:
        self._impression_store = impression_store
        self._settled_days = range(0)
        self._settled_counts = TrialCounts()
        """The counts of the days before yesterday, which no longer change."""

    def plan(self, state: ServingState, now: int) -> TrialItems | None:
        """Return the items to explore from now on, or None if there are none."""
        today = now // DAY
        counts = self._read_trial_counts(today)
        shown_items = [item for item, measure in counts if measure == SHOWN]
        rows = _find_new_rows(state, shown_items, now)
        if not len(rows):
            return None

        site_shown, site_clicks = self._read_site_counts(today)
        site_rate = (site_clicks + PRIOR_RATE * PRIOR_SHOWN) / (site_shown + PRIOR_SHOWN)
        usual_rate = max(LOW_SLOT_FACTOR * site_rate, MIN_USUAL_RATE)

        catalogue = state.catalogue
        product_counts = _sum_by_product(catalogue, counts)

        def chance_of(product: int) -> float:
            shown = product_counts[product, SHOWN]
            clicks = product_counts[product, CLICK]
            is_over = shown >= MAX_PEOPLE_SHOWN or clicks >= ESTABLISHED_PEOPLE
            return 0.0 if is_over else chance_of_usual_rate(shown, clicks, usual_rate)

        shown_products = [product for product, measure in product_counts if measure == SHOWN]
        ended = [product for product in shown_products if chance_of(product) < MIN_CHANCE]
        rows = rows[~np.isin(catalogue.representatives(rows), ended)]
        rows = _choose_rows(state, rows, today, with_undated=site_clicks >= MIN_SITE_CLICKS)
        if not len(rows):
            return None
        items = catalogue.ids.ids(rows)
        hashes = np.array(list(map(stable_hash, items)), np.int64)
        chances = np.array(list(map(chance_of, catalogue.representatives(rows).tolist())))
        return TrialItems(items, hashes, chances, valid_until=now + MAX_STALENESS)

    def _read_trial_counts(self, today: int) -> TrialCounts:
        settled_days = range(today - MEMORY_DAYS + 1, today - 1)
        if settled_days != self._settled_days:
            self._settled_counts = self._sum_days(settled_days)
            self._settled_days = settled_days
        return self._settled_counts + self._sum_days((today - 1, today))

    def _sum_days(self, days: Iterable[int]) -> TrialCounts:
        counts = TrialCounts()
        for group in self._read_groups(map(trial_counters_name, days)):
            for (item, measure), total in decode_counters(group):
                counts[item, measure] += int(total)
        return counts

    def _read_site_counts(self, today: int) -> tuple[int, int]:
        """Return how many items all lists showed today and yesterday, and how many were clicked."""
        totals = Counter[str]()
        for group in self._read_groups(map(daily_counters_name, (today - 1, today))):
            for (_, _, facet, _, measure), total in decode_counters(group):
                if facet == "all":
                    totals[measure] += int(total)
        return totals["shown"], totals[CLICK]

    def _read_groups(self, names: Iterable[str]) -> Iterable[Mapping[str, float]]:
        return self._impression_store.read_counts(list(names)).values()


def _sum_by_product(catalogue: Catalogue, counts: TrialCounts) -> Counter[tuple[int, str]]:
    """Return the counts by representative and measure, since a product's variants share a trial."""
    products = catalogue.representatives(catalogue.ids.rows(item for item, _ in counts))
    sums = Counter[tuple[int, str]]()
    for product, ((_, measure), count) in zip(products.tolist(), counts.items(), strict=True):
        sums[product, measure] += count
    return sums


def _find_new_rows(state: ServingState, shown_items: list[str], now: int) -> Rows:
    """Return the eligible items that few people have had, and that had no events in training.

    A trial that has begun goes on although a later training has seen the item's first clicks.
    """
    learned_count = state.version.data.active_item_count
    shown_rows = state.catalogue.representatives(state.catalogue.ids.rows(shown_items))
    is_learned = (shown_rows >= 0) & (shown_rows < learned_count)
    learned_rows = state.catalogue.with_variants(shown_rows[is_learned])
    unlearned_rows = np.arange(learned_count, len(state.catalogue), dtype=np.int32)
    unlearned_rows = state.new_item_mask.first_allowed(unlearned_rows, len(unlearned_rows))
    rows = np.concatenate((learned_rows, unlearned_rows))
    if not len(rows):
        return rows
    rows = state.eligibility.eligible(now).first_allowed(rows, len(rows))
    rows = state.catalogue.one_per_product(rows)
    if state.vote_window is None:
        return rows
    is_established = state.vote_window.tables.items["voters"] >= ESTABLISHED_PEOPLE
    return rows[~np.isin(state.catalogue.representatives(rows), np.flatnonzero(is_established))]


def _choose_rows(state: ServingState, rows: Rows, today: int, with_undated: bool) -> Rows:
    """Choose at most MAX_TRIAL_ITEMS of the rows: the newest, and then a daily sample.

    The sample lets the others have their turn, even if no request allows the newest items.
    """
    times = state.publication_times(rows)
    keys = shuffling_keys(state.version.tie_breakers[rows], today)
    dated = np.flatnonzero(times != UNDATED)
    newest = dated[_lowest(-times[dated], keys[dated], MAX_TRIAL_ITEMS // 2)]
    is_other = (times != UNDATED) | with_undated
    is_other[newest] = False
    others = np.flatnonzero(is_other)
    sampled = others[_lowest(keys[others], keys[others], MAX_TRIAL_ITEMS - len(newest))]
    return rows[np.concatenate((newest, sampled))]


def _lowest(values: Array, tie_breakers: Array, count: int) -> Array:
    """Return the indices of the `count` lowest values, without sorting them all."""
    if len(values) <= count:
        return np.arange(len(values))
    indices = np.flatnonzero(values <= np.partition(values, count)[count])
    return indices[np.lexsort((tie_breakers[indices], values[indices]))[:count]]
