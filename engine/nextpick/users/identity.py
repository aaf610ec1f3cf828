"""Following the merges and erasures in the store's feed, to find who now owns a user's events.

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


def parse_identity_changes(entries: Iterable[FeedEntry]) -> Iterator[IdentityChange]:
    """Yield the merges and erasures among feed entries, and skip all other entries."""
    for entry in entries:
        if not entry.key.startswith(IDENTITY_KEY_PREFIX):
            continue
        user_hash, merge_target, *times = orjson.loads(entry.body)
        if times:
            time, covers_until = times
        else:
            # Format 1 stored no times, so the position serves for both.
            time = entry.position
            covers_until = entry.position
        yield IdentityChange(entry.position, user_hash, merge_target, time, covers_until)


def find_guests_by_visitor(users: IdMap, guest_prefix: str) -> dict[int, int]:
    """Return each guest's row, by the hash of the visitor's ID that follows the prefix."""
    return {
        stable_hash(user.removeprefix(guest_prefix)): row
        for row, user in enumerate(users)
        if user.startswith(guest_prefix)
    }


class IdentityLog:
    """An index of all merges and erasures, which tells who now owns a user's earlier events."""

    def __init__(self, entries: Iterable[FeedEntry] = ()) -> None:
        self.changes_by_user: defaultdict[int, list[IdentityChange]] = defaultdict(list)
        """The changes by the hash of the user who was merged away or erased, oldest first."""
        self._sources_by_target: defaultdict[int, list[int]] = defaultdict(list)
        self._last_merge_by_target: dict[int, IdentityChange] = {}
        self._erasures: list[IdentityChange] = []
        self.add(entries)

    def add(self, entries: Iterable[FeedEntry]) -> None:
        """Index the identity changes among feed entries, which must come in the feed's order."""
        for change in parse_identity_changes(entries):
            self.changes_by_user[change.user_hash].append(change)
            if change.merge_target is None:
                self._erasures.append(change)
            else:
                self._sources_by_target[change.merge_target].append(change.user_hash)
                self._last_merge_by_target[change.merge_target] = change

    def erasures_after(self, position: int) -> list[IdentityChange]:
        """Return the erasures that follow a position of the feed, oldest first."""
        first = bisect_right(self._erasures, position, key=lambda change: change.position)
        return self._erasures[first:]

    def merged_hashes_for_id(self, user: str) -> list[int]:
        """Return `merged_hashes` for a user who is given by ID."""
        return self.merged_hashes(stable_hash(user))

    def is_merged_away(self, user: str) -> bool:
        """Say whether an ID was merged into another, and has not since received a merge itself."""
        user_hash = stable_hash(user)
        received = self._last_merge_by_target.get(user_hash)
        since = 0 if received is None else received.position
        changes = self.changes_by_user.get(user_hash, ())
        return any(
            change.merge_target is not None and change.position > since for change in changes
        )

    def merged_hashes(self, user: int) -> list[int]:
        """Return a user, then all who were merged into them, directly or not, the latest first."""
        visited: dict[int, None] = {}  # An ordered set.
        stack = [user]
        while stack:
            current = stack.pop()
            if current not in visited:
                visited[current] = None
                stack += self._sources_by_target.get(current, ())
        return list(visited)

    def resolve_user(self, user: int, position: int) -> tuple[int | None, int]:
        """Follow what a user had at a position of the feed through all later changes.

        Return the user who owns it now, or None if it has been erased, and the position of the
        last change that affected it. If none did, that is the position given.
        """
        while True:
            changes = self.changes_by_user.get(user, ())
            later = [change for change in changes if change.position > position]
            if not later:
                return user, position
            next_change = later[0]
            position = next_change.position
            if next_change.merge_target is None:
                return None, position
            user = next_change.merge_target

    def resolve_user_at_time(self, user: int, time: int) -> int | None:
        """Return who now owns what a user did at a time by our clock, or None if it is erased."""
        for change in self.changes_by_user.get(user, ()):
            if change.time > time:
                return self._resolve_from(change)
        return user

    def resolve_voter(self, user: int, time: int) -> int | None:
        """Return who now owns a stored vote with this user and time, or None if it is erased.

        A vote keeps its time when a merge moves it. One that a merge may have brought is therefore
        affected only by the changes after that merge.
        """
        merge = self._last_merge_by_target.get(user)
        if merge is not None and merge.time > time:
            current_user, _ = self.resolve_user(user, merge.position)
            return current_user
        return self.resolve_user_at_time(user, time)

    def resolve_exported_user(self, user: int, time: int) -> int | None:
        """Return who now owns an exported row with this user and time, or None if it is erased."""
        for change in self.changes_by_user.get(user, ()):
            if change.covers_until >= time:
                return self._resolve_from(change)
        return user

    def _resolve_from(self, change: IdentityChange) -> int | None:
        """Return who now owns what a change's user had just before that change."""
        current_user, _ = self.resolve_user(change.user_hash, change.position - 1)
        return current_user


class UserRows:
    """Maps each user to their rows in a snapshot, after the identity changes made since.

    A merge gives its target several rows, and an erasure leaves a user none. The snapshot already
    reflects the changes up to `position`. One thread may call `apply` while others read.
    """

    def __init__(self, users: IdMap, position: int = 0) -> None:
        self._users = users
        self._position = position
        self._changed_rows: dict[int, tuple[int, ...]] = {}

    def apply(self, entries: Iterable[FeedEntry]) -> None:
        """Apply the identity changes among feed entries that are newer than the snapshot."""
        for change in parse_identity_changes(entries):
            if change.position <= self._position:
                continue
            rows = self._rows_for_hash(change.user_hash)
            if not rows:
                continue
            if change.merge_target is not None:
                self._changed_rows[change.merge_target] = (
                    self._rows_for_hash(change.merge_target) + rows
                )
            self._changed_rows[change.user_hash] = ()

    def rows(self, user: str) -> tuple[int, ...]:
        """Return a user's rows in the snapshot. Their original row is first, if they have it."""
        if self._changed_rows:
            rows = self._changed_rows.get(stable_hash(user))
            if rows is not None:
                return rows
        row = self._users.row(user)
        return () if row == UNKNOWN else (row,)

    def _rows_for_hash(self, user_hash: int) -> tuple[int, ...]:
        if user_hash in self._changed_rows:
            return self._changed_rows[user_hash]
        row = self._users.row_of_hash(user_hash)
        return () if row == UNKNOWN else (row,)
