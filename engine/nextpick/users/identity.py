"""The merges and erasures in the store's feed, and whose events they make whose.

Users appear here only as the `stable_hash` of their ID.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson

from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.storage.base import IDENTITY_KEY_PREFIX, FeedEntry


class IdentityChange(NamedTuple):
    """A merge or an erasure."""

    position: int
    user_hash: int
    merge_target: int | None
    """The user whom they were merged into. It is None for an erasure."""
    time: int
    """When it was made. After a clock has been ahead, positions stay ahead and times do not."""
    covers_until: int
    """The user's exported rows up to this time are moved too. Some may be dated after `time`."""


def parse_identity_changes(changes: Iterable[FeedEntry]) -> Iterator[IdentityChange]:
    for change in changes:
        if change.key.startswith(IDENTITY_KEY_PREFIX):
            user, into, *times = orjson.loads(change.body)
            # Format 1 kept no time but the position.
            time, covers_until = times or (change.position, change.position)
            yield IdentityChange(change.position, user, into, time, covers_until)


class IdentityLog:
    def __init__(self, changes: Iterable[FeedEntry] = ()) -> None:
        self.changes_by_user: defaultdict[int, list[IdentityChange]] = defaultdict(list)
        """By the user who was moved, oldest first."""
        self._givers: defaultdict[int, list[int]] = defaultdict(list)
        self._erasures: list[IdentityChange] = []
        self.add(changes)

    def add(self, changes: Iterable[FeedEntry]) -> None:
        for move in parse_identity_changes(changes):
            self.changes_by_user[move.user_hash].append(move)
            if move.merge_target is None:
                self._erasures.append(move)
            else:
                self._givers[move.merge_target].append(move.user_hash)

    def erasures_after(self, position: int) -> list[IdentityChange]:
        first = bisect_right(self._erasures, position, key=lambda move: move.position)
        return self._erasures[first:]

    def merged_hashes_for_id(self, user: str) -> list[int]:
        return self.merged_hashes(stable_hash(user))

    def merged_hashes(self, user: int) -> list[int]:
        """A user, then all who were merged into them, directly or not, the latest first."""
        found: dict[int, None] = {}
        waiting = [user]
        while waiting:
            if (next_ := waiting.pop()) not in found:
                found[next_] = None
                waiting += self._givers.get(next_, ())
        return list(found)

    def resolve_user(self, user: int, position: int) -> tuple[int | None, int]:
        """Who now owns what was this user's at a position, and since when. None if it is erased."""
        while later := [
            move for move in self.changes_by_user.get(user, ()) if move.position > position
        ]:
            position = later[0].position
            if later[0].merge_target is None:
                return None, position
            user = later[0].merge_target
        return user, position

    def resolve_user_at_time(self, user: int, time: int) -> int | None:
        """Say who now owns what this user did at a time by the service's clock."""
        moves = (move for move in self.changes_by_user.get(user, ()) if move.time > time)
        return self._owner_after(user, next(moves, None))

    def resolve_exported_user(self, user: int, time: int) -> int | None:
        """Say who now owns an exported row with this user and time."""
        moves = (move for move in self.changes_by_user.get(user, ()) if move.covers_until >= time)
        return self._owner_after(user, next(moves, None))

    def _owner_after(self, user: int, first: IdentityChange | None) -> int | None:
        return user if first is None else self.resolve_user(user, first.position - 1)[0]


class UserRows:
    """Which of a snapshot's histories are each user's, after the moves that it does not hold.

    One thread may `apply` while others read.
    """

    def __init__(self, users: IdMap, position: int = 0) -> None:
        self._users, self._position = users, position
        self._moved: dict[int, tuple[int, ...]] = {}

    def apply(self, changes: Iterable[FeedEntry]) -> None:
        for position, user, into, *_ in parse_identity_changes(changes):
            if position > self._position and (rows := self._rows(user)):
                if into is not None:
                    self._moved[into] = self._rows(into) + rows
                self._moved[user] = ()

    def rows(self, user: str) -> tuple[int, ...]:
        """Their own row first, if they still have one."""
        if self._moved and (moved := self._moved.get(stable_hash(user))) is not None:
            return moved
        row = self._users.row(user)
        return () if row == UNKNOWN else (row,)

    def _rows(self, user: int) -> tuple[int, ...]:
        if user in self._moved:
            return self._moved[user]
        row = self._users.row_of_hash(user)
        return () if row == UNKNOWN else (row,)
