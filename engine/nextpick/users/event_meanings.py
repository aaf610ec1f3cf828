"""What events mean: how much each weighs, and what they keep out of a list."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from nextpick.config.rules import EventRules, EventType, RatingScale, SiteRules
from nextpick.data.arrays import Array, Bools, Floats, Ints, Rows
from nextpick.data.events import DAY, EventLog
from nextpick.kernels.event_kinds import (
    DISLIKE,
    INTEREST,
    NEUTRAL,
    PURCHASE,
    REMOVAL,
    RETURN,
    cancel_events,
    classify_events,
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
"""The scale that is assumed until training has met ratings. What is low on it is low on any."""


class WeightedEvents(NamedTuple):
    weights: Floats
    """0 for an event that is no positive, or has been cancelled."""
    dislikes: Bools
    """Those that still stand."""


class EventTypeRule(NamedTuple):
    """How the events of one type are read."""

    means: str
    weight: float
    seen_span: float
    """For how many microseconds such an event makes its item seen."""
    dislike_span: float
    threshold: float
    """A value under this is a dislike. It is NaN if the type's values are no ratings."""


class EventMeanings:
    """Reads events under the config, and by their usual meanings where the config is silent.

    An event's `rule` is the place of its type's TypeRule in a table.
    """

    def __init__(self, rules: EventRules, scale: RatingScale | None = None) -> None:
        self.rules = rules
        self.scale = (
            scale if scale is not None and rules.infer and not rules.value else DEFAULT_RATING_SCALE
        )
        named = list(dict.fromkeys([None, *rules.types, *self.scale.types]))
        table = [self._named_rule(name) for name in named]
        self._rule_of_name = {name: place for place, name in enumerate(named)}
        self._rule_of_meaning = {
            means: place for place, means in enumerate(KIND_BY_MEANING, len(table))
        }
        configured = table[: 1 + len(rules.types)]
        table += [self._type_rule(means, EventType()) for means in KIND_BY_MEANING]

        self._table = table
        self._kinds = np.array([KIND_BY_MEANING[each.means] for each in table], np.int8)
        self._weights = np.array([each.weight for each in table], np.float32)
        self._thresholds = np.array([each.threshold for each in table])
        self._endorses = np.array([each.means in ("purchase", "like") for each in table])
        self._dislike_spans = np.array([each.dislike_span for each in table])
        self._seen_spans = np.array([each.seen_span for each in table])
        self._unrated = math.nan if self.scale.unrated is None else self.scale.unrated
        self._has_sizes = rules.value in ("quantity", "amount") or rules.infer
        self._names_purchases = any(each.means == "purchase" for each in configured)
        if self._names_purchases:
            # Or a refund, or a dislike since undone, would hide an item for longer than buying it.
            longest = max(each.seen_span for each in configured if each.means == "purchase")
            self._seen_spans[(self._kinds > PURCHASE) & np.isinf(self._seen_spans)] = longest

        self.has_seen_expiry = any(
            math.isfinite(each.seen_span)
            for each in configured
            if each.means not in ("dislike", "impression")
        )
        """Whether an item in the history can stop counting as seen."""
        self.has_weights = bool(rules.value or rules.types or self.has_seen_expiry)
        """Whether the config says anything of events, so that weights may differ from 1."""

    @classmethod
    def from_rules(cls, rules: SiteRules) -> Self:
        return cls(rules.events, rules.rating_scale)

    def is_log_unweighted(self, log: EventLog) -> bool:
        """Say whether every event of a log is sure to be a positive of weight 1."""
        return self.is_unweighted("types" in log.extras or "values" in log.extras)

    def is_unweighted(self, has_types_or_values: bool) -> bool:
        return not (self.has_weights or (self.rules.infer and has_types_or_values))

    def rule_index(self, name: str | None) -> int:
        if name in self._rule_of_name:
            return self._rule_of_name[name]
        return self._rule_of_meaning[self._inferred(name)]

    def rule_indices(self, types: Iterable[str | None]) -> Ints:
        return np.array([self.rule_index(name) for name in types], np.int64)

    def log_rule_indices(self, log: EventLog, events: slice | Array = slice(None)) -> Ints:
        return np.asarray(
            self.rule_indices([*log.type_names, None])[log.extra_column("types", events)]
        )

    def rule_for_type(self, name: str | None) -> EventTypeRule:
        return self._table[self.rule_index(name)]

    def classify(self, rules: Ints, values: Array) -> Array:
        """Give each event's kind, taken by itself."""
        return self._classify(rules, values)[0]

    def are_positive(self, rules: Ints, values: Array) -> Bools:
        """Judge each event by itself, and whatever it weighs for the models."""
        return np.asarray(self.classify(rules, values) <= PURCHASE)

    def weigh(self, pairs: Array, rules: Ints, values: Array) -> WeightedEvents:
        """Weigh events, of which later ones may cancel earlier ones.

        `pairs` is equal for one user's events on one item, and those come oldest first.
        """
        kinds, endorses, sizes = self._classify(rules, values)
        positive = kinds <= PURCHASE
        weights = self._weights[rules] * positive
        if not positive.all():
            order = np.argsort(pairs, kind="stable")
            any_is_bought = not self._names_purchases
            cancel_events(
                order, pairs.astype(np.int64), kinds, any_is_bought, endorses, weights, sizes
            )
        if self.rules.value in ("quantity", "amount"):
            weights *= np.where(np.isnan(sizes), 1, np.log2(1 + sizes)).astype(np.float32)
        return WeightedEvents(np.minimum(weights, self.rules.max_weight), kinds == DISLIKE)

    def are_still_seen(self, rules: Ints, ages: Ints) -> Bools:
        return np.asarray(np.maximum(ages, 0) < self._seen_spans[rules])

    def are_still_disliked(self, rules: Ints, ages: Ints) -> Bools:
        return np.asarray(np.maximum(ages, 0) < self._dislike_spans[rules])

    def select_positives(self, log: EventLog, ignored: Rows) -> EventLog:
        """Give the events to learn from, with their weights. Users and items keep their rows."""
        if "weights" in log.extras or (self.is_log_unweighted(log) and not len(ignored)):
            return log
        pairs = log.users.astype(np.int64) << 32 | log.items
        weights = self.weigh(pairs, self.log_rule_indices(log), log.extra_column("values")).weights
        weights[np.isin(log.items, ignored)] = 0
        if (weights == 1).all():
            return log
        if (weights[weights > 0] != 1).any():
            log = replace(log, extras=log.extras | {"weights": weights})
        return log.filter(weights > 0)

    def _classify(self, rules: Ints, values: Array) -> tuple[Array, Bools, Array]:
        return classify_events(
            rules,
            values,
            self._kinds,
            self._endorses,
            self._thresholds,
            self._unrated,
            self._has_sizes,
        )

    def _inferred(self, name: str | None) -> str:
        if name is None or not self.rules.infer:
            return "interest"
        return infer_meaning(name) or "interest"

    def _named_rule(self, name: str | None) -> EventTypeRule:
        configured = EventType() if name is None else self.rules.types.get(name, EventType())
        rule = self._type_rule(configured.means or self._inferred(name), configured)
        if name in self.scale.types and configured.means is None:
            return rule._replace(threshold=self.scale.threshold)
        return rule

    def _type_rule(self, means: str, configured: EventType) -> EventTypeRule:
        threshold = self.rules.threshold
        if threshold is None:
            threshold = self.scale.threshold if means == "rating" else math.nan
        # An item that was only listed on a page has not been seen.
        usual_seen_days = 0.0 if means == "impression" else self.rules.seen_days
        return EventTypeRule(
            means=means,
            weight=configured.weight,
            seen_span=_span(configured.seen_days, usual_seen_days),
            dislike_span=_span(configured.seen_days if means == "dislike" else None),
            threshold=threshold,
        )


def _span(*days: float | None) -> float:
    """Give the first that is set, in microseconds, or else infinity."""
    return next((each * DAY for each in days if each is not None), np.inf)
