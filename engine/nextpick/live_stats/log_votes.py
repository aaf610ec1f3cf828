"""Filling a window of votes from an event log: at start-up, and step by step in a replay."""

import numpy as np

from nextpick.data.arrays import Array, Bools, Rows
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME, EventLog
from nextpick.data.segments import Segments
from nextpick.live_stats.window import (
    KEPT_SHARE,
    MAX_KEPT_PER_USER,
    MAX_VOTE_AGE,
    MAX_VOTES,
    VoteColumns,
    VoteWindow,
)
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
    events = np.flatnonzero(data.events.times > since)
    if meanings is not None:
        events = events[_weights_on_arrival(data.events, events, meanings) > 0]
    return _to_columns(data, events, item_rows, segments or Segments())


def retractions_in_log(
    data: Dataset, meanings: EventMeanings, item_rows: Rows | None = None, since: int = NO_TIME
) -> VoteColumns:
    """Return the dislikes and returns after `since`, in the way of `votes_in_log`."""
    log = data.events
    events = np.arange(0)
    if not meanings.is_log_unweighted(log):
        events = np.flatnonzero(log.times > since)
        rules = meanings.log_rule_indices(log, events)
        events = events[meanings.are_retractions(rules, log.extra_column("values", events))]
    return _to_columns(data, events, item_rows, Segments())


def _to_columns(
    data: Dataset, events: Array, item_rows: Rows | None, segments: Segments
) -> VoteColumns:
    log = data.events
    events = events[np.argsort(log.times[events], kind="stable")]
    items = log.items[events] if item_rows is None else item_rows[log.items[events]]
    events = events[items >= 0]
    return VoteColumns(
        users=data.users.ids.hashes()[log.users_of(events)],
        items=items[items >= 0],
        times=log.times[events],
        is_live=np.zeros(len(events), bool),
        segments=segments.event_bits(log, events),
    )


def fill_from_snapshot(
    window: VoteWindow,
    data: Dataset,
    meanings: EventMeanings,
    segments: Segments,
    now: int,
    item_rows: Rows | None = None,
) -> None:
    """Give a new window the votes of a version's own events that it starts with at `now`.

    `item_rows` maps each item to the row that gets its votes.
    """
    log = data.events
    since = now - MAX_VOTE_AGE
    recent = np.flatnonzero((log.times > since) & (log.times <= now))
    if len(recent) > MAX_STARTING_VOTES:  # Sorting all of a large log would slow every start.
        recent = recent[_is_within_user_limit(log.users_of(recent))]
        surplus = len(recent) - MAX_STARTING_VOTES
        if surplus > 0:
            since = int(np.partition(log.times[recent], surplus)[surplus]) - 1
    window.add(_starting_votes(votes_in_log(data, meanings, item_rows, since, segments), now))
    retractions = retractions_in_log(data, meanings, item_rows, since)
    window.retract(retractions.take(retractions.times <= now))


def _starting_votes(votes: VoteColumns, now: int) -> VoteColumns:
    """Return the latest of these sorted votes up to `now`, which a window starts with.

    If there are too many, each user's earliest go first, as they do in a window that is full.
    """
    first, end = votes.times.searchsorted([now - MAX_VOTE_AGE, now], side="right")
    recent = votes.take(slice(first, end))
    if len(recent.users) <= MAX_STARTING_VOTES:
        return recent
    by_user = np.argsort(recent.users, kind="stable")
    kept = np.sort(by_user[_is_within_user_limit(recent.users[by_user])])
    return recent.take(kept[-MAX_STARTING_VOTES:])


def _is_within_user_limit(grouped_users: Array) -> Bools:
    """Mark the last MAX_KEPT_PER_USER entries of each user, whose entries are all together."""
    is_kept = np.ones(len(grouped_users), bool)
    later_users = grouped_users[MAX_KEPT_PER_USER:]
    is_kept[: len(later_users)] = grouped_users[: len(later_users)] != later_users
    return is_kept


class VoteReplay:
    """Plays a log's votes into a window, as a service that was trained at `cut_time` gets them."""

    def __init__(
        self,
        votes: VoteColumns,
        cut_time: int,
        window: VoteWindow,
        retractions: VoteColumns | None = None,
    ) -> None:
        """`votes` and `retractions` are in order of time. Votes after `cut_time` are live."""
        self.window = window
        later = votes.take(slice(votes.times.searchsorted(cut_time, side="right"), None))
        played = _starting_votes(votes, cut_time).followed_by(later)
        self._votes = played._replace(is_live=played.times > cut_time)
        self._retractions = votes.take(slice(0)) if retractions is None else retractions
        self._played_count = 0
        self._retracted_count = 0

    def advance_to(self, now: int) -> None:
        """Apply the votes and retractions from strictly before `now`, which must not go back."""
        end = int(self._votes.times.searchsorted(now))
        retractions_end = int(self._retractions.times.searchsorted(now))
        if end < self._played_count or retractions_end < self._retracted_count:
            raise ValueError("A replay cannot go back in time.")
        self.window.add(self._votes.take(slice(self._played_count, end)))
        self.window.retract(self._retractions.take(slice(self._retracted_count, retractions_end)))
        self._played_count = end
        self._retracted_count = retractions_end


def _weights_on_arrival(log: EventLog, events: Array, meanings: EventMeanings) -> Array:
    """Weigh each event alone, as the service does when it arrives, so that none cancels another."""
    if meanings.is_log_unweighted(log):
        return np.ones(len(events))
    rules = meanings.log_rule_indices(log, events)
    values = log.extra_column("values", events)
    return meanings.weigh(np.arange(len(events)), rules, values).weights
