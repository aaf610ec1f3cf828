"""Filling a window of votes from an event log: at start-up, and step by step in a replay."""

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME, EventLog
from nextpick.data.segments import Segments
from nextpick.live_stats.window import KEPT_SHARE, MAX_VOTE_AGE, MAX_VOTES, VoteColumns, VoteWindow
from nextpick.users.event_meanings import EventMeanings

MAX_STARTING_VOTES = int(KEPT_SHARE * MAX_VOTES)


def votes_in_log(
    data: Dataset,
    meanings: EventMeanings | None,
    item_rows: Rows | None = None,
    since: int = NO_TIME,
    segments: Segments | None = None,
) -> VoteColumns:
    """Return a vote for each positive event after `since`, in order of time. None is live.

    Without `meanings`, every event is a positive. `item_rows` maps the log's items to the rows of
    another catalogue, and an item that it maps to UNKNOWN is left out.
    """
    log = data.events
    events = np.flatnonzero(log.times > since)
    items = log.items[events] if item_rows is None else item_rows[log.items[events]]
    is_vote = items >= 0
    if meanings is not None:
        is_vote &= _weights_on_arrival(log, events, meanings) > 0
    events = events[is_vote]
    order = np.argsort(log.times[events], kind="stable")
    events = events[order]
    return VoteColumns(
        users=data.users.ids.hashes()[log.users[events]],
        items=items[is_vote][order],
        times=log.times[events],
        is_live=np.zeros(len(events), bool),
        segments=(segments or Segments()).event_bits(log, events),
    )


def recent_snapshot_votes(
    data: Dataset, meanings: EventMeanings, segments: Segments, now: int
) -> VoteColumns:
    """Return the votes of a version's own events that its window starts with at `now`."""
    times = data.events.times
    since = now - MAX_VOTE_AGE
    recent_times = times[(times > since) & (times <= now)]
    surplus = len(recent_times) - MAX_STARTING_VOTES
    if surplus > 0:  # Sorting all of a large log would slow every start.
        since = int(np.partition(recent_times, surplus)[surplus]) - 1
    return _starting_votes(votes_in_log(data, meanings, since=since, segments=segments), now)


def _starting_votes(votes: VoteColumns, now: int) -> VoteColumns:
    """Return the latest of these sorted votes up to `now`, which a window starts with."""
    first, end = votes.times.searchsorted([now - MAX_VOTE_AGE, now], side="right")
    return votes.take(slice(max(first, end - MAX_STARTING_VOTES), end))


class VoteReplay:
    """Plays a log's votes into a window, as a service that was trained at `cut_time` gets them."""

    def __init__(self, votes: VoteColumns, cut_time: int, window: VoteWindow) -> None:
        """`votes` are in order of time. Those after `cut_time` arrive as live votes."""
        self.window = window
        known_count = int(votes.times.searchsorted(cut_time, side="right"))
        first = known_count - len(_starting_votes(votes, cut_time).times)
        self._votes = votes._replace(is_live=votes.times > cut_time).take(slice(first, None))
        self._played_count = 0

    def advance_to(self, now: int) -> None:
        """Add the votes from strictly before `now`, which must not go back."""
        end = int(self._votes.times.searchsorted(now))
        if end < self._played_count:
            raise ValueError("A replay cannot go back in time.")
        self.window.add(self._votes.take(slice(self._played_count, end)))
        self._played_count = end


def _weights_on_arrival(log: EventLog, events: Array, meanings: EventMeanings) -> Array:
    """Weigh each event alone, as the service does when it arrives, so that none cancels another."""
    if meanings.is_log_unweighted(log):
        return np.ones(len(events))
    rules = meanings.log_rule_indices(log, events)
    values = log.extra_column("values", events)
    return meanings.weigh(np.arange(len(events)), rules, values).weights
