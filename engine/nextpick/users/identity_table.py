"""Merges and erasures as arrays, which a version saves and its workers share.

Users appear here only as the `stable_hash` of their ID.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import orjson

from nextpick.data.arrays import Array, Bools, Ints, Rows, load_arrays, save_arrays
from nextpick.storage.base import FeedEntry


class IdentityChange(NamedTuple):
    """A merge of one user into another, or the erasure of a user."""

    position: int
    """Its position in the feed."""
    user_hash: int
    merge_target: int | None
    """The hash of the user whom they were merged into, or None for an erasure."""
    time: int
    """When it was made. This differs from `position`, which stays ahead after a clock has been."""
    covers_until: int
    """It also applies to the user's exported rows up to this time, which may be after `time`."""


@dataclass(frozen=True)
class IdentityTable:
    """An immutable table of identity changes in the feed's order, with an index on each user."""

    positions: Ints
    fields: Ints
    """[changes, 4]: the user, the merge's target or 0, the time and `covers_until`."""
    is_merge: Bools
    keys: Array
    """Each change's key in the feed, as bytes."""
    sorted_users: Ints
    user_rows: Rows
    """The row of each of `sorted_users`."""
    sorted_targets: Ints
    target_rows: Rows

    @classmethod
    def empty(cls) -> Self:
        no_ints = np.empty(0, np.int64)
        return cls._indexed(no_ints, no_ints.reshape(0, 4), np.empty(0, bool), np.empty(0, "S1"))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**load_arrays(folder))

    def save(self, folder: Path) -> None:
        save_arrays(folder, **vars(self))

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def last_position(self) -> int:
        """The position of the last change, or 0."""
        return int(self.positions[-1]) if len(self) else 0

    def extended(self, changes: Sequence[IdentityChange], keys: Sequence[str] = ()) -> Self:
        """Return a table that ends with these changes. Only `entries` needs their keys."""
        if not changes:
            return self
        fields = [
            (change.user_hash, change.merge_target or 0, change.time, change.covers_until)
            for change in changes
        ]
        return self._indexed(
            np.append(self.positions, [change.position for change in changes]),
            np.concatenate((self.fields, np.array(fields, np.int64))),
            np.append(self.is_merge, [change.merge_target is not None for change in changes]),
            np.append(self.keys, [key.encode() for key in keys] or [b""] * len(changes)),
        )

    def changes_of(self, user: int) -> list[IdentityChange]:
        """Return the changes by which a user was merged away or erased, oldest first."""
        return self._look_up(user, self.sorted_users, self.user_rows)

    def merges_into(self, user: int) -> list[IdentityChange]:
        """Return the merges into a user, oldest first."""
        return self._look_up(user, self.sorted_targets, self.target_rows)

    def changes_after(self, position: int, only_erasures: bool = False) -> list[IdentityChange]:
        """Return the changes that follow a position of the feed, oldest first."""
        first = int(self.positions.searchsorted(position, side="right"))
        if only_erasures:
            return self._changes(first + np.flatnonzero(~self.is_merge[first:]))
        return self._changes(slice(first, None))

    def are_changed(self, users: Ints) -> Bools:
        """Say which of these users have been merged away or erased."""
        if not len(self):
            return np.zeros(len(users), bool)
        found = self.sorted_users.take(self.sorted_users.searchsorted(users), mode="clip")
        return np.asarray(found == users)

    def merge_targets(self) -> Ints:
        return self.sorted_targets

    def entries(self, rows: slice = slice(None)) -> Iterator[FeedEntry]:
        """Yield the feed entries of these rows."""
        for key, change in zip(self.keys[rows].tolist(), self._changes(rows), strict=True):
            _, *body = change
            yield FeedEntry(change.position, key.decode(), orjson.dumps(body).decode())

    @classmethod
    def _indexed(cls, positions: Ints, fields: Ints, is_merge: Bools, keys: Array) -> Self:
        users = fields[:, 0]
        targets = fields[:, 1]
        user_rows = np.argsort(users, kind="stable").astype(np.int32)
        merges = np.flatnonzero(is_merge)
        target_rows = merges[np.argsort(targets[merges], kind="stable")].astype(np.int32)
        user_index = (users[user_rows], user_rows)
        target_index = (targets[target_rows], target_rows)
        return cls(positions, fields, is_merge, keys, *user_index, *target_index)

    def _look_up(self, user: int, sorted_hashes: Ints, rows: Rows) -> list[IdentityChange]:
        if not len(sorted_hashes) or not sorted_hashes[0] <= user <= sorted_hashes[-1]:
            return []
        start = sorted_hashes.searchsorted(user)
        if sorted_hashes[start] != user:
            return []
        return self._changes(rows[start : sorted_hashes.searchsorted(user, side="right")])

    def _changes(self, rows: slice | Array) -> list[IdentityChange]:
        columns = (self.positions[rows], self.fields[rows], self.is_merge[rows])
        return [
            IdentityChange(position, user, target if is_merge else None, time, covers_until)
            for position, (user, target, time, covers_until), is_merge in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ]
