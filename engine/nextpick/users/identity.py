"""Following the merges and erasures in the store's feed, to find who now owns a user's events.

Users appear here only as the `stable_hash` of their ID.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import orjson

from nextpick.data.arrays import Bools, Ints
from nextpick.data.ids import MAX_ID_LENGTH, UNKNOWN, IdMap, stable_hash
from nextpick.storage.base import IDENTITY_KEY_PREFIX, FeedEntry
from nextpick.users.identity_table import IdentityChange, IdentityTable

MAX_RECENT_CHANGES = 10_000
"""This many changes are kept as Python objects, which take about seven times a table's memory."""

LOST_ID_PREFIX = "lost-id".ljust(MAX_ID_LENGTH, "-")
"""It is as long as an ID may be, so no user's ID can be mistaken for a stand-in."""


def lost_id_stand_in(user_hash: int) -> str:
    """Return what stands in for the ID of a merge's target, if only its hash is still known."""
    return f"{LOST_ID_PREFIX}{user_hash}"


def is_stand_in(user: str) -> bool:
    """Say whether a text comes from `lost_id_stand_in`."""
    return len(user) > MAX_ID_LENGTH and user.startswith(LOST_ID_PREFIX)


def hash_of_user(user: str) -> int:
    """Return the hash of a user's ID, given that ID or its stand-in."""
    return int(user.removeprefix(LOST_ID_PREFIX)) if is_stand_in(user) else stable_hash(user)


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


class _RecentChanges:
    """The latest changes. It answers as an `IdentityTable` does, and is cheap to add to."""

    def __init__(self) -> None:
        self.changes: list[IdentityChange] = []
        self._erasures: list[IdentityChange] = []
        self._by_user: defaultdict[int, list[IdentityChange]] = defaultdict(list)
        self._by_target: defaultdict[int, list[IdentityChange]] = defaultdict(list)

    def add(self, change: IdentityChange) -> None:
        self.changes.append(change)
        self._by_user[change.user_hash].append(change)
        if change.merge_target is None:
            self._erasures.append(change)
        else:
            self._by_target[change.merge_target].append(change)

    def changes_of(self, user: int) -> Sequence[IdentityChange]:
        return self._by_user.get(user, ())

    def merges_into(self, user: int) -> Sequence[IdentityChange]:
        return self._by_target.get(user, ())

    def changes_after(self, position: int, only_erasures: bool = False) -> list[IdentityChange]:
        changes = self._erasures if only_erasures else self.changes
        return changes[bisect_right(changes, position, key=lambda change: change.position) :]

    def are_changed(self, users: Ints) -> Bools:
        return np.fromiter(map(self._by_user.__contains__, users.tolist()), bool, len(users))

    def merge_targets(self) -> Ints:
        return np.array(list(self._by_target), np.int64)


class IdentityLog:
    """An index of all merges and erasures, which tells who now owns a user's earlier events.

    One thread may add to it while others read.
    """

    def __init__(self, entries: Iterable[FeedEntry] = ()) -> None:
        self._levels = (IdentityTable.empty(), IdentityTable.empty(), _RecentChanges())
        """Oldest first: a version's table, a table of this process's own, and the latest."""
        self.last_position = 0
        """The position of the last change."""
        self.add(entries)

    def start_from(self, table: IdentityTable) -> None:
        """Replace all changes with those of a table."""
        self._levels = (table, IdentityTable.empty(), _RecentChanges())
        self.last_position = table.last_position

    def add(self, entries: Iterable[FeedEntry]) -> None:
        """Index the identity changes among feed entries, which must come in the feed's order."""
        changes = list(parse_identity_changes(entries))
        shared, own, recent = self._levels
        if len(recent.changes) + len(changes) > MAX_RECENT_CHANGES:
            self._levels = (shared, own.extended(recent.changes + changes), _RecentChanges())
        else:
            for change in changes:
                recent.add(change)
        if changes:
            self.last_position = changes[-1].position

    def changes_of(self, user: int) -> list[IdentityChange]:
        """Return the changes by which a user was merged away or erased, oldest first."""
        return [change for level in self._levels for change in level.changes_of(user)]

    def changes_after(self, position: int, only_erasures: bool = False) -> list[IdentityChange]:
        """Return the changes that follow a position of the feed, oldest first."""
        levels = self._levels
        return [each for level in levels for each in level.changes_after(position, only_erasures)]

    def erasures_after(self, position: int) -> list[IdentityChange]:
        """Return the erasures that follow a position of the feed, oldest first."""
        return self.changes_after(position, only_erasures=True)

    def last_erasure_position(self) -> int:
        """Return the position of the last erasure, or 0."""
        shared, own, recent = self._levels
        positions = [change.position for change in recent.changes_after(0, only_erasures=True)]
        for table in (shared, own):
            positions.append(int(table.positions[~table.is_merge].max(initial=0)))
        return max(positions)

    def are_changed(self, users: Ints) -> Bools:
        """Say which of these users have ever been merged away or erased."""
        shared, own, recent = self._levels
        return shared.are_changed(users) | own.are_changed(users) | recent.are_changed(users)

    def find_accounts_not_among(self, known_users: Iterable[int]) -> set[int]:
        """Return the users who now have the events of someone who was merged, if not known."""
        targets = np.concatenate([level.merge_targets() for level in self._levels])
        accounts = set()
        for target in np.setdiff1d(targets, np.fromiter(known_users, np.int64)).tolist():
            merged_at = self._merges_into(target)[-1].position
            if all(change.position < merged_at for change in self.changes_of(target)):
                accounts.add(target)
        return accounts

    def _merges_into(self, user: int) -> list[IdentityChange]:
        return [merge for level in self._levels for merge in level.merges_into(user)]

    def merged_hashes_for_id(self, user: str) -> list[int]:
        """Return `merged_hashes` for a user who is given by ID."""
        return self.merged_hashes(stable_hash(user))

    def is_merged_away(self, user: str) -> bool:
        """Say whether an ID was merged into another, and has not since received a merge itself."""
        user_hash = stable_hash(user)
        merges = [each for each in self.changes_of(user_hash) if each.merge_target is not None]
        if not merges:
            return False
        return all(each.position < merges[-1].position for each in self._merges_into(user_hash))

    def merged_hashes(self, user: int) -> list[int]:
        """Return a user, then all who were merged into them, directly or not, the latest first."""
        if not self.last_position:
            return [user]
        visited: dict[int, None] = {}  # An ordered set.
        stack = [user]
        while stack:
            current = stack.pop()
            if current not in visited:
                visited[current] = None
                stack += [merge.user_hash for merge in self._merges_into(current)]
        return list(visited)

    def resolve_user(self, user: int, position: int) -> tuple[int | None, int]:
        """Follow what a user had at a position of the feed through all later changes.

        Return the user who owns it now, or None if it has been erased, and the position of the
        last change that affected it. If none did, that is the position given.
        """
        while True:
            later = [change for change in self.changes_of(user) if change.position > position]
            if not later:
                return user, position
            next_change = later[0]
            position = next_change.position
            if next_change.merge_target is None:
                return None, position
            user = next_change.merge_target

    def resolve_user_at_time(self, user: int, time: int) -> int | None:
        """Return who now owns what a user did at a time by our clock, or None if it is erased."""
        for change in self.changes_of(user):
            if change.time > time:
                return self._resolve_from(change)
        return user

    def resolve_voter(self, user: int, time: int) -> int | None:
        """Return who now owns a stored vote with this user and time, or None if it is erased.

        A vote keeps its time when a merge moves it. One that a merge may have brought is therefore
        affected only by the changes after that merge.
        """
        merges = self._merges_into(user)
        if merges and merges[-1].time > time:
            current_user, _ = self.resolve_user(user, merges[-1].position)
            return current_user
        return self.resolve_user_at_time(user, time)

    def resolve_exported_user(self, user: int, time: int) -> int | None:
        """Return who now owns an exported row with this user and time, or None if it is erased."""
        for change in self.changes_of(user):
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
        return self._original_rows(user_hash)

    def _original_rows(self, user_hash: int) -> tuple[int, ...]:
        row = self._users.row_of_hash(user_hash)
        return () if row == UNKNOWN else (row,)


class EarlierUserRows(UserRows):
    """The rows in a version's earlier events, where a user may also have one under a stand-in."""

    def rows(self, user: str) -> tuple[int, ...]:
        return self._rows_for_hash(stable_hash(user))

    def _original_rows(self, user_hash: int) -> tuple[int, ...]:
        rows = (self._users.row_of_hash(user_hash), self._users.row(lost_id_stand_in(user_hash)))
        return tuple(row for row in rows if row != UNKNOWN)
