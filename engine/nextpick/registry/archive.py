"""The event archive: the live events that training has absorbed, as Parquet files in the registry.

Each training run that finds new events adds one numbered file, called a part. A part is rewritten
only to apply merges, erasures and the retention period. A part that has left the training window is
not rewritten for a merge, so whoever reads it follows the feed from each row's `position`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from nextpick.data.arrays import Ints
from nextpick.data.events import NO_TIME, ContextPairs
from nextpick.data.ids import stable_hash
from nextpick.registry.archive_parts import (
    READ_PARTS_SQL,
    ArchiveParts,
    ErasureProgress,
    find_changed_parts,
)
from nextpick.registry.archive_rows import (
    ALL_EVENTS,
    ARCHIVE_COLUMN_TYPES,
    EVENT_COLUMN_TYPES,
    EVENT_COLUMNS_SQL,
    IS_SELECTED_SQL,
    Selection,
    parse_context,
    to_event,
    to_row,
)
from nextpick.registry.backend import RegistryBackend
from nextpick.storage.base import STORE_BATCH_SIZE, Event, StoreStamp
from nextpick.users.identity import IdentityLog
from nextpick.util.sql import load_rows

ROW_UPDATE_COLUMN_TYPES = {
    "part": "BIGINT",
    "owner": "BIGINT",
    "position": "BIGINT",
    "new_owner": "BIGINT",
    "new_user": "VARCHAR",
    "new_position": "BIGINT",
}

COLLECT_CONTEXTS_SQL = f"""
CREATE TABLE contexts AS SELECT xor(owner, print) AS key, context FROM {READ_PARTS_SQL}
WHERE context IS NOT NULL
"""
NUMBER_CONTEXTS_SQL = """
SELECT key, dense_rank() OVER (ORDER BY context) - 1 AS code FROM contexts ORDER BY key
"""
DELETE_ALREADY_ARCHIVED_SQL = f"""
DELETE FROM new USING {READ_PARTS_SQL} AS old
WHERE old.owner = new.owner AND old.print = new.print
"""
FIND_ARCHIVED_SQL = f"""
SELECT {EVENT_COLUMNS_SQL} FROM given SEMI JOIN {READ_PARTS_SQL} USING (owner, print) ORDER BY owner
"""
ROW_GROUPS_SQL = f"SELECT DISTINCT part, owner, position FROM {READ_PARTS_SQL}"
COUNT_EXPIRED_SQL = f'SELECT part, count(*) FROM {READ_PARTS_SQL} WHERE "time" < $before GROUP BY 1'
UNEXPIRED_SQL = f'FROM {READ_PARTS_SQL} WHERE "time" >= $before'
APPLY_IDENTITY_CHANGES_SQL = f"""
SELECT old.* REPLACE (
    coalesce(new_user, "user") AS "user",
    coalesce(new_owner, owner) AS owner,
    coalesce(new_position, position) AS position
) FROM {READ_PARTS_SQL} AS old LEFT JOIN row_updates USING (part, owner, position)
WHERE new_position IS NULL OR new_owner IS NOT NULL
"""


class _RowUpdate(NamedTuple):
    """What a merge or an erasure does to the rows that have one part, owner and position."""

    part: int
    owner: int
    position: int
    new_owner: int | None
    """The hash of the user whom they were merged into, or None if they were erased."""
    new_user: str | None
    new_position: int


class ArchivedContexts(NamedTuple):
    """The contexts of the archived events that have one."""

    keys: Ints
    """In ascending order, each event's fingerprint XOR the hash of its user's ID."""
    codes: Ints
    """Each event's index into `contexts`."""
    contexts: list[ContextPairs]


class EventArchive:
    """Reads and writes the archived events of one registry.

    A worker may call `erase_users` and `read_user_events`. The rest needs the training lock.
    """

    def __init__(self, backend: RegistryBackend) -> None:
        self._parts = ArchiveParts(backend)

    @property
    def last_part(self) -> int:
        """The number of the newest part, or 0 if the archive is empty."""
        return max(self._parts.numbers(), default=0)

    def add(self, events: Iterable[Event], position: int, deferred_users: Iterable[int]) -> int:
        """Write the events that the archive lacks as a new part, and return their number.

        The events reflect merges and erasures up to `position` in the feed. `deferred_users` has
        the hashes of users whose events must wait for a later run. It is read only after `events`.
        """
        part = self.last_part + 1
        rows = ((*to_row(event), position, part, arrival) for arrival, event in enumerate(events))
        with self._parts.open_database() as database:
            connection, _ = database
            load_rows(database, "new", ARCHIVE_COLUMN_TYPES, rows)
            _load_user_hashes(database, "deferred_users", deferred_users)
            connection.execute("DELETE FROM new WHERE owner IN (FROM deferred_users)")
            if parts := self._parts_overlapping(connection, "new", part):
                connection.execute(DELETE_ALREADY_ARCHIVED_SQL, self._parts.files(parts))
            (count,) = connection.execute("SELECT count(*) FROM new").fetchall()[0]
            if count:
                with self._parts.locked():
                    self._parts.write_part(connection, part, "FROM new", parameters={})
        return int(count)

    def apply_identity_changes(
        self, identity_log: IdentityLog, ids_by_hash: Mapping[int, str], since: int
    ) -> None:
        """Apply all merges and erasures to the parts that have events from a time on.

        An erased user's rows are dropped. A merged user's rows are renamed, but only if
        `ids_by_hash` has the ID of the user whom they were merged into.
        """
        if identity_log.last_position:
            self._update_rows(self._select_parts(Selection(since)), identity_log, ids_by_hash)

    def erase_users(self, identity_log: IdentityLog, user_hashes: Sequence[int]) -> None:
        """Drop the rows under these IDs that the log has erased, from every part."""
        if user_hashes:
            self._update_rows(self._parts.numbers(), identity_log, {}, user_hashes)

    def apply_new_erasures(
        self,
        identity_log: IdentityLog,
        stamp: StoreStamp | None,
        read_user_ids: Callable[[], Iterable[str]],
    ) -> None:
        """Remove every erased user, without repeating what earlier calls have done.

        A part that has changed since then may be from a backup, so it is checked for all erasures.
        Rows that a merge had already given to someone else stay, and take that user's ID, which
        is looked up in `read_user_ids`.
        """
        if not identity_log.last_position:
            return
        index = self._parts.read_index()
        if not index.spans:
            return
        done = index.erasures if index.erasures.stamp == stamp else ErasureProgress()
        changed_parts = find_changed_parts(index.signatures, done.signatures)
        erasures = identity_log.erasures_after(done.position)
        users = [user for each in erasures for user in identity_log.merged_hashes(each.user_hash)]
        if users or changed_parts:
            ids_by_hash = {stable_hash(user): user for user in read_user_ids()}
            self._update_rows(changed_parts, identity_log, ids_by_hash)
            if users:
                other_parts = sorted(index.spans.keys() - changed_parts)
                self._update_rows(other_parts, identity_log, ids_by_hash, users)
            index = self._parts.read_index()
        index.erasures = ErasureProgress(
            stamp=stamp, position=identity_log.last_position, signatures=index.signatures
        )
        self._parts.write_index(index)

    def remove_before(self, time: int) -> int:
        """Delete the events that are dated before a time, and return their number."""
        parts = self._select_parts(Selection(until=time))
        if not parts:
            return 0
        with self._parts.locked(), self._parts.open_database(parts) as (connection, _):
            connection.execute(COUNT_EXPIRED_SQL, self._parts.files(parts) | {"before": time})
            counts = dict(connection.fetchall())
            for part in counts:
                parameters = self._parts.files([part]) | {"before": time}
                self._parts.write_part(connection, part, UNEXPIRED_SQL, parameters)
        return int(sum(counts.values()))

    def remove_pending(self) -> None:
        """Remove a part that a killed process was writing on this machine."""
        self._parts.remove_pending()

    def find_start_of_latest(self, start: int, min_count: int) -> int:
        """Return `start`, or an earlier time if fewer than `min_count` events lie from it on.

        The result is NO_TIME if no event lies before it.
        """
        if not self._select_parts(Selection(until=start)):
            return NO_TIME
        counts = list(self._query("count(*)", Selection(since=start)))
        lacking = min_count - (counts[0][0] if counts else 0)
        if lacking <= 0:
            return start
        clauses = f'ORDER BY "time" DESC LIMIT 2 OFFSET {lacking - 1}'
        last_and_next = list(self._query('"time"', Selection(until=start), clauses))
        return int(last_and_next[0][0]) if len(last_and_next) == 2 else NO_TIME

    def iter_events_by_user(
        self, selection: Selection = ALL_EVENTS
    ) -> Iterator[tuple[str, list[Event]]]:
        """Yield each user's ID and selected events, oldest first."""
        rows = self._query(EVENT_COLUMNS_SQL, selection, 'ORDER BY "user", "time", part, arrival')
        for user, events in groupby(map(to_event, rows), key=lambda event: event.user):
            distinct_events = {event.fingerprint: event for event in events}
            yield user, list(distinct_events.values())

    def find_types(self, selection: Selection) -> list[str | None]:
        """Return the types of the selected events."""
        return [name for (name,) in self._query('DISTINCT "type"', selection)]

    def iter_with_positions(
        self, selection: Selection, skipped_types: Sequence[str | None]
    ) -> Iterator[tuple[Event, int]]:
        """Yield the selected events, oldest first, each with its `position`.

        One of a skipped type is yielded only if its value is negative, which makes it a return.
        """
        clauses = """
        AND ("value" < 0 OR NOT list_contains($skipped::VARCHAR[], coalesce("type", '')))
        ORDER BY "time", part, arrival
        """
        skipped = [name or "" for name in skipped_types]
        columns = f"{EVENT_COLUMNS_SQL}, position"
        for *fields, position in self._query(columns, selection, clauses, skipped=skipped):
            yield to_event(fields), position

    def read_user_events(self, user: str, identity_log: IdentityLog) -> dict[int, Event]:
        """Return a user's archived events by fingerprint, with those that merges brought."""
        parts = self._parts.numbers()
        if not parts:
            return {}
        user_hash = stable_hash(user)
        query = f"""
        SELECT {EVENT_COLUMNS_SQL}, owner, position FROM {READ_PARTS_SQL}
        WHERE list_contains($owners, owner) ORDER BY "time", part, arrival
        """
        with self._parts.open_database(parts) as (connection, _):
            owners = identity_log.merged_hashes(user_hash)
            connection.execute(query, self._parts.files(parts) | {"owners": owners})
            rows = connection.fetchall()
        events = []
        for *fields, owner, position in rows:
            current_owner, _ = identity_log.resolve_user(owner, position)
            if current_owner == user_hash:
                events.append(to_event(fields)._replace(user=user))
        return {event.fingerprint: event for event in events}

    def find_archived(self, events: Iterable[Event], last_part: int) -> Iterator[list[Event]]:
        """Yield, in batches, those of the events that are in the parts up to `last_part`."""
        if not last_part:
            return
        with self._parts.open_database() as database:
            connection, _ = database
            columns = EVENT_COLUMN_TYPES | {"owner": "BIGINT", "print": "BIGINT"}
            load_rows(database, "given", columns, map(to_row, events))
            if parts := self._parts_overlapping(connection, "given", last_part):
                connection.execute(FIND_ARCHIVED_SQL, self._parts.files(parts))
                while batch := connection.fetchmany(STORE_BATCH_SIZE):
                    yield list(map(to_event, batch))

    def read_contexts(self, last_part: int, since: int = NO_TIME) -> ArchivedContexts:
        """Return the contexts in the parts up to `last_part` that have events from a time on."""
        parts = [part for part in self._select_parts(Selection(since)) if part <= last_part]
        if not parts:
            return ArchivedContexts(np.empty(0, np.int64), np.empty(0, np.int64), [])
        with self._parts.open_database(parts) as (connection, _):
            connection.execute(COLLECT_CONTEXTS_SQL, self._parts.files(parts))
            columns = connection.execute(NUMBER_CONTEXTS_SQL).fetchnumpy()
            connection.execute("SELECT DISTINCT context FROM contexts ORDER BY context")
            contexts = [parse_context(text) for (text,) in connection.fetchall()]
        return ArchivedContexts(np.asarray(columns["key"]), np.asarray(columns["code"]), contexts)

    def _select_parts(self, selection: Selection) -> list[int]:
        spans = self._parts.read_index().spans
        return sorted(
            part for part, span in spans.items() if span and selection.may_include(part, *span)
        )

    def _parts_overlapping(self, connection: Any, table: str, last_part: int) -> list[int]:
        """Return the parts up to `last_part` that may have one of a table's events."""
        (first_time,) = connection.execute(f'SELECT min("time") FROM {table}').fetchall()[0]
        if first_time is None:
            return []
        parts = [part for part in self._select_parts(Selection(first_time)) if part <= last_part]
        self._parts.check_formats(connection, parts)
        return parts

    def _query(
        self, columns: str, selection: Selection, clauses: str = "", **parameters: Any
    ) -> Iterator[Any]:
        """Yield the result of a query on the selected rows, or nothing if no part can have any."""
        parts = self._select_parts(selection)
        if not parts:
            return
        with self._parts.open_database(parts) as (connection, _):
            connection.execute(
                f"SELECT {columns} FROM {READ_PARTS_SQL} WHERE {IS_SELECTED_SQL} {clauses}",
                self._parts.files(parts) | selection._asdict() | parameters,
            )
            while batch := connection.fetchmany(STORE_BATCH_SIZE):
                yield from batch

    def _update_rows(
        self,
        parts: Sequence[int],
        identity_log: IdentityLog,
        ids_by_hash: Mapping[int, str],
        only_users: Sequence[int] = (),
    ) -> None:
        """Apply merges and erasures to these parts, for all users or only for some."""
        if not parts:
            return
        with self._parts.locked(), self._parts.open_database(parts) as database:
            connection, _ = database
            query = ROW_GROUPS_SQL
            if only_users:
                _load_user_hashes(database, "changed_users", only_users)
                query += " SEMI JOIN changed_users USING (owner)"
            columns = connection.execute(query, self._parts.files(parts)).fetchnumpy()
            is_changed = identity_log.are_changed(np.asarray(columns["owner"]))
            groups = zip(*(column[is_changed].tolist() for column in columns.values()), strict=True)
            updates = _plan_row_updates(groups, identity_log, ids_by_hash)
            load_rows(database, "row_updates", ROW_UPDATE_COLUMN_TYPES, updates)
            for part in {update.part for update in updates}:
                files = self._parts.files([part])
                self._parts.write_part(connection, part, APPLY_IDENTITY_CHANGES_SQL, files)


def _load_user_hashes(database: Any, table: str, user_hashes: Iterable[int]) -> None:
    rows = ((user_hash,) for user_hash in user_hashes)
    load_rows(database, table, {"owner": "BIGINT"}, rows)


def _plan_row_updates(
    row_groups: Iterable[tuple[int, int, int]],
    identity_log: IdentityLog,
    ids_by_hash: Mapping[int, str],
) -> list[_RowUpdate]:
    """Decide what becomes of each group of rows, given as its part, owner and position."""
    updates = []
    for part, owner, position in row_groups:
        new_owner, new_position = identity_log.resolve_user(owner, position)
        if new_position == position:
            continue
        if new_owner is not None and new_owner not in ids_by_hash:
            continue
        new_user = None if new_owner is None else ids_by_hash[new_owner]
        updates.append(_RowUpdate(part, owner, position, new_owner, new_user, new_position))
    return updates
