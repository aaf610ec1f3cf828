"""What events mean under the config: how much each weighs, and what they keep out of a list."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Array, Bools, Floats, Ints, Rows
from nextpick.data.events import DAY, EventLog
from nextpick.kernels import compiled
from nextpick.rules import EventRules, EventType

INTEREST, PURCHASE, DISLIKE, RETURN, UNDONE = range(5)
KINDS = {"interest": INTEREST, "purchase": PURCHASE, "dislike": DISLIKE, "return": RETURN}


class Weighed(NamedTuple):
    weights: Floats
    """0 for an event that is no positive, or has been cancelled."""
    dislikes: Bools
    """Those that still stand."""


class Meaning:
    """An event's `rule` is its type's place in the config, from 1, or 0 for any other type."""

    def __init__(self, rules: EventRules) -> None:
        self.rules, types = rules, [EventType(), *rules.types.values()]
        self._rule_of = {name: rule for rule, name in enumerate(rules.types, 1)}
        self._kinds = np.array([KINDS[each.means] for each in types], np.int8)
        self._weights = np.array([each.weight for each in types], np.float32)
        self._seen_spans = np.array([_span(each.seen_days, rules.seen_days) for each in types])
        if PURCHASE in self._kinds:
            # Or a refund, or a dislike since undone, would hide an item for longer than buying it.
            longest = self._seen_spans[self._kinds == PURCHASE].max()
            unset = (self._kinds > PURCHASE) & np.isinf(self._seen_spans)
            self._seen_spans[unset] = longest
        self._dislike_spans = np.array(
            [_span(each.seen_days if each.means == "dislike" else None) for each in types]
        )
        self.forgets = bool(np.isfinite(self._seen_spans[self._kinds != DISLIKE]).any())
        """Whether an item in the history can stop counting as seen."""
        self.is_plain = not (rules.value or rules.types or self.forgets)

    def rules_of(self, types: Iterable[str | None]) -> Ints:
        return np.array([self._rule_of.get(name or "", 0) for name in types], np.int64)

    def rules_in(self, log: EventLog, events: slice | Array = slice(None)) -> Ints:
        return np.asarray(self.rules_of([*log.type_names, None])[log.extra("types", events)])

    def weigh(self, pairs: Array, rules: Ints, values: Array) -> Weighed:
        """`pairs` is equal for one user's events on one item, and those come oldest first."""
        kinds, sizes = self._kinds[rules], np.full(len(rules), np.nan)
        endorses = kinds == PURCHASE
        if self.rules.threshold is not None:
            kinds[(values < self.rules.threshold) & (kinds != RETURN)] = DISLIKE
            endorses |= values >= self.rules.threshold
        elif self.rules.value:
            kinds[(values < 0) & (kinds != DISLIKE)], sizes = RETURN, np.abs(values)
        weights = np.where(kinds <= PURCHASE, self._weights[rules], 0).astype(np.float32)
        if (kinds > PURCHASE).any():
            bought = PURCHASE if PURCHASE in self._kinds else INTEREST
            order = np.argsort(pairs, kind="stable")
            _cancel(order, pairs.astype(np.int64), kinds, bought, endorses, weights, sizes)
        weights *= np.where(np.isnan(sizes), 1, np.log2(1 + sizes)).astype(np.float32)
        return Weighed(weights.clip(max=self.rules.max_weight), kinds == DISLIKE)

    def are_positive(self, rules: Ints, values: Array) -> Bools:
        """Each by itself, and whatever it weighs for the models."""
        least = self.rules.threshold if self.rules.threshold is not None else 0
        return np.asarray(
            (self._kinds[rules] <= PURCHASE) & ~((values < least) & bool(self.rules.value))
        )

    def still_seen(self, rules: Ints, ages: Ints) -> Bools:
        return np.asarray(ages.clip(min=0) < self._seen_spans[rules])

    def still_disliked(self, rules: Ints, ages: Ints) -> Bools:
        return np.asarray(ages.clip(min=0) < self._dislike_spans[rules])

    def positives(self, log: EventLog, ignored: Rows) -> EventLog:
        """The events to learn from, with their weights. Users and items keep their rows."""
        if "weights" in log.extras or (self.is_plain and not len(ignored)):
            return log
        pairs = log.users.astype(np.int64) << 32 | log.items
        weights = self.weigh(pairs, self.rules_in(log), log.extra("values")).weights
        weights[np.isin(log.items, ignored)] = 0
        if (weights[weights > 0] != 1).any():
            log = replace(log, extras=log.extras | {"weights": weights})
        return log.keep(weights > 0)


def _span(*days: float | None) -> float:
    return next((each * DAY for each in days if each is not None), np.inf)


@compiled
def _cancel(
    order: Ints,
    pairs: Ints,
    kinds: Array,
    bought: int,
    endorses: Bools,
    weights: Floats,
    sizes: Array,
) -> None:
    """A dislike cancels all before it, and a return the latest purchases, up to its size.

    A later purchase or good rating undoes a dislike.
    """
    positives, purchases, dislikes = order.copy(), order.copy(), order.copy()
    held = open_ = standing = 0
    for at, event in enumerate(order):
        if at and pairs[event] != pairs[order[at - 1]]:
            held = open_ = standing = 0
        if kinds[event] == DISLIKE:
            weights[positives[:held]] = 0
            dislikes[standing] = event
            held, open_, standing = 0, 0, standing + 1
        elif kinds[event] == RETURN:
            left = sizes[event]
            while open_ and not left <= 0:
                latest = purchases[open_ - 1]
                if sizes[latest] > left:
                    sizes[latest] -= left
                    break
                weights[latest], open_, left = 0, open_ - 1, left - sizes[latest]
                if np.isnan(left):
                    break
        else:
            positives[held] = event
            held += 1
            if kinds[event] == bought:
                purchases[open_] = event
                open_ += 1
            if endorses[event]:
                kinds[dislikes[:standing]] = UNDONE
                standing = 0
