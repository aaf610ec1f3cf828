"""The counters that impressions and attributed events add to, and how they are written.

Counters are stored in named groups, and reports are made from them alone. Within a daily group or
an experiment's group, a counter's key is a JSON list.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress
from operator import add
from typing import Any, NamedTuple

import numpy as np
import orjson

from nextpick.config.experiments import Assignment
from nextpick.data.arrays import Array
from nextpick.data.events import DAY
from nextpick.storage.impressions import (
    CounterGroups,
    Impression,
    ImpressionStore,
    TotalsDelta,
    UserTotals,
)

MAX_POSITION = 100
"""Later positions in a list are counted as this one."""

CLICK = "clicks"
CONVERSION = "conversions"
SEEN_MARK = "seen"
MEASURES = ("lists", "shown", CLICK, CONVERSION, "value")
MOMENT_VARIABLES = ("users", *UserTotals._fields)
"""For each day and variant, an experiment keeps the sums over users of the products of these."""

CounterKey = tuple[Any, ...]
Participant = tuple[int, str]
"""A user's hash and an experiment's key."""


class Attribution(NamedTuple):
    """An event, attributed to one item of the list that led to it."""

    impression: Impression
    item_index: int
    is_conversion: bool
    value: float


class PurchaseKey(NamedTuple):
    """Who made a purchase, and when."""

    user_hashes: tuple[int, ...]
    """The buyer, then the users who were merged into them."""
    time: int


def daily_counters_name(day: int) -> str:
    """Name the group of a day's lists, clicks and conversions.

    A key is a scenario, a version, a facet (all, path or position), a label and a measure.
    """
    return f"day:{day}"


def logging_counters_name(day: int) -> str:
    """Name the group of a day's logging outcomes: `logged`, `dropped` and `uncredited`."""
    return f"log:{day}"


def experiment_counters_name(key: str) -> str:
    """Name an experiment's group. A key is a day, a variant and two `MOMENT_VARIABLES` indices."""
    return f"experiment:{key}"


def decode_counters(counters: Mapping[str, float]) -> Iterator[tuple[list[Any], float]]:
    """Yield each counter of a group as its parsed key and its total."""
    return ((orjson.loads(key), total) for key, total in counters.items())


def capped_position(impression: Impression, item_index: int) -> int:
    """Return an item's position, counted from 1 across pages, and at most `MAX_POSITION`."""
    return min(impression.offset + item_index + 1, MAX_POSITION)


class CounterDeltas:
    """Accumulates, in memory, what one batch adds to the counters."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[CounterKey, float]] = defaultdict(lambda: defaultdict(float))

    def add(
        self, impression: Impression, facet: str, label: str | int, measure: str, amount: float
    ) -> None:
        """Add to one counter of the day on which the list was served, however late its event is."""
        counters = self._groups[daily_counters_name(impression.time // DAY)]
        counters[impression.scenario, impression.model, facet, label, measure] += amount

    def add_to_item(
        self, impression: Impression, item_index: int, measure: str, amount: float
    ) -> None:
        """Add to the overall counter, and to those of an item's position and recall paths."""
        self.add(impression, "all", "", measure, amount)
        self.add(impression, "position", capped_position(impression, item_index), measure, amount)
        for path in impression.paths_at(item_index):
            self.add(impression, "path", path, measure, amount)

    def add_moments(
        self, experiment_key: str, day: int, variant: str, totals: Array, increases: Array
    ) -> None:
        """Add the change in a variant's moments that comes from an increase in users' totals.

        `totals`, which include the `increases`, and `increases` have shape [users, UserTotals].
        Each user's changes add up to the products of their totals, whichever workers make them.
        """
        after = _with_user_indicator(totals)
        before = _with_user_indicator(totals - increases)
        # The matrix is symmetric, so only its upper triangle is stored.
        changes = np.triu(after.T @ after - before.T @ before)
        group = experiment_counters_name(experiment_key)
        for row, column in np.argwhere(changes).tolist():
            self._groups[group][day, variant, row, column] += changes[row, column].item()

    def to_counts(self) -> CounterGroups:
        """Return the deltas as the store takes them, with their keys as JSON."""
        groups = {}
        for name, counters in self._groups.items():
            groups[name] = {orjson.dumps(key).decode(): total for key, total in counters.items()}
        return groups


def _with_user_indicator(totals: Array) -> Array:
    """Prepend the variable `users`, which is 1 for each user who has been served a list."""
    has_lists = totals[:, 0] > 0
    return np.column_stack((has_lists, totals))


class CounterWriter:
    """Writes one batch of impressions or attributions. The counters change only at `commit`."""

    def __init__(
        self, impression_store: ImpressionStore, assignments: Iterable[Assignment], now: int
    ) -> None:
        self._impression_store = impression_store
        self._now = now
        self._assignments = {assignment.key: assignment for assignment in assignments}
        self._counter_deltas = CounterDeltas()
        self._user_deltas: dict[Participant, TotalsDelta] = {}

    def add_impressions(self, impressions: Sequence[Impression]) -> None:
        """Store served lists, and count them and their items as shown."""
        self._impression_store.add(impressions)
        self._count_impressions(impressions)

    def add_seen_impressions(self, impressions: Sequence[Impression]) -> list[Impression]:
        """Store lists that pages have reported as seen. Count and return those that are new.

        A page may report a list again, to any worker. Only the first report adds the mark.
        """
        distinct = list({impression.id: impression for impression in impressions}.values())
        self._impression_store.add(distinct)
        are_new = self._impression_store.add_marks([(each.id, SEEN_MARK) for each in distinct])
        new_impressions = list(compress(distinct, are_new))
        self._count_impressions(new_impressions)
        return new_impressions

    def _count_impressions(self, impressions: Sequence[Impression]) -> None:
        # Lists that add to the same counters are counted together, which is much quicker.
        groups = defaultdict[object, list[Impression]](list)
        for impression in impressions:
            day = impression.time // DAY
            size = len(impression.items)
            key = (day, impression.scenario, impression.model, impression.offset, size)
            groups[key].append(impression)
            if impression.arm:
                self._add_for_user(impression, UserTotals(lists=1, shown=size), impression.time)
        for group in groups.values():
            self._count_shown(group)

    def add_attributions(self, attributions: Sequence[Attribution]) -> None:
        """Count the clicks, conversions and value of attributed events.

        An item of a list is clicked once and converts once, however many events follow. To ensure
        that, each is recorded as a mark on the stored list, and only new marks are counted.
        """
        outcomes = []
        for attribution in attributions:
            outcomes.append((attribution, CLICK))
            if attribution.is_conversion:
                outcomes.append((attribution, CONVERSION))
        marks = [
            (attribution.impression.id, f"{measure} {attribution.item_index}")
            for attribution, measure in outcomes
        ]
        are_new = self._impression_store.add_marks(marks)
        deltas = self._counter_deltas
        for (attribution, measure), is_new in zip(outcomes, are_new, strict=True):
            if is_new:
                impression = attribution.impression
                deltas.add_to_item(impression, attribution.item_index, measure, amount=1)
                self._add_for_user(impression, UserTotals(**{measure: 1}), self._now)
        for attribution in attributions:
            if attribution.value:
                impression = attribution.impression
                deltas.add_to_item(impression, attribution.item_index, "value", attribution.value)

    def add_purchase_values(self, values: Mapping[PurchaseKey, float]) -> None:
        """Count all that users spend in their experiments, whether or not a list led to it.

        A purchase counts for the first of its `user_hashes` that had been served a list by then.
        """
        for experiment_key in self._assignments:
            pending = list(values.items())
            while pending:
                pending = self._write_purchase_round(experiment_key, pending)

    def commit(self) -> None:
        """Write the accumulated user totals and counters to the store."""
        if self._user_deltas:
            self._write_user_totals(self._user_deltas)
        counts = self._counter_deltas.to_counts()
        if counts:
            self._impression_store.add_counts(counts)

    def _count_shown(self, group: Sequence[Impression]) -> None:
        """Count lists that share their day, scenario, version, offset and length."""
        deltas = self._counter_deltas
        first = group[0]
        deltas.add(first, "all", "", "lists", len(group))
        deltas.add(first, "all", "", "shown", len(group) * len(first.items))
        for item_index in range(len(first.items)):
            deltas.add(first, "position", capped_position(first, item_index), "shown", len(group))
        all_path_bits = chain.from_iterable(impression.path_bits for impression in group)
        path_bits = np.fromiter(all_path_bits, np.int64)
        for bit, path in enumerate(first.path_names):
            items_from_path = int(np.count_nonzero(path_bits & (1 << bit)))
            if items_from_path:
                deltas.add(first, "path", path, "shown", items_from_path)

    def _add_for_user(self, impression: Impression, increase: UserTotals, time: int) -> None:
        """Add to the totals of a list's user, if the list was served in a running experiment."""
        if impression.user_hash is None or not impression.arm:
            return
        experiment_key = impression.arm[0]
        if experiment_key not in self._assignments:
            return
        participant = (impression.user_hash, experiment_key)
        earlier = self._user_deltas.get(participant)
        if earlier is not None:
            increase = UserTotals._make(map(add, earlier.totals, increase))
            time = earlier.time
        self._user_deltas[participant] = TotalsDelta(increase, time)

    def _write_purchase_round(
        self, experiment_key: str, purchases: list[tuple[PurchaseKey, float]]
    ) -> list[tuple[PurchaseKey, float]]:
        """Write one purchase for each user, which is all that a write takes, and return the rest.

        A purchase whose first user is not in the experiment is returned too, without that user.
        """
        chosen_index_by_user = {
            purchase.user_hashes[0]: index for index, (purchase, _) in enumerate(purchases)
        }
        chosen = [purchases[index] for index in chosen_index_by_user.values()]
        deltas = {}
        for purchase, value in chosen:
            participant = (purchase.user_hashes[0], experiment_key)
            deltas[participant] = TotalsDelta(UserTotals(value=value), purchase.time)
        users_in_experiment = self._write_user_totals(deltas)

        chosen_indices = set(chosen_index_by_user.values())
        remaining = [pair for index, pair in enumerate(purchases) if index not in chosen_indices]
        for purchase, value in chosen:
            other_users = purchase.user_hashes[1:]
            if other_users and purchase.user_hashes[0] not in users_in_experiment:
                remaining.append((PurchaseKey(other_users, purchase.time), value))
        return remaining

    def _write_user_totals(self, deltas: Mapping[Participant, TotalsDelta]) -> set[int]:
        """Add to users' stored totals and queue the change in moments.

        It returns the hashes of the users who are in the experiment. The others get no totals.
        """
        changes_by_arm = defaultdict[tuple[str, str], list[tuple[UserTotals, UserTotals]]](list)
        users_in_experiment = set()
        new_totals = self._impression_store.add_totals(deltas)
        for (participant, delta), totals in zip(deltas.items(), new_totals, strict=True):
            if totals is None:
                continue
            user_hash, experiment_key = participant
            variant = self._assignments[experiment_key].assign_variant(user_hash)
            changes_by_arm[experiment_key, variant].append((totals, delta.totals))
            users_in_experiment.add(user_hash)
        today = self._now // DAY
        for (experiment_key, variant), changes in changes_by_arm.items():
            # From [users, 2, UserTotals] to two arrays of shape [users, UserTotals].
            after, increases = np.array(changes, float).swapaxes(0, 1)
            self._counter_deltas.add_moments(experiment_key, today, variant, after, increases)
        return users_in_experiment
