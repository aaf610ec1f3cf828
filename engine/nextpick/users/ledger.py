"""The merges and erasures in the store's feed, and whose events they make whose.

Users appear here only as the `stable_hash` of their ID.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

import orjson

from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.stores.base import LEDGER_KEY, Change

Move = tuple[int, int, int | None]
"""A position, a user, and the user whom they were merged into: None for an erasure."""


def moves_in(changes: Iterable[Change]) -> Iterator[Move]:
    for change in changes:
        if change.key.startswith(LEDGER_KEY):
            user, into = orjson.loads(change.body)
            yield change.position, user, into


class Ledger:
    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.moves: defaultdict[int, list[Move]] = defaultdict(list)
        """By the user who was moved, oldest first."""
        self._givers: defaultdict[int, list[int]] = defaultdict(list)
        self._erasures: list[tuple[int, int]] = []
        self.add(changes)

    def add(self, changes: Iterable[Change]) -> None:
        for position, user, into in moves_in(changes):
            self.moves[user].append((position, user, into))
            if into is None:
                self._erasures.append((position, user))
            else:
                self._givers[into].append(user)

    def erased_after(self, position: int) -> list[tuple[int, int]]:
        """Each erasure's position and user."""
        return self._erasures[bisect_left(self._erasures, (position + 1,)) :]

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
        while later := [move for move in self.moves.get(user, ()) if move[0] > position]:
            position, _, into = later[0]
            if into is None:
                return None, position
            user = into
        return user, position


class Owners:
    """Which of a snapshot's histories are each user's, after the moves that it does not hold.

    One thread may `apply` while others read.
    """

    def __init__(self, users: IdMap, position: int = 0) -> None:
        self._users, self._position = users, position
        self._moved: dict[int, tuple[int, ...]] = {}

    def apply(self, changes: Iterable[Change]) -> None:
        for position, user, into in moves_in(changes):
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
