"""A log played in order of time, as the site's service would have met it."""

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME
from nextpick.live_stats.log_votes import VoteReplay, retractions_in_log, votes_in_log
from nextpick.recommender.state import ServingState


class SiteReplay:
    """Keeps a window of votes, and the set of items that exist, as they were at a moving time.

    An item that the items file does not list exists from its first event. Offering it any sooner
    would use the knowledge that somebody is going to want it.
    """

    def __init__(self, state: ServingState, data: Dataset, item_rows: Rows, cut_time: int) -> None:
        """`data` has all events, and `item_rows` maps its items to the rows of `state`.

        The state's version has learned the events up to `cut_time`.
        """
        item_rows = state.catalogue.representatives(item_rows)
        votes = votes_in_log(data, state.meanings, item_rows, segments=state.version.segments)
        self.window = state.version.new_vote_window()
        retractions = retractions_in_log(data, state.meanings, item_rows)
        self._votes = VoteReplay(votes, cut_time, self.window, retractions)

        self._item_count = len(state.catalogue)
        items, first_votes = np.unique(votes.items, return_index=True)
        first_times = votes.times[first_votes]
        is_untrained = first_times > cut_time
        is_untrained &= ~np.isin(items, item_rows[_items_without_times(data)])
        arrives_later = is_untrained & ~state.catalogue.listed[items]
        order = np.argsort(first_times[arrives_later], kind="stable")
        self._later_items = items[arrives_later][order]
        self._arrival_times = first_times[arrives_later][order]
        self._arrived_count = 0
        self.existing_items = ItemMask.all_except(self._item_count, self._later_items)

    def advance_to(self, now: int) -> None:
        """Play the events from strictly before `now`, which must not go back."""
        self._votes.advance_to(now)
        arrived_count = int(self._arrival_times.searchsorted(now))
        if arrived_count > self._arrived_count:
            self._arrived_count = arrived_count
            missing = self._later_items[arrived_count:]
            self.existing_items = ItemMask.all_except(self._item_count, missing)


def _items_without_times(data: Dataset) -> Rows:
    log = data.events
    return np.asarray(log.items[log.times == NO_TIME])
