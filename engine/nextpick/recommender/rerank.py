"""Filling a page under a scenario's rules: pins, then reserved slots, then the best of the rest."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.values import value_to_json
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recall.paths import FALLBACK_PATH
from nextpick.recommender.candidates import CandidateGenerator, ScoredItem
from nextpick.recommender.options import RequestOptions
from nextpick.util.batching import Batchable

NEW_ITEM_PATHS = ("content", "two_tower", "eges", "trending")

ItemSupplier = Callable[[ItemMask, int], Batchable[list[ScoredItem]]]


def fill_page(
    generator: CandidateGenerator,
    pipeline: RankingPipeline,
    mask: ItemMask,
    options: RequestOptions,
) -> Batchable[list[ScoredItem]]:
    scenario = options.scenario
    if not any(
        (scenario.pins, scenario.quotas, scenario.new_share, scenario.caps, scenario.boosts)
    ):
        return (yield from generator.generate(pipeline, mask, options.k, options.fallbacks))
    page = PageBuilder(generator, mask, options)
    page.place_pins()
    for rule, share, source in _reserves(generator, options):
        yield from page.fill(page.choose_reserved_slots(share), source, rule)
    rest = partial(generator.generate, pipeline, fallbacks=options.fallbacks)
    yield from page.fill(page.free_slots(), rest)
    return page.scored_items()


def _reserves(
    generator: CandidateGenerator, options: RequestOptions
) -> Iterator[tuple[str, float, ItemSupplier]]:
    """Where only some paths may be used, a reserve keeps to them too."""
    allowed = set(generator.state.version.paths if options.fallbacks else options.paths)
    for name, share in options.scenario.quotas.items():
        if name in allowed:
            yield (
                f"quota:{name}",
                share,
                partial(generator.generate, RankingPipeline.from_paths(name)),
            )
    if names := [name for name in NEW_ITEM_PATHS if name in allowed]:
        pipeline, last = (
            RankingPipeline.from_paths(*names),
            [FALLBACK_PATH] if options.fallbacks else [],
        )
        yield (
            "new",
            options.scenario.new_share,
            lambda mask, count: generator.generate(
                pipeline, mask & generator.state.new_item_mask, count, last
            ),
        )


class PageBuilder:
    def __init__(
        self, generator: CandidateGenerator, mask: ItemMask, options: RequestOptions
    ) -> None:
        self._stock, self._gate, self._brief = generator.state.eligibility, mask, options
        self._slots: list[ScoredItem | None] = [None] * options.k
        self._placed: set[int] = set()
        """The slots that a rule filled, whose scores say nothing about their neighbours'."""
        self._counts: Counter[tuple[str, Any]] = Counter()

    def place_pins(self) -> None:
        """Positions count through all pages. A pin passes the gate, but no cap holds it back."""
        mask = self._gate
        for pin in self._brief.scenario.pins:
            slot = pin.position - 1 - len(self._brief.shown_hashes)
            row = self._stock.catalogue.ids.row(pin.item)
            if 0 <= slot < len(self._slots) and mask.allows(row):
                mask = mask.without(np.array([row], np.int32))
                self._put(slot, ScoredItem(row, 1.0, (), lambda _: {}), "pin")

    def free_slots(self) -> list[int]:
        return [slot for slot, scored_item in enumerate(self._slots) if scored_item is None]

    def choose_reserved_slots(self, share: float) -> list[int]:
        """Free slots at even steps for a share of the page, rounded up over all pages so far."""
        before, free = len(self._brief.shown_hashes), self.free_slots()
        due = [math.ceil(share * shown - 1e-9) for shown in (before, before + len(self._slots))]
        count = min(due[1] - due[0], len(free))
        return [free[int((nth + 0.5) * len(free) / count)] for nth in range(count)]

    def fill(
        self, slots: list[int], source: ItemSupplier, rule: str | None = None
    ) -> Batchable[None]:
        """Ask again while caps turn items away: the gate then keeps their like out."""
        wanted, waiting = max(len(slots), RECALL_DEPTH), slots[::-1]
        while waiting:
            scored_items = self._boosted((yield from source(self._gate, wanted)))
            for scored_item in scored_items:
                if waiting and self._gate.allows(scored_item.row):
                    self._put(waiting.pop(), scored_item, rule)
            if len(scored_items) < wanted:
                return

    def scored_items(self) -> list[ScoredItem]:
        """Scores are lowered where needed so that they never rise down the page."""
        filled = [
            (slot, scored_item)
            for slot, scored_item in enumerate(self._slots)
            if scored_item is not None
        ]
        ceiling = next(
            (scored_item.score for slot, scored_item in filled if slot not in self._placed), 1.0
        )
        for slot, scored_item in filled:
            ceiling = scored_item.score = (
                ceiling if slot in self._placed else min(scored_item.score, ceiling)
            )
        return [scored_item for _, scored_item in filled]

    def _boosted(self, scored_items: list[ScoredItem]) -> list[ScoredItem]:
        for boost in self._brief.scenario.boosts:
            matching = self._stock.filter_mask(boost.filter)
            for scored_item in scored_items:
                if matching.allows(scored_item.row):
                    scored_item.score *= boost.factor
                    scored_item.rules += (f"boost:{boost.factor:g}",)
        return sorted(scored_items, key=lambda scored_item: -scored_item.score)

    def _put(self, slot: int, scored_item: ScoredItem, rule: str | None) -> None:
        self._slots[slot], self._gate = (
            scored_item,
            self._gate.without(np.array([scored_item.row], np.int32)),
        )
        if rule is not None:
            self._placed.add(slot)
            scored_item.rules += (rule,)
        for name, cap in self._brief.scenario.caps.items():
            for label in attribute_labels(
                self._stock.catalogue.attributes[name].value(scored_item.row)
            ):
                self._counts[name, label] += 1
                if self._counts[name, label] == cap:
                    self._gate &= self._stock.filter_mask({name: {"$ne": label}})


def attribute_labels(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value_to_json(value)]
