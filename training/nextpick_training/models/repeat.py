"""Fitting the `repeat` path, which recommends items from the user's history again."""

from typing import Any

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.data.events import EventLog
from nextpick_training.common.baskets import find_baskets
from nextpick_training.common.context import FitContext
from nextpick_training.sampling.counts import log_user_counts
from nextpick_training.trainer.search import Hyperparameters, fit_count_model

TIME_SHARE = 0.005
GRID = {
    "half_life_days": (120.0, 3650.0, 30.0, 7.0, 1.0),
    "decay": (0.99, 1.0, 0.9, 0.7),
    "popularity": (0.01, 0.05, 0.2),
}

PRIOR_USERS = 10
PRIOR_VISITS = 50
"""In an item's two repeat rates, the site's rates weigh as much as this many users and visits."""
MAX_VISITS_PER_USER = 20
"""In an item's repeats per visit, one user counts for at most this many visits."""
LATE_HALF_LIFE = 0.1
"""A late vote halves with each such share of the user's visits that came after it."""
MIN_RELATIVE_SHARE = 0.1
"""Added to an item's share of the votes over the mean share, so that its log is finite."""


def fit(context: FitContext) -> dict[str, Any]:
    """Tune how fast a user's earlier items fade, and how much their popularity counts."""
    popularity = log_user_counts(context.events)
    item_signals = measure_item_signals(context.events)

    def build_arrays(options: Hyperparameters) -> dict[str, Array]:
        prior = np.float32(options["popularity"]) * popularity
        return {"prior": prior, "item_signals": item_signals}

    # The path lists only seen items, so it can be scored only where those are allowed.
    return fit_count_model(context, GRID, build_arrays, seen="allow")


def measure_item_signals(log: EventLog) -> Floats:
    """Return [signals, items + 1], in the order of the path's `ITEM_SIGNALS`.

    The last column is for any item without events. All are rates or shares, so they keep their
    scale when the path catches up on more events.
    """
    size = int(log.items.max(initial=-1)) + 2
    starts, ends = find_baskets(log).T
    visit_sizes = ends - starts
    visit_users = log.users[starts]
    visit_counts = np.bincount(visit_users, minlength=log.user_count)
    later_visits = np.cumsum(visit_counts)[visit_users] - np.arange(len(starts)) - 1

    event_visits = np.repeat(np.arange(len(starts)), visit_sizes)
    items, first_visits, latest_visits, repeats = _user_item_pairs(log, event_visits)

    chances = later_visits[first_visits]
    repeat_rates = _log_rates(items, repeats > 0, chances > 0, PRIOR_USERS, size)
    scale = MAX_VISITS_PER_USER / np.maximum(chances, MAX_VISITS_PER_USER)
    visit_rates = _log_rates(items, repeats * scale, chances * scale, PRIOR_VISITS, size)

    # An item that fills a visit by itself says more than one among fifty.
    votes = 1 / visit_sizes[latest_visits]
    # If a user's visits are spread evenly over the log, this share of it came after each one.
    ages = (later_visits + 1) / (visit_counts[visit_users] + 1)
    late_votes = votes * 0.5 ** (ages[latest_visits] / LATE_HALF_LIFE)
    shares = [_log_relative_shares(items, weights, size) for weights in (votes, late_votes)]
    return np.array([repeat_rates, visit_rates, *shares], np.float32)


def _user_item_pairs(log: EventLog, event_visits: Ints) -> tuple[Rows, Ints, Ints, Ints]:
    """Return each user-item pair's item, first visit, latest visit and visits after the first."""
    # The sort is stable, so each pair's events lie together and in order of time.
    order = np.argsort(log.items, kind="stable")
    items = log.items[order]
    visits = event_visits[order]
    starts_pair = (np.diff(items, prepend=-1) != 0) | (np.diff(log.users[order], prepend=-1) != 0)
    ends_pair = np.roll(starts_pair, -1)
    is_repeat = ~starts_pair & (np.diff(visits, prepend=-1) != 0)
    pairs = np.cumsum(starts_pair) - 1
    repeats = np.bincount(pairs[is_repeat], minlength=int(starts_pair.sum()))
    return items[starts_pair], visits[starts_pair], visits[ends_pair], repeats


def _log_rates(items: Rows, successes: Array, trials: Array, prior: float, size: int) -> Array:
    """Return the log of each item's successes per trial, shrunk towards the site's rate."""
    site_rate = (successes.sum() + 1) / (trials.sum() + 2)
    item_successes = np.bincount(items, weights=successes, minlength=size)
    item_trials = np.bincount(items, weights=trials, minlength=size)
    return np.asarray(np.log((item_successes + prior * site_rate) / (item_trials + prior)))


def _log_relative_shares(items: Rows, votes: Array, size: int) -> Array:
    """Return the log of each item's votes over the mean of the items that have any."""
    totals = np.bincount(items, weights=votes, minlength=size)
    mean = totals.sum() / np.count_nonzero(totals) if len(items) else 1.0
    return np.asarray(np.log(totals / mean + MIN_RELATIVE_SHARE))
