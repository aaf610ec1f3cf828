"""What had happened before each held-out event, as a request at that moment would have seen it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.mask import ItemMask
from nextpick.catalogue.parents import LearnedProducts
from nextpick.config.rules import SiteRules
from nextpick.data.arrays import Bools, Ints, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME, now_micros
from nextpick.data.segments import Segments
from nextpick.recommender.history import UserHistory, build_history_from_log
from nextpick.recommender.state import ServingState
from nextpick.registry.layout import Watermark
from nextpick.registry.version import Version
from nextpick_training.common.interactions import first_interactions


class EventTimeline:
    """All the events of a data set, including dislikes, returns and the positives that they cancel.

    Splits and cases are cut from the positives alone, so every `start` here is an index among the
    positives. The timeline finds that positive among all the events, and rebuilds the user's
    history at that moment with the code that serving uses.
    """

    def __init__(
        self,
        data: Dataset,
        rules: SiteRules,
        *,
        by_time: bool,
        segments: Segments | None = None,
        products: LearnedProducts | None = None,
    ) -> None:
        """With `by_time`, a user's events at one time are simultaneous, whatever their order.

        `segments` are those of the models that `user_history` is given to. `products` are those
        on whose representatives the positives lie.
        """
        self.data = data
        self.by_time = by_time
        self._now = now_micros()
        self._item_rows = np.arange(len(data.items), dtype=np.int32)
        # Building a history needs only the data and the rules, so this version has no models.
        tie_breakers = self._item_rows.astype(np.int64)
        version = Version("timeline", data, tie_breakers, {}, {}, rules, Watermark(), {})
        version = replace(version, segments=segments or Segments(), learned_products=products)
        self._state = ServingState.from_version(version)

    @property
    def catalogue(self) -> Catalogue:
        """The data's items, grouped into products."""
        return self._state.catalogue

    @property
    def seen_expires(self) -> bool:
        """Whether an item in a history can stop counting as seen."""
        return self._state.meanings.has_seen_expiry

    @cached_property
    def positive_indices(self) -> Ints:
        """[positives]: the index of each positive among all the events."""
        log = self.data.events
        numbered = replace(log, extras=log.extras | {"indices": np.arange(len(log))})
        ignored_rows = self._state.eligibility.ignored_rows
        positives = self._state.meanings.select_positives(numbered, ignored_rows)
        return positives.extras["indices"]

    @cached_property
    def is_first_interaction(self) -> Bools:
        """[positives]: whether the user had no earlier event of any kind on the product."""
        log = self.data.events
        log = replace(log, items=self.catalogue.representatives(log.items))
        return first_interactions(log)[self.positive_indices]

    @cached_property
    def _user_hashes(self) -> Ints:
        return self.data.users.ids.hashes()

    def request_time(self, start: int) -> int:
        """Return the time of a positive, or the present if it has none."""
        time = int(self.data.events.times[self.positive_indices[start]])
        return self._now if time == NO_TIME else time

    def earlier_events(self, start: int) -> slice:
        """Return the range, among all the events, of the user's events before a positive."""
        log = self.data.events
        end = int(self.positive_indices[start])
        first = int(log.offsets[log.users[end]])
        if self.by_time:
            end = first + int(log.times[first:end].searchsorted(log.times[end]))
        return slice(first, end)

    def user_history(self, start: int) -> UserHistory:
        """Return the user's history just before a positive, with the data's user and item rows."""
        user = int(self.data.events.users[self.positive_indices[start]])
        return self.user_history_for_state(self._state, user, self._item_rows, start)

    def user_history_for_state(
        self, state: ServingState, user: int, rows: Rows, start: int
    ) -> UserHistory:
        """Return the user's history just before a positive, as another serving state would read it.

        `user` is the user's row in that state, and `rows` maps the data's item rows to the state's.
        The request has the positive's own context, because a site knows that before it asks.
        """
        earlier = self.earlier_events(start)
        now = self.request_time(start)
        history = build_history_from_log(state, user, self.data.events, earlier, rows, now)
        event = self.positive_indices[start]
        history.context.user_hash = int(self._user_hashes[self.data.events.users[event]])
        request_context = self.data.events.event_context(event)
        history.context.segments = state.version.segments.bits(request_context)
        return history

    def eligible_items(self, history: UserHistory) -> ItemMask:
        """Return the products that the catalogue allows at the moment of a `user_history`."""
        context = history.context
        mask = self._state.eligibility.eligible_for_user(context.items, context.now)
        return self.catalogue.product_mask(mask)

    def training_part(self, is_training: Bools) -> Dataset:
        """Return the data as it was before the held-out positives.

        The mask is [positives], and false for those that are held out. A dislike or a return that
        comes later is left out too, so it cancels nothing.
        """
        log = self.data.events
        if self.by_time:
            cut_time = log.times[self.positive_indices[is_training]].max()
            return self.data.filter_events(log.times <= cut_time)

        # Each user's events are cut at their first held-out positive.
        held_out = self.positive_indices[~is_training]
        user_ends = log.offsets[1:].copy()
        np.minimum.at(user_ends, log.users[held_out], held_out)
        return self.data.filter_events(np.arange(len(log)) < user_ends[log.users])
