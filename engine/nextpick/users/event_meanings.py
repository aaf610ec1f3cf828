"""Interpreting events: how much each one weighs, and which make their item seen or disliked."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from nextpick.config.rules import EventRules, EventType, RatingScale, SiteRules
from nextpick.data.arrays import Array, Bools, Floats, Ints, Rows
from nextpick.data.events import DAY, PUBLIC, EventLog
from nextpick.kernels.event_kinds import (
    DISLIKE,
    INTEREST,
    NEUTRAL,
    PURCHASE,
    REMOVAL,
    RETURN,
    classify_events,
    split_history,
    weigh_events,
)
from nextpick.users.type_names import infer_meaning

KIND_BY_MEANING = {
    "interest": INTEREST,
    "like": INTEREST,
    "rating": INTEREST,
    "purchase": PURCHASE,
    "dislike": DISLIKE,
    "return": RETURN,
    "removal": REMOVAL,
    "skip": NEUTRAL,
    "impression": NEUTRAL,
}
DEFAULT_RATING_SCALE = RatingScale(threshold=2.5)
"""The scale that is assumed until training sees ratings. A rating low on it is low on any."""


class WeightedEvents(NamedTuple):
    """The result of weighing events. Both arrays have the shape [events]."""

    weights: Floats
    """0 for an event that is not a positive, or has been cancelled."""
    dislikes: Bools
    """True for a dislike that no later event has undone."""


class SplitHistory(NamedTuple):
    """One user's positive events, oldest first, and the items that are seen or disliked now."""

    items: Rows
    times: Ints
    weights: Floats
    seen: Rows
    disliked: Rows


class EventTypeRule(NamedTuple):
    """How the events of one type are interpreted."""

    means: str
    """A key of KIND_BY_MEANING."""
    weight: float
    seen_span: float
    """For how many microseconds such an event makes its item seen."""
    dislike_span: float
    """For how many microseconds a dislike of this type excludes its item."""
    threshold: float
    """A value under this is a dislike. It is NaN if the type's values are not ratings."""


class EventMeanings:
    """Interprets events by the config, and by their usual meanings where the config is silent.

    It keeps a table with an EventTypeRule for each type. Callers first turn events' types into rule
    indices, which are rows of that table. The other methods take those indices with the events'
    values or ages, as arrays of the shape [events].
    """

    def __init__(self, rules: EventRules, scale: RatingScale | None = None) -> None:
        self.rules = rules
        self.scale = DEFAULT_RATING_SCALE
        if scale is not None and rules.infer and not rules.value:
            self.scale = scale

        # The table starts with a rule for events without a type, and one for each named type.
        names = list(dict.fromkeys([None, *rules.types, *self.scale.types]))
        table = [self._named_rule(name) for name in names]
        self._index_by_name = {name: index for index, name in enumerate(names)}
        configured = table[: 1 + len(rules.types)]
        # It ends with a rule for each meaning, which serves any other type.
        self._index_by_meaning = {
            means: index for index, means in enumerate(KIND_BY_MEANING, start=len(table))
        }
        table += [self._type_rule(means, EventType()) for means in KIND_BY_MEANING]
        # Every rule is there a second time, for the events that came with the public key.
        self._public_offset = len(table)
        table = table + table
        self._table = table

        # The table's columns as arrays [rules], for the kernels.
        self._kinds = np.array([KIND_BY_MEANING[rule.means] for rule in table], np.int8)
        self._weights = np.array([rule.weight for rule in table], np.float32)
        self._thresholds = np.array([rule.threshold for rule in table])
        self._undoes_dislike = np.array([rule.means in ("purchase", "like") for rule in table])
        self._dislike_spans = np.array([rule.dislike_span for rule in table])
        self._seen_spans = np.array([rule.seen_span for rule in table])

        self._indices_by_type_names: dict[tuple[str, ...], Ints] = {}
        self._unrated = math.nan if self.scale.unrated is None else self.scale.unrated
        self._has_quantities = rules.value in ("quantity", "amount") or rules.infer
        purchase_spans = [rule.seen_span for rule in configured if rule.means == "purchase"]
        self._has_purchase_type = bool(purchase_spans)
        if purchase_spans:
            # A refund, or a dislike since undone, must not hide an item for longer than buying it.
            is_not_positive = self._kinds > PURCHASE
            self._seen_spans[is_not_positive & np.isinf(self._seen_spans)] = max(purchase_spans)

        self.has_seen_expiry = any(
            math.isfinite(rule.seen_span)
            for rule in configured
            if rule.means not in ("dislike", "impression")
        )
        """Whether an item in the history can stop counting as seen."""
        self.has_weights = bool(rules.value or rules.types or self.has_seen_expiry)
        """Whether the config says anything of events, so that weights may differ from 1."""

    @classmethod
    def from_rules(cls, rules: SiteRules) -> Self:
        """Create the meanings for a site's event rules and rating scale."""
        return cls(rules.events, rules.rating_scale)

    def is_log_unweighted(self, log: EventLog) -> bool:
        """Return whether every event of a log is certain to be a positive of weight 1."""
        return self.is_unweighted("types" in log.extras or "values" in log.extras)

    def is_unweighted(self, has_types_or_values: bool) -> bool:
        """Return whether events with or without types and values are all positives of weight 1."""
        if self.has_weights:
            return False
        return not (self.rules.infer and has_types_or_values)

    def rule_index(self, name: str | None) -> int:
        """Return the rule index for a type's name, where None is an event without a type."""
        if name in self._index_by_name:
            return self._index_by_name[name]
        return self._index_by_meaning[self._inferred_meaning(name)]

    def rule_indices(self, types: Iterable[str | None]) -> Ints:
        """Return the rule index for each of these types' names."""
        return np.array([self.rule_index(name) for name in types], np.int64)

    def log_rule_indices(self, log: EventLog, events: slice | Array = slice(None)) -> Ints:
        """Return the rule index of each event of a log, or of the selected events."""
        if "types" in log.extras:
            rule_indices = self._index_by_type_code(log).take(log.extras["types"][events])
        else:
            rule_indices = np.zeros(len(log.items[events]), np.int64)  # The rule for no type.
        if "flags" not in log.extras:
            return rule_indices
        return self.mark_public(rule_indices, (log.extra_column("flags", events) & PUBLIC) != 0)

    def mark_public(self, rule_indices: Ints, is_public: Bools) -> Ints:
        """Return rule indices that also say which events came with the public key."""
        if not is_public.any():
            return rule_indices
        return np.asarray(rule_indices + self._public_offset * is_public)

    def drop_copied_purchases(self, pairs: Array, rule_indices: Ints, kinds: Array) -> None:
        """Make NEUTRAL, in place, each purchase of a page that the backend has sent as well.

        That is one whose pair has a purchase from the backend, and in which such a purchase or a
        return comes later. Otherwise a return would cancel only one of the two copies.
        """
        # For a short array, `argmax` takes a fraction of the time that `max` does.
        if not len(rule_indices) or rule_indices[rule_indices.argmax()] < self._public_offset:
            return
        events = np.flatnonzero((kinds == PURCHASE) | (kinds == RETURN))
        distinct_pairs, groups = np.unique(pairs[events], return_inverse=True)
        is_public = rule_indices[events] >= self._public_offset
        last_trusted = np.full(len(distinct_pairs), -1)
        np.maximum.at(last_trusted, groups[~is_public], events[~is_public])
        is_bought = np.isin(groups, groups[~is_public & (kinds[events] == PURCHASE)])
        kinds[events[is_public & is_bought & (events < last_trusted[groups])]] = NEUTRAL

    def rule_for_type(self, name: str | None) -> EventTypeRule:
        """Return the rule that applies to the events with this type's name."""
        return self._table[self.rule_index(name)]

    def classify(self, rule_indices: Ints, values: Array) -> Array:
        """Return each event's kind, such as PURCHASE or DISLIKE, without regard to other events."""
        kinds, _, _ = self._classify(rule_indices, values)
        return kinds

    def classify_with_quantities(self, rule_indices: Ints, values: Array) -> tuple[Array, Array]:
        """Return what `classify` does, and the size of each event's quantity or amount, or NaN."""
        kinds, _, quantities = self._classify(rule_indices, values)
        return kinds, quantities

    def are_positive(self, rule_indices: Ints, values: Array) -> Bools:
        """Return whether each event is a positive, whatever its weight or the events after it."""
        return np.asarray(self.classify(rule_indices, values) <= PURCHASE)

    def are_retractions(self, rule_indices: Ints, values: Array) -> Bools:
        """Return whether each event is a dislike or a return, which takes back the user's vote."""
        kinds = self.classify(rule_indices, values)
        return np.asarray((kinds == DISLIKE) | (kinds == RETURN))

    def weigh(self, pairs: Array, rule_indices: Ints, values: Array) -> WeightedEvents:
        """Weigh events, of which later ones may cancel earlier ones.

        `pairs` [events] has a key for each event's (user, item) pair. The events of one pair must
        come oldest first.
        """
        kinds, weights = self._weigh(pairs, rule_indices, values)
        return WeightedEvents(weights, dislikes=kinds == DISLIKE)

    def split_history(
        self, items: Rows, times: Ints, rule_indices: Ints, values: Array, now: int
    ) -> SplitHistory:
        """Weigh one user's events, oldest first, and sort out what they mean at this time."""
        kinds, weights = self._weigh(items, rule_indices, values)
        spans = (self._seen_spans, self._dislike_spans)
        return SplitHistory(*split_history(items, times, rule_indices, kinds, weights, *spans, now))

    def are_still_disliked(self, rule_indices: Ints, ages: Ints) -> Bools:
        """Return whether each event, if it is a dislike, is recent enough to exclude its item."""
        return np.asarray(np.maximum(ages, 0) < self._dislike_spans[rule_indices])

    def select_positives(self, log: EventLog, ignored: Rows) -> EventLog:
        """Return the events to learn from, with their weights.

        Events on the `ignored` item rows are left out. Users and items keep their rows.
        """
        if "weights" in log.extras or (self.is_log_unweighted(log) and not len(ignored)):
            return log
        pairs = (log.users.astype(np.int64) << 32) | log.items
        rule_indices = self.log_rule_indices(log)
        weights = self.weigh(pairs, rule_indices, log.extra_column("values")).weights
        weights[np.isin(log.items, ignored)] = 0
        if (weights == 1).all():
            return log
        if (weights[weights > 0] != 1).any():
            log = replace(log, extras=log.extras | {"weights": weights})
        return log.filter(weights > 0)

    def _index_by_type_code(self, log: EventLog) -> Ints:
        """Return the rule index of each of a log's types. The last is for NO_TYPE, which is -1."""
        names = log.type_names
        if names not in self._indices_by_type_names:
            self._indices_by_type_names[names] = self.rule_indices([*names, None])
        return self._indices_by_type_names[names]

    def _weigh(self, pairs: Array, rule_indices: Ints, values: Array) -> tuple[Array, Floats]:
        """Return each event's kind and weight, after later events have cancelled earlier ones."""
        kinds, undoes_dislike, quantities = self._classify(rule_indices, values)
        self.drop_copied_purchases(pairs, rule_indices, kinds)
        # If the config names no type as a purchase, a return may cancel any positive.
        interest_is_purchase = not self._has_purchase_type
        uses_quantities = self.rules.value in ("quantity", "amount")
        weights = weigh_events(
            pairs.astype(np.int64),
            rule_indices,
            kinds,
            undoes_dislike,
            quantities,
            self._weights,
            interest_is_purchase,
            uses_quantities,
            float(self.rules.max_weight),
        )
        return kinds, weights

    def _classify(self, rule_indices: Ints, values: Array) -> tuple[Array, Bools, Array]:
        """Return each event's kind, whether it undoes a dislike, and its quantity or NaN."""
        return classify_events(
            rule_indices,
            values,
            self._kinds,
            self._undoes_dislike,
            self._thresholds,
            self._unrated,
            self._has_quantities,
        )

    def _inferred_meaning(self, name: str | None) -> str:
        if name is None or not self.rules.infer:
            return "interest"
        return infer_meaning(name) or "interest"

    def _named_rule(self, name: str | None) -> EventTypeRule:
        """Build the rule for a type that the config or the rating scale names, or for no type."""
        configured = EventType() if name is None else self.rules.types.get(name, EventType())
        rule = self._type_rule(configured.means or self._inferred_meaning(name), configured)
        if name in self.scale.types and configured.means is None:
            return rule._replace(threshold=self.scale.threshold)
        return rule

    def _type_rule(self, means: str, configured: EventType) -> EventTypeRule:
        """Build a rule from a meaning and a type's own settings, with the site's as defaults."""
        threshold = self.rules.threshold
        if threshold is None:
            threshold = self.scale.threshold if means == "rating" else math.nan
        # An item that was only listed on a page has not been seen.
        usual_seen_days = 0.0 if means == "impression" else self.rules.seen_days
        seen_days = usual_seen_days if configured.seen_days is None else configured.seen_days
        dislike_days = configured.seen_days if means == "dislike" else None
        return EventTypeRule(
            means=means,
            weight=configured.weight,
            seen_span=_days_to_span(seen_days),
            dislike_span=_days_to_span(dislike_days),
            threshold=threshold,
        )


def _days_to_span(days: float | None) -> float:
    """Convert days to microseconds. None means for ever."""
    return math.inf if days is None else days * DAY
