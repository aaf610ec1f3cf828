"""The window of recent votes that a worker keeps in memory."""

import threading
from typing import NamedTuple, Self

import numpy as np

from nextpick.data.arrays import Array, Bools, Ints, Rows
from nextpick.data.events import DAY
from nextpick.kernels import EMPTY
from nextpick.kernels.segment_votes import add_to_segments, empty_segment_buffers
from nextpick.kernels.vote_records import ITEM, SUMMARY, VOTE
from nextpick.kernels.vote_window import (
    HALF_LIFE_COUNT,
    REMOVED,
    VoteTables,
    add_votes,
    decayed_people,
    remove_user,
    retract_votes,
)

MAX_VOTES = 2**19 - 1
"""A full window takes about 35 MB, and 40 bytes for each item of the catalogue."""
MIN_CAPACITY = 2**12 - 1
KEPT_SHARE = 0.75
"""A full window keeps this share of its votes, the latest, to make room for more."""
MAX_KEPT_PER_USER = 2000
"""It first drops a user's votes beyond these latest, so that nobody can displace all the others."""

MAX_VOTE_AGE = 90 * DAY
"""A window starts without the votes that are older than this."""

LEADER_COUNT = 500
DEFAULT_LEADER_HALF_LIFE = 2

ADD_BATCH_SIZE = 2000
"""Requests wait while a kernel adds votes, so it is given about a millisecond's work at a time."""

NO_LIMIT = np.iinfo(np.int64).max


class VoteColumns(NamedTuple):
    """Votes as equally long columns."""

    users: Ints
    """The `stable_hash` of each user's ID."""
    items: Rows
    times: Ints
    is_live: Bools
    """Whether each vote came through the API since training."""
    segments: Ints
    """The version's segments that each vote's context belongs to, as bits."""

    @classmethod
    def from_records(cls, records: Array) -> Self:
        fields = ("user", "item", "time", "is_live", "segments")
        return cls(*(records[name].copy() for name in fields))

    def take(self, selection: Array | slice) -> "VoteColumns":
        return VoteColumns._make(column[selection] for column in self)

    def followed_by(self, others: "VoteColumns") -> "VoteColumns":
        columns = ((getattr(self, name), getattr(others, name)) for name in self._fields)
        return VoteColumns._make(map(np.concatenate, columns))


class VoteWindow:
    """The latest votes, from which the live paths count people and find what follows what.

    A vote is one user's latest positive event on one item. Any thread may read `tables` or add
    votes at any time. Serving and replays feed the same class, so they compute the same features.
    """

    def __init__(
        self,
        item_count: int,
        leader_half_life: int = DEFAULT_LEADER_HALF_LIFE,
        max_votes: int = MAX_VOTES,
    ) -> None:
        """`leader_half_life` indexes the half-life at which the best items are kept in order."""
        self.leader_half_life = leader_half_life
        self._max_votes = max_votes
        self._write_lock = threading.Lock()
        self.tables = _empty_tables(min(MIN_CAPACITY, max_votes), item_count, leader_half_life)

    @property
    def latest_time(self) -> int:
        """The time of the latest vote that was ever added, or 0."""
        return int(self.tables.summary["people_time"][0])

    def people(self, now: int) -> Array:
        """Return the number of users, each decayed from their latest vote, at each half-life."""
        tables = self.tables
        return decayed_people(tables.summary, tables.people, now)

    def add(self, votes: VoteColumns) -> None:
        """Add votes, best in order of time. One that is no later than the user's own is ignored."""
        batch_size = min(ADD_BATCH_SIZE, self._max_votes // 8 + 1)
        for start in range(0, len(votes.users), batch_size):
            batch = votes.take(slice(start, start + batch_size))
            with self._write_lock:
                self._make_room(len(batch.users), item_count=int(batch.items.max()) + 1)
                _add_to_tables(self.tables, batch)

    def retract(self, retractions: VoteColumns) -> None:
        """Remove the votes with these users and items, except those that are later."""
        for start in range(0, len(retractions.users), ADD_BATCH_SIZE):
            batch = retractions.take(slice(start, start + ADD_BATCH_SIZE))
            with self._write_lock:
                retract_votes(self.tables, batch.users, batch.items, batch.times)

    def transfer(self, user: int, into: int | None, until: int = NO_LIMIT) -> None:
        """Give a user's votes up to a time to another user, or erase them if `into` is None."""
        with self._write_lock:
            removed = remove_user(self.tables, user, until)
        if into is not None:
            removed["user"] = into
            self.add(VoteColumns.from_records(removed[::-1]))

    def _make_room(self, vote_count: int, item_count: int) -> None:
        tables = self.tables
        if item_count > len(tables.items):
            extra = item_count + item_count // 8 - len(tables.items)
            self.tables = tables._replace(
                items=np.concatenate((tables.items, np.zeros(extra, ITEM))),
                earlier_counts=np.pad(tables.earlier_counts, ((0, extra), (0, 0))),
            )
        if tables.summary["vote_count"][0] + vote_count >= len(tables.votes):
            self.tables = self._rebuilt_tables()

    def _rebuilt_tables(self) -> VoteTables:
        """Copy the votes into larger tables. At the limit, the oldest votes are left out."""
        old = self.tables
        records = old.votes[1 : old.summary["vote_count"][0] + 1]
        records = records[records["item"] != REMOVED]
        latest = np.argsort(records["time"], kind="stable")
        kept_count = int(KEPT_SHARE * self._max_votes)
        if len(latest) > kept_count:
            is_kept = _count_later_equals(records["user"][latest]) < MAX_KEPT_PER_USER
            latest = latest[is_kept][-kept_count:]
        votes = VoteColumns.from_records(records[latest])

        capacity = min(4 * len(old.votes) - 1, self._max_votes)
        tables = _empty_tables(capacity, len(old.items), self.leader_half_life)
        for start in range(0, len(latest), ADD_BATCH_SIZE):
            _add_to_tables(tables, votes.take(slice(start, start + ADD_BATCH_SIZE)))
        has_votes = tables.items["voters"] > 0
        tables.items["first_time"][has_votes] = old.items["first_time"][has_votes]
        return tables


def _add_to_tables(tables: VoteTables, votes: VoteColumns) -> None:
    new_numbers = add_votes(tables, *votes)
    add_to_segments(tables.segments, new_numbers, votes.users, votes.segments)


def _count_later_equals(values: Ints) -> Ints:
    """Return, for each value, how many times it occurs again later."""
    order = np.argsort(values, kind="stable")
    sorted_values = values[order]
    group_ends = sorted_values.searchsorted(sorted_values, side="right")
    counts = np.empty(len(values), np.int64)
    counts[order] = group_ends - np.arange(len(values)) - 1
    return counts


def _empty_tables(capacity: int, item_count: int, leader_half_life: int) -> VoteTables:
    hash_table_size = 2 ** (capacity.bit_length() + 1)
    summary = np.zeros(1, SUMMARY)
    summary["leader_half_life"] = leader_half_life
    return VoteTables(
        votes=np.zeros(capacity + 1, VOTE),
        by_user=np.zeros(hash_table_size, np.int32),
        by_pair=np.zeros(hash_table_size, np.int32),
        items=np.zeros(item_count, ITEM),
        earlier_counts=np.zeros((item_count, HALF_LIFE_COUNT), np.float32),
        people=np.zeros(HALF_LIFE_COUNT),
        leaders=np.full(LEADER_COUNT, EMPTY, np.int32),
        leader_keys=np.full(LEADER_COUNT, -np.inf),
        segments=empty_segment_buffers(),
        summary=summary,
    )
