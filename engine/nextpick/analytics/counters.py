"""The counters that impressions and attributed events add to, and how they are written."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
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
"""It stands for all later ones too."""

CLICK, CONVERSION = "clicks", "conversions"
MEASURES = ("lists", "shown", CLICK, CONVERSION, "value")
MOMENT_VARIABLES = ("users", *UserTotals._fields)
"""An experiment's sheet has, for each day and variant, the sums of the products of these."""


def daily_counters_name(day: int) -> str:
    """Its keys are a scenario, a version, a facet (all, path or position), a label, a measure."""
    return f"day:{day}"


def logging_counters_name(day: int) -> str:
    """Its keys are `logged` and `dropped`."""
    return f"log:{day}"


def experiment_counters_name(key: str) -> str:
    """Its keys are a day, a variant, and two places in MOMENTS."""
    return f"experiment:{key}"


def decode_counters(sheet: Mapping[str, float]) -> Iterator[tuple[list[Any], float]]:
    return ((orjson.loads(key), total) for key, total in sheet.items())


class CounterDeltas:
    """What a batch adds to the sheets."""

    def __init__(self) -> None:
        self._sheets = defaultdict[str, defaultdict[tuple[Any, ...], float]](
            lambda: defaultdict(float)
        )

    def add(self, shown: Impression, facet: str, label: str | int, measure: str, by: float) -> None:
        """It counts on the day of the list, whenever its event comes."""
        sheet = self._sheets[daily_counters_name(shown.time // DAY)]
        sheet[shown.scenario, shown.model, facet, label, measure] += by

    def add_to_item(self, shown: Impression, place: int, measure: str, by: float) -> None:
        self.add(shown, "all", "", measure, by)
        self.add(shown, "position", capped_position(shown, place), measure, by)
        for path in shown.paths_at(place):
            self.add(shown, "path", path, measure, by)

    def add_moments(self, key: str, day: int, variant: str, new: Array, gains: Array) -> None:
        """From [users, Totals] after a change, and that change.

        Each user's changes add up to the products of their totals, whichever workers make them.
        """
        after, before = (np.column_stack((each[:, 0] > 0, each)) for each in (new, new - gains))
        products = np.triu(after.T @ after - before.T @ before)
        for row, column in np.argwhere(products).tolist():
            self._sheets[experiment_counters_name(key)][day, variant, row, column] += products[
                row, column
            ].item()

    def to_counts(self) -> CounterGroups:
        return {
            name: {orjson.dumps(key).decode(): total for key, total in sheet.items()}
            for name, sheet in self._sheets.items()
        }


def capped_position(shown: Impression, place: int) -> int:
    return min(shown.offset + place + 1, MAX_POSITION)


class Attribution(NamedTuple):
    impression: Impression
    item_index: int
    is_conversion: bool
    value: float


class PurchaseKey(NamedTuple):
    user_hashes: tuple[int, ...]
    """Its user, then those who were merged into them."""
    time: int


class CounterWriter:
    """Nothing is counted until `close`."""

    def __init__(
        self, impression_store: ImpressionStore, trials: Iterable[Assignment], now: int
    ) -> None:
        self._journal, self._now = impression_store, now
        self._trials, self._gains = {trial.key: trial for trial in trials}, CounterDeltas()
        self._totals: dict[tuple[int, str], TotalsDelta] = {}

    def add_impressions(self, lists: Sequence[Impression]) -> None:
        self._journal.add(lists)
        alike = defaultdict[object, list[Impression]](list)
        for each in lists:
            page = each.scenario, each.model, each.offset, len(each.items)
            alike[each.time // DAY, page].append(each)
            if each.arm:
                self._add_for_user(each, UserTotals(1, len(each.items)), each.time)
        for group in alike.values():
            self._count_lists(group)

    def add_attributions(self, credits: Sequence[Attribution]) -> None:
        """An item of a list is clicked once and converts once, however many events follow."""
        marks = [(c, name) for c in credits for name in (CLICK, CONVERSION)[: 1 + c.is_conversion]]
        new = self._journal.add_marks(
            [(c.impression.id, f"{name} {c.item_index}") for c, name in marks]
        )
        for (credit, measure), is_new in zip(marks, new, strict=True):
            if is_new:
                self._gains.add_to_item(credit.impression, credit.item_index, measure, 1)
                self._add_for_user(credit.impression, UserTotals(**{measure: 1}), self._now)
        for credit in credits:
            if credit.value:
                self._gains.add_to_item(credit.impression, credit.item_index, "value", credit.value)

    def add_purchase_values(self, values: Mapping[PurchaseKey, float]) -> None:
        """All that users spend counts in their experiments, whether or not a list led to it.

        It goes to the first of an order's owners who had had a list by then.
        """
        for key in self._trials:
            waiting = list(values.items())
            while waiting:
                turn = {order.user_hashes[0]: place for place, (order, _) in enumerate(waiting)}
                taken = [waiting[place] for place in turn.values()]
                met = self._write_totals(
                    {
                        (o.user_hashes[0], key): TotalsDelta(UserTotals(value=value), o.time)
                        for o, value in taken
                    }
                )
                waiting = [
                    each for at, each in enumerate(waiting) if at != turn[each[0].user_hashes[0]]
                ]
                waiting += [
                    (PurchaseKey(order.user_hashes[1:], order.time), value)
                    for order, value in taken
                    if len(order.user_hashes) > 1 and order.user_hashes[0] not in met
                ]

    def commit(self) -> None:
        if self._totals:
            self._write_totals(self._totals)
        if counts := self._gains.to_counts():
            self._journal.add_counts(counts)

    def _count_lists(self, alike: Sequence[Impression]) -> None:
        first, gains = alike[0], self._gains
        gains.add(first, "all", "", "lists", len(alike))
        gains.add(first, "all", "", "shown", len(alike) * len(first.items))
        for place in range(len(first.items)):
            gains.add(first, "position", capped_position(first, place), "shown", len(alike))
        sources = np.fromiter(chain.from_iterable(each.path_bits for each in alike), np.int64)
        for bit, path in enumerate(first.path_names):
            if times := int(np.count_nonzero(sources & 1 << bit)):
                gains.add(first, "path", path, "shown", times)

    def _add_for_user(self, shown: Impression, gain: UserTotals, time: int) -> None:
        if shown.user_hash is not None and shown.arm and shown.arm[0] in self._trials:
            if old := self._totals.get(key := (shown.user_hash, shown.arm[0])):
                gain, time = UserTotals._make(map(add, old.totals, gain)), old.time
            self._totals[key] = TotalsDelta(gain, time)

    def _write_totals(self, gains: Mapping[tuple[int, str], TotalsDelta]) -> set[int]:
        """Says which of the owners take part."""
        changes, met = (
            defaultdict[tuple[str, str], list[tuple[UserTotals, UserTotals]]](list),
            set(),
        )
        totals = self._journal.add_totals(gains)
        for ((owner, key), gain), new in zip(gains.items(), totals, strict=True):
            if new is not None:
                changes[key, self._trials[key].assign_variant(owner)].append((new, gain.totals))
                met.add(owner)
        for (key, variant), pairs in changes.items():
            after, gained = np.array(pairs, float).swapaxes(0, 1)
            self._gains.add_moments(key, self._now // DAY, variant, after, gained)
        return met
