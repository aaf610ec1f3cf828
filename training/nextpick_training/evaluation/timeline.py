"""What had happened before each held-out event, as a request at that moment would have seen it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nextpick.answering.past import Past, past_in_log
from nextpick.answering.view import View
from nextpick.data.arrays import Bools, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME, now_micros
from nextpick.rules import Rules
from nextpick.versions.origin import Origin
from nextpick.versions.version import Version
from nextpick_training.learning.meetings import first_meetings


class Timeline:
    """All the events of a data set, with dislikes, returns and the positives that they cancel.

    Splits and cases are cut from the positives alone. A `start` is a place among those.
    """

    def __init__(self, data: Dataset, rules: Rules, *, by_time: bool) -> None:
        """With `by_time`, a user's events at one time are simultaneous, whatever their order."""
        self.data = data
        self._by_time = by_time
        self._present = now_micros()
        self._rows = np.arange(len(data.items), dtype=np.int32)
        ties = self._rows.astype(np.int64)
        self._view = View.of(Version("timeline", data, ties, {}, {}, rules, Origin(), {}))

    @property
    def forgets(self) -> bool:
        """Whether an item in a history can stop counting as seen."""
        return self._view.meaning.forgets

    @cached_property
    def places(self) -> Ints:
        """The place of each positive among all the events."""
        log = self.data.events
        numbered = replace(log, extras=log.extras | {"places": np.arange(len(log))})
        return self._view.meaning.positives(numbered, self._view.stock.ignored).extras["places"]

    @cached_property
    def is_first(self) -> Bools:
        """For each positive, whether its user had no earlier event of any kind on the item."""
        return first_meetings(self.data.events)[self.places]

    def moment(self, start: int) -> int:
        """The time of a positive. One that has no time is asked about in the present."""
        time = int(self.data.events.times[self.places[start]])
        return self._present if time == NO_TIME else time

    def before(self, start: int) -> slice:
        """The places of the user's events that came before a positive."""
        log = self.data.events
        end = int(self.places[start])
        first = int(log.offsets[log.users[end]])
        if self._by_time:
            end = first + int(log.times[first:end].searchsorted(log.times[end]))
        return slice(first, end)

    def past(self, start: int) -> Past:
        """The user's past just before a positive, in the rows of the data."""
        user = int(self.data.events.users[self.places[start]])
        return self.past_in(self._view, user, self._rows, start)

    def past_in(self, view: View, user: int, rows: Rows, start: int) -> Past:
        """The same past under a view's rules. The view has `user` and `rows` for the data's."""
        log = self.data.events
        return past_in_log(view, user, log, self.before(start), rows, self.moment(start))

    def training_part(self, learned: Bools) -> Dataset:
        """The data as it was before the held-out positives, which `learned` leaves unmarked.

        A dislike or a return that comes later is left out too, so it cancels nothing.
        """
        log = self.data.events
        if self._by_time:
            return self.data.keep_events(log.times <= log.times[self.places[learned]].max())
        held_out = self.places[~learned]
        ends = log.offsets[1:].copy()
        np.minimum.at(ends, log.users[held_out], held_out)
        return self.data.keep_events(np.arange(len(log)) < ends[log.users])
