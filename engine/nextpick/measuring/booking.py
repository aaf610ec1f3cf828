"""Writing a batch of lists or credits to the journal, with all that it adds to the counts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import add
from typing import NamedTuple

import numpy as np

from nextpick.data.events import DAY
from nextpick.measuring.sheets import CLICK, CONVERSION, Gains, position_of
from nextpick.measuring.trials import Trial
from nextpick.stores.journal import Gain, Impression, Journal, Totals


class Credit(NamedTuple):
    shown: Impression
    place: int
    converts: bool
    value: float


class Order(NamedTuple):
    owners: tuple[int, ...]
    """Its user, then those who were merged into them."""
    time: int


class Booking:
    """Nothing is counted until `close`."""

    def __init__(self, journal: Journal, trials: Iterable[Trial], now: int) -> None:
        self._journal, self._now = journal, now
        self._trials, self._gains = {trial.key: trial for trial in trials}, Gains()
        self._totals: dict[tuple[int, str], Gain] = {}

    def add_lists(self, lists: Sequence[Impression]) -> None:
        self._journal.add(lists)
        alike = defaultdict[object, list[Impression]](list)
        for each in lists:
            page = each.scenario, each.model, each.start, len(each.items)
            alike[each.time // DAY, page].append(each)
            if each.arm:
                self._add_for_user(each, Totals(1, len(each.items)), each.time)
        for group in alike.values():
            self._count_lists(group)

    def add_credits(self, credits: Sequence[Credit]) -> None:
        """An item of a list is clicked once and converts once, however many events follow."""
        marks = [(c, name) for c in credits for name in (CLICK, CONVERSION)[: 1 + c.converts]]
        new = self._journal.mark([(c.shown.id, f"{name} {c.place}") for c, name in marks])
        for (credit, measure), is_new in zip(marks, new, strict=True):
            if is_new:
                self._gains.add_to_item(credit.shown, credit.place, measure, 1)
                self._add_for_user(credit.shown, Totals(**{measure: 1}), self._now)
        for credit in credits:
            if credit.value:
                self._gains.add_to_item(credit.shown, credit.place, "value", credit.value)

    def add_values(self, values: Mapping[Order, float]) -> None:
        """All that users spend counts in their experiments, whether or not a list led to it.

        It goes to the first of an order's owners who had had a list by then.
        """
        for key in self._trials:
            waiting = list(values.items())
            while waiting:
                turn = {order.owners[0]: place for place, (order, _) in enumerate(waiting)}
                taken = [waiting[place] for place in turn.values()]
                met = self._write_totals(
                    {(o.owners[0], key): Gain(Totals(value=value), o.time) for o, value in taken}
                )
                waiting = [each for at, each in enumerate(waiting) if at != turn[each[0].owners[0]]]
                waiting += [
                    (Order(order.owners[1:], order.time), value)
                    for order, value in taken
                    if len(order.owners) > 1 and order.owners[0] not in met
                ]

    def close(self) -> None:
        if self._totals:
            self._write_totals(self._totals)
        if counts := self._gains.counts():
            self._journal.add_counts(counts)

    def _count_lists(self, alike: Sequence[Impression]) -> None:
        first, gains = alike[0], self._gains
        gains.add(first, "all", "", "lists", len(alike))
        gains.add(first, "all", "", "shown", len(alike) * len(first.items))
        for place in range(len(first.items)):
            gains.add(first, "position", position_of(first, place), "shown", len(alike))
        sources = np.fromiter(chain.from_iterable(each.sources for each in alike), np.int64)
        for bit, path in enumerate(first.names):
            if times := int(np.count_nonzero(sources & 1 << bit)):
                gains.add(first, "path", path, "shown", times)

    def _add_for_user(self, shown: Impression, gain: Totals, time: int) -> None:
        if shown.owner is not None and shown.arm and shown.arm[0] in self._trials:
            if old := self._totals.get(key := (shown.owner, shown.arm[0])):
                gain, time = Totals._make(map(add, old.totals, gain)), old.time
            self._totals[key] = Gain(gain, time)

    def _write_totals(self, gains: Mapping[tuple[int, str], Gain]) -> set[int]:
        """Says which of the owners take part."""
        changes, met = defaultdict[tuple[str, str], list[tuple[Totals, Totals]]](list), set()
        totals = self._journal.add_totals(gains)
        for ((owner, key), gain), new in zip(gains.items(), totals, strict=True):
            if new is not None:
                changes[key, self._trials[key].variant_of(owner)].append((new, gain.totals))
                met.add(owner)
        for (key, variant), pairs in changes.items():
            after, gained = np.array(pairs, float).swapaxes(0, 1)
            self._gains.add_moments(key, self._now // DAY, variant, after, gained)
        return met
