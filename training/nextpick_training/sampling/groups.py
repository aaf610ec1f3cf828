"""Grouping a log's positives into orders and visits, from which `/similar` learns.

A *group* is an order or a visit, and a *line* is one of its distinct items.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.config.types import Relation
from nextpick.data.arrays import Array, Bools, Ints, Rows, gather_ragged, lengths_to_offsets
from nextpick.data.events import NO_ORDER, NO_TIME, NO_TYPE, VISIT_GAP, EventLog
from nextpick.kernels.event_kinds import PURCHASE
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.untyped_sales import has_untyped_sales

MAX_ORDER_LINES = 100
MAX_VISIT_LINES = 20
"""A group costs the square of its size to count, so a longer one is cut into runs of this size."""

MIN_GROUPS = 10
"""With fewer groups of several items, a log is taken to have none of that kind."""

MIN_SHARED_IDS = 0.02
"""Up to this share of the events may have the same ID only because a row was repeated."""

MIN_SHARE_IN_VISITS = 0.1
"""If fewer of the events share their visit, each user's whole history is taken as one."""


@dataclass(frozen=True)
class ItemGroups:
    """Some of a log's groups. Group `g` has the lines `offsets[g]:offsets[g + 1]`."""

    log: EventLog
    offsets: Ints
    events: Ints
    """[lines]: the index in the log of each line's first event."""

    @classmethod
    def from_keys(cls, log: EventLog, keys: Ints, is_included: Bools, max_lines: int) -> Self:
        """Group the marked events by their keys. Both arrays are [events]."""
        events = np.flatnonzero(is_included)
        _, first_of_lines = np.unique(_pair(keys[events], log.items[events]), return_index=True)
        events = events[first_of_lines]
        events = events[np.lexsort((events, keys[events]))]
        line_keys = keys[events]
        positions = np.arange(len(events)) - line_keys.searchsorted(line_keys)
        starts = np.flatnonzero(positions % max_lines == 0)
        return cls(log, np.append(starts, len(events)), events)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def items(self) -> Rows:
        """[lines]: the item of each line."""
        return self.log.items[self.events]

    @cached_property
    def line_groups(self) -> Ints:
        """[lines]: the group of each line."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def times(self) -> Ints:
        """[groups]: the time of each group's first event."""
        return self.log.times[self.events[self.offsets[:-1]]]

    @cached_property
    def user_items(self) -> Ints:
        """[lines]: a number that the lines of one user and one item share."""
        pairs = _pair(self.log.users[self.events], self.items)
        return np.unique(pairs, return_inverse=True)[1]

    @property
    def has_pairs(self) -> bool:
        """Whether enough groups have several items to learn from."""
        return bool(np.count_nonzero(self.sizes > 1) >= MIN_GROUPS)

    def take(self, groups: Ints) -> "ItemGroups":
        events, _ = gather_ragged(self.events, self.offsets, groups)
        return ItemGroups(self.log, lengths_to_offsets(self.sizes[groups]), events)


class GroupedLog:
    """A log of positives, with its orders and its visits."""

    def __init__(self, log: EventLog, rules: SiteRules) -> None:
        self._log = log
        self._meanings = EventMeanings.from_rules(rules)

    def for_relation(self, relation: Relation | None) -> ItemGroups:
        """Return the groups whose items have a relation. None stands for the default blend.

        Relations that the log cannot tell apart get the same object.
        """
        if not self.orders.has_pairs:
            return self._visits
        if relation == "together":
            return self.orders
        if relation == "alike":
            return self._views
        return self._visits if self._views.has_pairs else self.orders

    @cached_property
    def orders(self) -> ItemGroups:
        """The purchases with one order ID, or else those that a user made in one visit."""
        keys = np.where(self._has_order_id, self._order_id_keys, self._visit_keys)
        return ItemGroups.from_keys(self._log, keys, self._is_bought, MAX_ORDER_LINES)

    @cached_property
    def _visits(self) -> ItemGroups:
        all_events = np.ones(len(self._log), bool)
        return ItemGroups.from_keys(self._log, self._browsing_keys, all_events, MAX_VISIT_LINES)

    @cached_property
    def _views(self) -> ItemGroups:
        """The visits without their purchases, or the views of items that were bought together."""
        lines = _pair(self._browsing_keys, self._log.items)
        orders = self.orders
        bought_together = orders.events[orders.sizes[orders.line_groups] > 1]
        is_view = ~self._is_bought & ~np.isin(lines, lines[bought_together])
        return ItemGroups.from_keys(self._log, self._browsing_keys, is_view, MAX_VISIT_LINES)

    @cached_property
    def _visit_keys(self) -> Ints:
        return self._number_runs(max_gap=VISIT_GAP)

    @cached_property
    def _browsing_keys(self) -> Ints:
        """[events]: the visit of each event, or its user where people choose one item a visit."""
        if _is_shared(self._visit_keys).mean() < MIN_SHARE_IN_VISITS:
            return self._log.users.astype(np.int64)
        return self._visit_keys

    @cached_property
    def _order_id_keys(self) -> Ints:
        """[events]: a number for each user and order ID, which is above any visit's key."""
        pairs = _pair(self._log.users, self._log.extra_column("orders") - NO_ORDER)
        return np.unique(pairs, return_inverse=True)[1] + len(self._log) + 1

    @cached_property
    def _has_order_id(self) -> Bools:
        """[events]. A column whose IDs are hardly ever shared holds the IDs of events instead."""
        has_id = self._log.extra_column("orders") != NO_ORDER
        shared_count = np.count_nonzero(has_id & _is_shared(self._order_id_keys))
        return np.asarray(has_id & (shared_count > MIN_SHARED_IDS * np.count_nonzero(has_id)))

    @cached_property
    def _is_bought(self) -> Bools:
        """[events]. Untyped sales count only if most of them come in orders.

        Otherwise they are probably clicks, and what follows one may well be a rival item.
        """
        log = self._log
        rule_indices = self._meanings.log_rule_indices(log)
        is_purchase = self._meanings.classify(rule_indices, log.extra_column("values")) == PURCHASE
        is_untyped = log.extra_column("types") == NO_TYPE
        shares_time = _is_shared(self._number_runs(max_gap=0)) & (log.times != NO_TIME)
        is_in_order = self._has_order_id | shares_time
        are_orders = 2 * np.count_nonzero(is_in_order & is_untyped) > np.count_nonzero(is_untyped)
        are_sales = are_orders and has_untyped_sales(log, self._meanings)
        return np.asarray(is_purchase | self._has_order_id | (is_untyped & are_sales))

    def _number_runs(self, max_gap: int) -> Ints:
        """Return [events]: a number for each run of a user's events that has no longer gap."""
        log = self._log
        follows_gap = np.diff(log.times, prepend=log.times[:1]) > max_gap
        return np.cumsum((log.positions == 0) | follows_gap)


def _pair(first: Array, second: Array) -> Ints:
    """Join two arrays of 32-bit numbers, none negative, into one key for each pair."""
    return np.asarray((first.astype(np.int64) << 32) | second)


def _is_shared(keys: Ints) -> Bools:
    return np.asarray(np.bincount(keys)[keys] > 1)
