"""Writing a batch of lists or credits to the journal, with all that it adds to the counts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import add
from typing import NamedTuple

import numpy as np

from nextpick.data.events import DAY
from nextpick.measuring.sheets import CLICK, CONVERSION, CounterDeltas, capped_position
from nextpick.measuring.trials import Assignment
from nextpick.stores.journal import Impression, ImpressionStore, TotalsDelta, UserTotals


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
