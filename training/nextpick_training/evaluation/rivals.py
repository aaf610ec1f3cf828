"""The simple rules that a replay compares nextpick with: most read, sequential rules and kNN.

They share no code with the recall paths, so that a fault in one cannot flatter the comparison.
Each learns from every event at once, and fills a short list with the day's most read.
"""

from collections import defaultdict
from math import sqrt

import numpy as np

from nextpick.data.arrays import Array, Bools, Ints, Rows
from nextpick.data.events import HOUR, EventLog
from nextpick_training.common.metrics import K
from nextpick_training.common.splits import excluded_items
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.scorer import NO_ITEM

HALF_LIFE_HOURS = (1, 6, 24, 168)
MOST_READ_ROWS = tuple(f"most_read_{hours}h" for hours in HALF_LIFE_HOURS)
FILLER_ROW = "most_read_24h"
RULES_ROW = "sequential_rules"
KNN_ROW = "session_knn"
RIVAL_ROWS = (*MOST_READ_ROWS, RULES_ROW, KNN_ROW)

MAX_RULE_STEPS = 10

KNN_HISTORY_ITEMS = 5
KNN_USERS_PER_ITEM = 300
KNN_NEIGHBOURS = 100
KNN_NEIGHBOUR_ITEMS = 20

NEVER = np.iinfo(np.int64).max


def recommend_with_rivals(holdout: Holdout) -> dict[str, Rows]:
    """Return each rival's lists by its name, as [cases, K] data rows padded with NO_ITEM.

    A rival may not list what the site's rules keep out of nextpick's list.
    """
    log = holdout.data.events
    item_count = len(holdout.data.items)
    timeline = holdout.split.resolve_timeline(holdout.data)
    rivals = Rivals(log, item_count)
    tables = {name: np.full((len(holdout.cases), K), NO_ITEM, np.int32) for name in RIVAL_ROWS}

    times = log.times[[case.start for case in holdout.cases]]
    for index in np.argsort(times, kind="stable").tolist():
        case = holdout.cases[index]
        history = timeline.user_history(case.start)
        mask = timeline.eligible_items(history).without(excluded_items(history, holdout.seen))
        is_allowed = np.unpackbits(mask.bitmap, count=item_count, bitorder="little").astype(bool)

        rivals.advance_to(int(times[index]))
        scores = rivals.score(case.user, history.context.items)
        best = {name: _best_items(scores[name], is_allowed) for name in RIVAL_ROWS}
        for name, items in best.items():
            filled = list(dict.fromkeys(items + best[FILLER_ROW]))[:K]
            tables[name][index, : len(filled)] = filled
    return tables


class Rivals:
    """Scores the items by each rule, from a log's events that are strictly before a moving time."""

    def __init__(self, log: EventLog, item_count: int) -> None:
        self._log = log
        self._item_count = item_count
        self._by_time = np.argsort(log.times, kind="stable")
        self._sorted_times = log.times[self._by_time]
        self._by_item = self._by_time[np.argsort(log.items[self._by_time], kind="stable")]
        self._item_offsets = np.append(0, np.bincount(log.items, minlength=item_count).cumsum())
        self._previous_events, self._next_times = _link_repeats(log)

        self._now = int(self._sorted_times[0])
        self._played_count = 0
        self._user_count = 0
        self._users_by_item = np.zeros(item_count, np.int64)
        self._fading_users = np.zeros((len(HALF_LIFE_HOURS), item_count))

    def advance_to(self, now: int) -> None:
        """Learn the events from strictly before `now`, which must not go back."""
        log = self._log
        end = int(self._sorted_times.searchsorted(now))
        events = self._by_time[self._played_count : end]
        is_repeat = self._previous_events[events] >= 0
        # A user counts once for an item, from their latest event on it.
        replaced = self._previous_events[events[is_repeat]]
        for counts, hours in zip(self._fading_users, HALF_LIFE_HOURS, strict=True):
            counts *= _fade(now - self._now, hours)
            np.add.at(counts, log.items[events], _fade(now - log.times[events], hours))
            np.subtract.at(counts, log.items[replaced], _fade(now - log.times[replaced], hours))
        np.add.at(self._users_by_item, log.items[events[~is_repeat]], 1)
        self._user_count += int((log.positions[events] == 0).sum())
        self._played_count = end
        self._now = now

    def score(self, user: int, history: Rows) -> dict[str, Array]:
        """Return each rival's [items] scores for a user with this history, oldest item first."""
        scores = dict(zip(MOST_READ_ROWS, self._fading_users, strict=True))
        scores[RULES_ROW] = self._sequential_rules(history)
        scores[KNN_ROW] = self._session_knn(user, history)
        return scores

    def _sequential_rules(self, history: Rows) -> Array:
        """Sum 1/d over each time that an item came d steps after the user's last item."""
        log = self._log
        scores = np.zeros(self._item_count)
        if not len(history):
            return scores
        events = self._events_on(int(history[-1]))
        user_ends = log.offsets[log.users[events] + 1]
        for steps in range(1, MAX_RULE_STEPS + 1):
            later = (events + steps)[events + steps < user_ends]
            later = later[log.times[later] < self._now]
            np.add.at(scores, log.items[later], 1 / steps)
        return scores

    def _session_knn(self, user: int, history: Rows) -> Array:
        """Give each neighbour's last items likeness² / √(their number), times the item's IDF."""
        log = self._log
        scores = np.zeros(self._item_count)
        for neighbour, likeness in self._find_neighbours(user, history):
            events = log.user_slice(neighbour)
            known_count = log.times[events].searchsorted(self._now)
            items = list(set(log.items[events][:known_count][-KNN_NEIGHBOUR_ITEMS:].tolist()))
            scores[items] += likeness**2 / sqrt(len(items))
        scored = np.flatnonzero(scores)
        scores[scored] *= np.log(self._user_count / self._users_by_item[scored])
        return scores

    def _find_neighbours(self, user: int, history: Rows) -> list[tuple[int, float]]:
        """Return the other users who are most like this one, each with their likeness.

        Of users who are equally alike, the one who had the shared item latest comes first.
        """
        weights: dict[int, float] = {}
        for steps_back, item in enumerate(history[::-1][:KNN_HISTORY_ITEMS].tolist()):
            weights.setdefault(item, 0.5**steps_back)

        likeness = defaultdict[int, float](float)
        for item, weight in weights.items():
            events = self._events_on(item)
            users = self._log.users[events[self._next_times[events] >= self._now]]
            for other in users[users != user][::-1][:KNN_USERS_PER_ITEM].tolist():
                likeness[other] += weight
        return sorted(likeness.items(), key=lambda pair: -pair[1])[:KNN_NEIGHBOURS]

    def _events_on(self, item: int) -> Ints:
        """Return the indices of an item's events so far, oldest first."""
        events = self._by_item[self._item_offsets[item] : self._item_offsets[item + 1]]
        return events[: self._log.times[events].searchsorted(self._now)]


def _link_repeats(log: EventLog) -> tuple[Ints, Ints]:
    """For each event, find its user's previous one on the item, or -1, and the next one's time."""
    order = np.lexsort((log.items, log.users))
    is_same_pair = (np.diff(log.users[order]) == 0) & (np.diff(log.items[order]) == 0)
    earlier = order[:-1][is_same_pair]
    later = order[1:][is_same_pair]
    previous_events = np.full(len(log), -1)
    previous_events[later] = earlier
    next_times = np.full(len(log), NEVER)
    next_times[earlier] = log.times[later]
    return previous_events, next_times


def _fade(age: int | Ints, half_life_hours: int) -> Array:
    return np.asarray(np.exp2(-age / (half_life_hours * HOUR)))


def _best_items(scores: Array, is_allowed: Bools) -> list[int]:
    """Return up to K allowed items with a positive score, the best first."""
    items = np.flatnonzero((scores > 0) & is_allowed)
    if len(items) > K:
        lowest_score = np.partition(scores[items], -K)[-K]
        items = items[scores[items] >= lowest_score]
    return list(items[np.argsort(-scores[items], kind="stable")][:K].tolist())
