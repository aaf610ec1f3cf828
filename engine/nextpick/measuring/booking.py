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
from nextpick.stores.journal import Impression, Journal, Totals


class Credit(NamedTuple):
    shown: Impression
    place: int
    converts: bool
    value: float


class Booking:
    """Nothing is counted until `close`."""

    def __init__(self, journal: Journal, trials: Iterable[Trial], now: int) -> None:
        self._journal, self._day = journal, now // DAY
        self._trials, self._gains = {trial.key: trial for trial in trials}, Gains()
        self._totals: dict[tuple[int, str], Totals] = {}

    def add_lists(self, lists: Sequence[Impression]) -> None:
        self._journal.add(lists)
        alike = defaultdict[object, list[Impression]](list)
        for each in lists:
            page = each.scenario, each.model, each.start, len(each.items)
            alike[each.time // DAY, page].append(each)
            if each.arm:
                self._add_for_user(each, Totals(1, len(each.items)))
        for group in alike.values():
            self._count_lists(group)

    def add_credits(self, credits: Sequence[Credit]) -> None:
        """An item of a list is clicked once and converts once, however many events follow."""
        marks = [(c, name) for c in credits for name in (CLICK, CONVERSION)[: 1 + c.converts]]
        new = self._journal.mark([(c.shown.id, f"{name} {c.place}") for c, name in marks])
        for (credit, measure), is_new in zip(marks, new, strict=True):
            if is_new:
                self._gains.add_to_item(credit.shown, credit.place, measure, 1)
                self._add_for_user(credit.shown, Totals(**{measure: 1}))
        for credit in credits:
            if credit.value:
                self._gains.add_to_item(credit.shown, credit.place, "value", credit.value)

    def add_values(self, values: Mapping[tuple[int, ...], float]) -> None:
        """All that users spend counts in their experiments, whether or not a list led to it.

        A user is their own ID, then those merged into it. The first that takes part gets it.
        """
        for key in self._trials:
            waiting = list(values.items())
            while waiting:
                spent = defaultdict[int, float](float)
                for owners, value in waiting:
                    spent[owners[0]] += value
                met = self._write_totals({(o, key): Totals(value=v) for o, v in spent.items()})
                waiting = [(o[1:], v) for o, v in waiting if len(o) > 1 and o[0] not in met]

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

    def _add_for_user(self, shown: Impression, gain: Totals) -> None:
        if shown.owner is not None and shown.arm and shown.arm[0] in self._trials:
            old = self._totals.get(key := (shown.owner, shown.arm[0]))
            self._totals[key] = gain if old is None else Totals._make(map(add, old, gain))

    def _write_totals(self, gains: Mapping[tuple[int, str], Totals]) -> set[int]:
        """Says which of the owners take part."""
        changes, met = defaultdict[tuple[str, str], list[tuple[Totals, Totals]]](list), set()
        totals = self._journal.add_totals(gains)
        for ((owner, key), gain), new in zip(gains.items(), totals, strict=True):
            if new is not None:
                changes[key, self._trials[key].variant_of(owner)].append((new, gain))
                met.add(owner)
        for (key, variant), pairs in changes.items():
            after, gained = np.array(pairs, float).swapaxes(0, 1)
            self._gains.add_moments(key, self._day, variant, after, gained)
        return met
