"""What had happened before each held-out event, as a request at that moment would have seen it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.data.arrays import Bools, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME, now_micros
from nextpick.recommender.history import UserHistory, build_history_from_log
from nextpick.recommender.state import ServingState
from nextpick.registry.layout import Watermark
from nextpick.registry.version import Version
from nextpick_training.common.interactions import first_interactions


class EventTimeline:
    """All the events of a data set, with dislikes, returns and the positives that they cancel.

    Splits and cases are cut from the positives alone. A `start` is a place among those.
    """

    def __init__(self, data: Dataset, rules: SiteRules, *, by_time: bool) -> None:
        """With `by_time`, a user's events at one time are simultaneous, whatever their order."""
        self.data = data
        self._by_time = by_time
        self._present = now_micros()
        self._rows = np.arange(len(data.items), dtype=np.int32)
        ties = self._rows.astype(np.int64)
        self._view = ServingState.from_version(
            Version("timeline", data, ties, {}, {}, rules, Watermark(), {})
        )

    @property
    def seen_expires(self) -> bool:
        """Whether an item in a history can stop counting as seen."""
        return self._view.meanings.has_seen_expiry

    @cached_property
    def positive_indices(self) -> Ints:
        """The place of each positive among all the events."""
        log = self.data.events
        numbered = replace(log, extras=log.extras | {"places": np.arange(len(log))})
        return self._view.meanings.select_positives(
            numbered, self._view.eligibility.ignored_rows
        ).extras["places"]

    @cached_property
    def is_first_interaction(self) -> Bools:
        """For each positive, whether its user had no earlier event of any kind on the item."""
        return first_interactions(self.data.events)[self.positive_indices]

    def request_time(self, start: int) -> int:
        """The time of a positive. One that has no time is asked about in the present."""
        time = int(self.data.events.times[self.positive_indices[start]])
        return self._present if time == NO_TIME else time

    def earlier_events(self, start: int) -> slice:
        """The places of the user's events that came before a positive."""
        log = self.data.events
        end = int(self.positive_indices[start])
        first = int(log.offsets[log.users[end]])
        if self._by_time:
            end = first + int(log.times[first:end].searchsorted(log.times[end]))
        return slice(first, end)

    def user_history(self, start: int) -> UserHistory:
        """The user's past just before a positive, in the rows of the data."""
        user = int(self.data.events.users[self.positive_indices[start]])
        return self.user_history_for_state(self._view, user, self._rows, start)

    def user_history_for_state(
        self, state: ServingState, user: int, rows: Rows, start: int
    ) -> UserHistory:
        """The same past under a view's rules. The view has `user` and `rows` for the data's."""
        log = self.data.events
        return build_history_from_log(
            state, user, log, self.earlier_events(start), rows, self.request_time(start)
        )

    def training_part(self, learned: Bools) -> Dataset:
        """The data as it was before the held-out positives, which `learned` leaves unmarked.

        A dislike or a return that comes later is left out too, so it cancels nothing.
        """
        log = self.data.events
        if self._by_time:
            return self.data.filter_events(
                log.times <= log.times[self.positive_indices[learned]].max()
            )
        held_out = self.positive_indices[~learned]
        ends = log.offsets[1:].copy()
        np.minimum.at(ends, log.users[held_out], held_out)
        return self.data.filter_events(np.arange(len(log)) < ends[log.users])
