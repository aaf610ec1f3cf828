"""Filling a page under a scenario's rules: pins, then reserved slots, then the best of the rest.

Every page starts in `fill_page`, even without rules. The learned ranker is in `nextpick.ranking`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SHARE_TOLERANCE
from nextpick.data.arrays import Rows
from nextpick.data.values import value_to_json
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recall.paths import FALLBACK_PATH, PATHS
from nextpick.recommender.candidates import CandidateGenerator, ScoredItem
from nextpick.recommender.diversity import spread_items
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.rotation import ROTATION_RULE, find_ignored_rows
from nextpick.recommender.sources import supply_items
from nextpick.util.batching import Batchable

NEW_ITEM_PATHS = tuple(name for name, path in PATHS.items() if path.uses.fills_new_item_slots)
"""The paths that can find an item that had no events in training."""

ItemSupplier = Callable[[ItemMask, int], Batchable[list[ScoredItem]]]
"""Takes a mask and a count, and produces up to that many allowed items, best first."""


class _Reservation(NamedTuple):
    """A share of the page that is reserved for the items of one supplier."""

    rule: str
    share: float
    supplier: ItemSupplier


def fill_page(
    generator: CandidateGenerator,
    pipeline: RankingPipeline,
    mask: ItemMask,
    options: RequestOptions,
) -> Batchable[list[ScoredItem]]:
    """Choose the items of a page. Without scenario rules, they are just the best `k`."""
    scenario = options.scenario
    has_rules = (
        scenario.pins or scenario.quotas or scenario.new_share or scenario.caps or scenario.boosts
    )
    main_supplier = partial(supply_items, generator, pipeline, options)
    if not (has_rules or scenario.diversity or scenario.rotate_after):
        return (yield from main_supplier(mask, options.k))

    rotated = yield from find_ignored_rows(generator, options)
    generator.rotated_rows = rotated
    page = PageBuilder(generator, mask, options)
    page.place_pins()
    for reservation in _reservations(generator, options):
        slots = page.choose_reserved_slots(reservation.share)
        yield from page.fill(slots, _without(reservation.supplier, rotated), reservation.rule)
    yield from page.fill(page.free_slots(), _without(main_supplier, rotated))
    if len(rotated):
        # Rotation never leaves a page short: the ignored items take the slots that are left.
        yield from page.fill(page.free_slots(), main_supplier, ROTATION_RULE)
    return page.scored_items()


def _without(supplier: ItemSupplier, rows: Rows) -> ItemSupplier:
    """Return a supplier that leaves these items out."""
    if not len(rows):
        return supplier
    return lambda mask, count: supplier(mask.without(rows), count)


def _reservations(generator: CandidateGenerator, options: RequestOptions) -> Iterator[_Reservation]:
    """Yield the scenario's quotas, and then its share for new items.

    A request that names paths and has no fallbacks may use only those, and so may its reservations.
    """
    is_restricted = options.paths and not options.fallbacks
    usable_paths = set(options.paths if is_restricted else generator.state.version.paths)
    for name, share in options.scenario.quotas.items():
        if name in usable_paths:
            supplier = partial(generator.generate, RankingPipeline.from_paths(name))
            yield _Reservation(f"quota:{name}", share, supplier)

    new_item_paths = [name for name in NEW_ITEM_PATHS if name in usable_paths]
    if not new_item_paths:
        return
    pipeline = RankingPipeline.from_paths(*new_item_paths)
    fallbacks = [FALLBACK_PATH] if options.fallbacks else []

    def supply_new_items(mask: ItemMask, count: int) -> Batchable[list[ScoredItem]]:
        return generator.generate(pipeline, mask & generator.state.new_item_mask, count, fallbacks)

    yield _Reservation("new", options.scenario.new_share, supply_new_items)


class PageBuilder:
    """The slots of one page, which are filled step by step under the scenario's caps and boosts."""

    def __init__(
        self, generator: CandidateGenerator, mask: ItemMask, options: RequestOptions
    ) -> None:
        self._state = generator.state
        self._eligibility = generator.state.eligibility
        self._scenario = options.scenario
        self._shown_count = len(options.shown_hashes)
        self._mask = mask
        """The items that may still be added. It loses each added item, and those over a cap."""
        self._slots: list[ScoredItem | None] = [None] * options.k
        self._placed_rows: list[int] = []
        self._rule_slots: set[int] = set()
        """The slots that a rule filled. Their scores are not comparable with the others'."""
        self._label_counts: Counter[tuple[str, Any]] = Counter()
        """The number of items on the page with each value of each capped attribute."""

    def place_pins(self) -> None:
        """Add the pins whose positions, counted through all pages, fall on this page.

        A pin must be allowed by the request's mask, but no cap keeps it out.
        """
        catalogue = self._eligibility.catalogue
        uncapped_mask = self._mask
        for pin in self._scenario.pins:
            slot = pin.position - 1 - self._shown_count
            rows = catalogue.rows_to_show([pin.item], uncapped_mask)
            row = int(rows[0])
            if 0 <= slot < len(self._slots) and uncapped_mask.allows(row):
                uncapped_mask = uncapped_mask.without(catalogue.with_variants(rows))
                item = ScoredItem(row, score=1.0, paths=(), path_ranks=lambda _: {})
                self._put(slot, item, rule="pin")

    def free_slots(self) -> list[int]:
        return [slot for slot, item in enumerate(self._slots) if item is None]

    def choose_reserved_slots(self, share: float) -> list[int]:
        """Choose evenly spaced free slots for a share of the page.

        The share is rounded up over all pages so far, not on each page.
        """
        free_slots = self.free_slots()
        shown_after_page = self._shown_count + len(self._slots)
        due_before_page = math.ceil(share * self._shown_count - SHARE_TOLERANCE)
        due_after_page = math.ceil(share * shown_after_page - SHARE_TOLERANCE)
        count = min(due_after_page - due_before_page, len(free_slots))
        # Divide the free slots into `count` equal stretches, and take the middle of each.
        return [free_slots[int((index + 0.5) * len(free_slots) / count)] for index in range(count)]

    def fill(
        self, slots: list[int], supplier: ItemSupplier, rule: str | None = None
    ) -> Batchable[None]:
        """Fill these slots in order with the supplier's best items, as far as it has any.

        If caps reject too many, the supplier is asked again. By then the mask excludes all the
        items that those caps would reject.
        """
        request_size = max(len(slots), RECALL_DEPTH)
        unfilled = slots[::-1]  # reversed, so that `pop` gives the first
        while unfilled:
            supplied = yield from supplier(self._mask, request_size)
            for item in self._apply_diversity(self._apply_boosts(supplied)):
                if self._mask.allows(item.row):
                    self._put(unfilled.pop(), item, rule)
                if not unfilled:
                    return
            if len(supplied) < request_size:
                return

    def scored_items(self) -> list[ScoredItem]:
        """Return the page without its empty slots, with scores that never rise down the page.

        An item that a rule placed takes the score of the item before it. At the top of the page,
        it takes that of the first item that no rule placed.
        """
        filled = [(slot, item) for slot, item in enumerate(self._slots) if item is not None]
        ranked_scores = (item.score for slot, item in filled if slot not in self._rule_slots)
        ceiling = next(ranked_scores, 1.0)
        for slot, item in filled:
            if slot not in self._rule_slots:
                ceiling = min(item.score, ceiling)
            item.score = ceiling
        return [item for _, item in filled]

    def _apply_boosts(self, items: list[ScoredItem]) -> list[ScoredItem]:
        """Multiply the scores of the items that match a boost, and sort the items again."""
        for boost in self._scenario.boosts:
            boost_mask = self._eligibility.filter_mask(boost.filter)
            for item in items:
                if boost_mask.allows(item.row):
                    item.score *= boost.factor
                    item.rules += (f"boost:{boost.factor:g}",)
        return sorted(items, key=lambda item: -item.score)

    def _apply_diversity(self, items: list[ScoredItem]) -> Iterable[ScoredItem]:
        """Reorder the items one by one, away from what is on the page by then."""
        if not self._scenario.diversity:
            return items
        return spread_items(self._state, self._scenario, items, self._placed_rows)

    def _put(self, slot: int, item: ScoredItem, rule: str | None) -> None:
        """Put an item in a slot. Mask it, and any attribute value that has now reached its cap."""
        self._slots[slot] = item
        self._placed_rows.append(item.row)
        variants = self._eligibility.catalogue.with_variants(np.array([item.row], np.int32))
        self._mask = self._mask.without(variants)
        if rule is not None:
            self._rule_slots.add(slot)
            item.rules += (rule,)
        for name, cap in self._scenario.caps.items():
            value = self._eligibility.catalogue.attributes[name].value(item.row)
            for label in attribute_labels(value):
                self._label_counts[name, label] += 1
                if self._label_counts[name, label] == cap:
                    self._mask &= self._eligibility.filter_mask({name: {"$ne": label}})


def attribute_labels(value: Any) -> list[Any]:
    """Return the labels that a cap counts for an attribute's value: none, one, or a list's."""
    if value is None:
        return []
    if isinstance(value, list):
        return value
    return [value_to_json(value)]
