"""Filling a page under a scenario's rules: pins, then reserved slots, then the best of the rest."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nextpick.answering.brief import Brief
from nextpick.answering.gate import Gate
from nextpick.answering.ordering import Ordering
from nextpick.answering.ranker import CANDIDATES
from nextpick.answering.rounds import Pick
from nextpick.answering.search import Search
from nextpick.answering.steps import Steps
from nextpick.catalogue.values import to_json
from nextpick.paths import FALLBACK

NEW_ITEM_PATHS = ("content", "two_tower", "eges", "trending")

Source = Callable[[Gate, int], Steps[list[Pick]]]


def fill_page(search: Search, ordering: Ordering, gate: Gate, brief: Brief) -> Steps[list[Pick]]:
    scenario = brief.scenario
    if not any(
        (scenario.pins, scenario.quotas, scenario.new_share, scenario.caps, scenario.boosts)
    ):
        return (yield from search.ranked(ordering, gate, brief.k, brief.fallbacks))
    page = Page(search, gate, brief)
    page.pin()
    for rule, share, source in _reserves(search, brief):
        yield from page.fill(page.spread(share), source, rule)
    rest = partial(search.ranked, ordering, fallbacks=brief.fallbacks)
    yield from page.fill(page.free_slots(), rest)
    return page.picks()


def _reserves(search: Search, brief: Brief) -> Iterator[tuple[str, float, Source]]:
    """Where only some paths may be used, a reserve keeps to them too."""
    allowed = set(search.view.version.paths if brief.fallbacks else brief.paths)
    for name, share in brief.scenario.quotas.items():
        if name in allowed:
            yield f"quota:{name}", share, partial(search.ranked, Ordering.of_paths(name))
    if names := [name for name in NEW_ITEM_PATHS if name in allowed]:
        ordering, last = Ordering.of_paths(*names), [FALLBACK] if brief.fallbacks else []
        yield (
            "new",
            brief.scenario.new_share,
            lambda gate, count: search.ranked(ordering, gate & search.view.new_items, count, last),
        )


class Page:
    def __init__(self, search: Search, gate: Gate, brief: Brief) -> None:
        self._stock, self._gate, self._brief = search.view.stock, gate, brief
        self._slots: list[Pick | None] = [None] * brief.k
        self._placed: set[int] = set()
        """The slots that a rule filled, whose scores say nothing about their neighbours'."""
        self._counts: Counter[tuple[str, Any]] = Counter()

    def pin(self) -> None:
        """Positions count through all pages. A pin passes the gate, but no cap holds it back."""
        gate = self._gate
        for pin in self._brief.scenario.pins:
            slot = pin.position - 1 - len(self._brief.shown)
            row = self._stock.catalogue.ids.row(pin.item)
            if 0 <= slot < len(self._slots) and gate.allows(row):
                gate = gate.without(np.array([row], np.int32))
                self._put(slot, Pick(row, 1.0, (), lambda _: {}), "pin")

    def free_slots(self) -> list[int]:
        return [slot for slot, pick in enumerate(self._slots) if pick is None]

    def spread(self, share: float) -> list[int]:
        """Free slots at even steps for a share of the page, rounded up over all pages so far."""
        before, free = len(self._brief.shown), self.free_slots()
        due = [math.ceil(share * shown - 1e-9) for shown in (before, before + len(self._slots))]
        count = min(due[1] - due[0], len(free))
        return [free[int((nth + 0.5) * len(free) / count)] for nth in range(count)]

    def fill(self, slots: list[int], source: Source, rule: str | None = None) -> Steps[None]:
        """Ask again while caps turn items away: the gate then keeps their like out."""
        wanted, waiting = max(len(slots), CANDIDATES), slots[::-1]
        while waiting:
            picks = self._boosted((yield from source(self._gate, wanted)))
            for pick in picks:
                if waiting and self._gate.allows(pick.row):
                    self._put(waiting.pop(), pick, rule)
            if len(picks) < wanted:
                return

    def picks(self) -> list[Pick]:
        """Scores are lowered where needed so that they never rise down the page."""
        filled = [(slot, pick) for slot, pick in enumerate(self._slots) if pick is not None]
        ceiling = next((pick.score for slot, pick in filled if slot not in self._placed), 1.0)
        for slot, pick in filled:
            ceiling = pick.score = ceiling if slot in self._placed else min(pick.score, ceiling)
        return [pick for _, pick in filled]

    def _boosted(self, picks: list[Pick]) -> list[Pick]:
        for boost in self._brief.scenario.boosts:
            matching = self._stock.matching(boost.filter)
            for pick in picks:
                if matching.allows(pick.row):
                    pick.score *= boost.factor
                    pick.rules += (f"boost:{boost.factor:g}",)
        return sorted(picks, key=lambda pick: -pick.score)

    def _put(self, slot: int, pick: Pick, rule: str | None) -> None:
        self._slots[slot], self._gate = pick, self._gate.without(np.array([pick.row], np.int32))
        if rule is not None:
            self._placed.add(slot)
            pick.rules += (rule,)
        for name, cap in self._brief.scenario.caps.items():
            for label in labels_of(self._stock.catalogue.attributes[name].value(pick.row)):
                self._counts[name, label] += 1
                if self._counts[name, label] == cap:
                    self._gate &= self._stock.matching({name: {"$ne": label}})


def labels_of(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [to_json(value)]
