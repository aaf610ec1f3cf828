"""The merges and erasures in the store's feed, and whose events they make whose.

Users appear here only as the `stable_hash` of their ID.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson

from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.stores.base import LEDGER_KEY, Change


class Move(NamedTuple):
    """A merge or an erasure."""

    position: int
    user: int
    into: int | None
    """The user whom they were merged into. It is None for an erasure."""
    time: int
    """When it was made. After a clock has been ahead, positions stay ahead and times do not."""
    covers_until: int
    """The user's exported rows up to this time are moved too. Some may be dated after `time`."""


def moves_in(changes: Iterable[Change]) -> Iterator[Move]:
    for change in changes:
        if change.key.startswith(LEDGER_KEY):
            user, into, *times = orjson.loads(change.body)
            # Format 1 kept no time but the position.
            time, covers_until = times or (change.position, change.position)
            yield Move(change.position, user, into, time, covers_until)


class Ledger:
    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.moves: defaultdict[int, list[Move]] = defaultdict(list)
        """By the user who was moved, oldest first."""
        self._givers: defaultdict[int, list[int]] = defaultdict(list)
        self._erasures: list[Move] = []
        self.add(changes)

    def add(self, changes: Iterable[Change]) -> None:
        for move in moves_in(changes):
            self.moves[move.user].append(move)
            if move.into is None:
                self._erasures.append(move)
            else:
                self._givers[move.into].append(move.user)

    def erased_after(self, position: int) -> list[Move]:
        first = bisect_right(self._erasures, position, key=lambda move: move.position)
        return self._erasures[first:]

    def leading_to(self, user: str) -> list[int]:
        return self.givers_of(stable_hash(user))

    def givers_of(self, user: int) -> list[int]:
        """A user, then all who were merged into them, directly or not, the latest first."""
        found: dict[int, None] = {}
        waiting = [user]
        while waiting:
            if (next_ := waiting.pop()) not in found:
                found[next_] = None
                waiting += self._givers.get(next_, ())
        return list(found)

    def trace(self, user: int, position: int) -> tuple[int | None, int]:
        """Who now owns what was this user's at a position, and since when. None if it is erased."""
        while later := [move for move in self.moves.get(user, ()) if move.position > position]:
            position = later[0].position
            if later[0].into is None:
                return None, position
            user = later[0].into
        return user, position

    def owner_of_act(self, user: int, time: int) -> int | None:
        """Say who now owns what this user did at a time by the service's clock."""
        moves = (move for move in self.moves.get(user, ()) if move.time > time)
        return self._owner_after(user, next(moves, None))

    def owner_of_row(self, user: int, time: int) -> int | None:
        """Say who now owns an exported row with this user and time."""
        moves = (move for move in self.moves.get(user, ()) if move.covers_until >= time)
        return self._owner_after(user, next(moves, None))

    def _owner_after(self, user: int, first: Move | None) -> int | None:
        return user if first is None else self.trace(user, first.position - 1)[0]


class Owners:
    """Which of a snapshot's histories are each user's, after the moves that it does not hold.

    One thread may `apply` while others read.
    """

    def __init__(self, users: IdMap, position: int = 0) -> None:
        self._users, self._position = users, position
        self._moved: dict[int, tuple[int, ...]] = {}

    def apply(self, changes: Iterable[Change]) -> None:
        for position, user, into, *_ in moves_in(changes):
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
