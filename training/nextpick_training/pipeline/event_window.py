"""The training window: which archived live events a run learns from, and what it keeps of the rest.

The window never applies to a row of an export.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.config.settings import Settings
from nextpick.data.arrays import Array
from nextpick.data.events import DAY, NO_TYPE, PUBLIC, EventLog
from nextpick.data.ids import UNKNOWN, stable_hash
from nextpick.errors import InputError
from nextpick.registry.archive import EventArchive
from nextpick.registry.archive_rows import Selection
from nextpick.registry.earlier_events import EarlierEvents
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.registry import Registry
from nextpick.storage.base import Event
from nextpick.users.event_meanings import EventMeanings
from nextpick.users.identity import IdentityLog, hash_of_user, is_stand_in, lost_id_stand_in
from nextpick_training.pipeline.join import IdNumbering

LASTING_MEANINGS = ("purchase", "return", "like", "rating", "dislike")
"""Events with these meanings go on hiding their items after they have left the window."""


def find_window_start(archive: EventArchive, settings: Settings, now: int) -> int:
    """Return the time of the window's start, or NO_TIME if it holds every archived event."""
    start = now - settings.event_window_days * DAY
    return archive.find_start_of_latest(start, settings.event_window_min_events)


class EarlierEventsBuilder:
    """Collects the lasting events that lie before the window, under their current users."""

    def __init__(
        self,
        registry: Registry,
        identity_log: IdentityLog,
        user_id_by_hash: Mapping[int, str],
        meanings: EventMeanings,
        untyped_are_sales: bool,
        window_length: int,
    ) -> None:
        self._registry = registry
        self._archive = EventArchive(registry.backend)
        self._identity_log = identity_log
        self._user_id_by_hash = user_id_by_hash
        self._meanings = meanings
        self._untyped_are_sales = untyped_are_sales
        self._window_length = window_length

    def build(self, since: int, until: int) -> EarlierEvents:
        """Return the lasting events from `since` and before `until`.

        Those that the live version has are taken over, so only the rest is read from the archive.
        """
        held, watermark = self._load_from_live_version()
        selection = Selection(
            since, until, held_part=watermark.archive_part, held_until=watermark.window_start
        )
        dropped = [name for name in self._archive.find_types(selection) if not self._lasts(name)]
        new_events = []
        for event, position in self._archive.iter_with_positions(selection, dropped):
            user = self._current_user(event.user, position)
            if user is not None:
                new_events.append(event._replace(user=user))

        held = self._apply_identity_changes(held, watermark.position)
        joined = _append(held, new_events)
        times = joined.events.times
        dropped_types = sorted({*held.dropped_types, *map(_type_hash, dropped)})
        joined = replace(joined, dropped_types=tuple(dropped_types))
        return joined.filter((times >= since) & (times < until))

    def _lasts(self, type_name: str | None) -> bool:
        """Say whether events of this type matter for longer than the window."""
        if type_name is None and self._untyped_are_sales:
            return True
        rule = self._meanings.rule_for_type(type_name)
        is_rating = not math.isnan(rule.threshold)
        is_configured_to_last = self._window_length < rule.seen_span < math.inf
        return rule.means in LASTING_MEANINGS or is_rating or is_configured_to_last

    def _load_from_live_version(self) -> tuple[EarlierEvents, Watermark]:
        """Return the live version's earlier events, or none if other types last now."""
        live_version = self._registry.live_version()
        if live_version is not None:
            with suppress(InputError):
                layout = VersionLayout(self._registry.verified_folder(live_version))
                held = EarlierEvents.load(layout.earlier_events)
                # Under the same rules, the data can still change what these types mean.
                changeable = [None, *self._meanings.rules.types, *self._meanings.scale.types]
                lasting = {_type_hash(name) for name in changeable if self._lasts(name)}
                has_same_rules = SiteRules.load(layout.rules).events == self._meanings.rules
                if has_same_rules and lasting.isdisjoint(held.dropped_types):
                    return held, Watermark.load(layout.watermark)
        return EarlierEvents.empty(), Watermark()

    def _current_user(self, user: str, position: int) -> str | None:
        """Return who now owns what a user had at a position of the feed, or None if it is erased.

        The feed has only an owner's hash. If the store has lost their ID, the result is a stand-in.
        """
        user_hash = hash_of_user(user)
        owner, _ = self._identity_log.resolve_user(user_hash, position)
        if owner is None:
            return None
        if owner == user_hash and not is_stand_in(user):
            return user
        return self._user_id_by_hash.get(owner) or lost_id_stand_in(owner)

    def _apply_identity_changes(self, held: EarlierEvents, position: int) -> EarlierEvents:
        """Move or drop the events of the users who were merged or erased after a position.

        A stand-in is replaced too, if the store knows its ID again.
        """
        changes = self._identity_log.changes_after(position)
        rows = {held.users.row_of_hash(change.user_hash) for change in changes} - {UNKNOWN}
        rows.update(row for row, user in enumerate(held.users) if is_stand_in(user))
        if not rows:
            return held
        owners = {row: self._current_user(held.users.id(row), position) for row in sorted(rows)}
        users = held.users.extended(filter(None, owners.values()))
        new_rows = np.arange(len(users))
        for row, owner in owners.items():
            new_rows[row] = UNKNOWN if owner is None else users.row(owner)
        log = held.events.filter(new_rows[held.events.users] != UNKNOWN)
        events = EventLog.from_rows(
            new_rows[log.users], log.items, log.times, log.extras, log.type_names
        )
        return replace(held, users=users, events=events)


def _type_hash(name: str | None) -> int:
    """Hash a type's name, which is free text and so must not outlast an erasure."""
    return stable_hash(name or "")


def _append(held: EarlierEvents, events: list[Event]) -> EarlierEvents:
    if not events:
        return held
    log = held.events
    users = held.users.extended(event.user for event in events)
    items = held.items.extended(event.item for event in events)
    types = IdNumbering(log.type_names)
    new_extras: dict[str, Array] = {
        "types": np.array([NO_TYPE if e.type is None else types[e.type] for e in events], np.int32),
        "values": np.array([event.value for event in events], np.float64),
        "flags": np.array([PUBLIC if event.is_public else 0 for event in events], np.int8),
    }
    joined = EventLog.from_rows(
        np.append(log.users, users.rows(event.user for event in events)),
        np.append(log.items, items.rows(event.item for event in events)),
        np.append(log.times, [event.time for event in events]),
        {name: np.append(log.extras[name], column) for name, column in new_extras.items()},
        tuple(types),
    )
    return replace(held, users=users, items=items, events=joined)
