"""The event archive: the live events that training has absorbed, as Parquet files in the registry.

Each training run that finds new events adds one numbered file, called a part. A part is rewritten
only to apply merges and erasures. Besides the fields of its event, a row has these columns:

- `owner`: the `stable_hash` of the user's ID.
- `print`: the event's fingerprint, which tells a user's events apart.
- `position`: the position in the store's feed up to which the row reflects merges and erasures.
- `part`: the number of its part.
- `arrival`: the order in which the part's events were read from the store.

An event's `context` is a JSON object as text, or NULL. Parts of format 1 lack that column.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import orjson
from filelock import Timeout

from nextpick.data.arrays import Ints
from nextpick.data.events import ContextPairs
from nextpick.data.ids import stable_hash
from nextpick.errors import NextpickError
from nextpick.formats import ARCHIVE_FORMAT, check_format
from nextpick.registry.backend import RegistryBackend
from nextpick.storage.base import STORE_BATCH_SIZE, Event
from nextpick.users.identity import IdentityLog
from nextpick.util.sql import load_rows, open_database

LOCK_TIMEOUT_SECONDS = 60
PENDING_PART_FILE = "archive.pending"
PART_NAME_PATTERN = re.compile(r"part-([0-9]+)\.parquet")
FORMAT_KEY = "nextpick_format"

NUMERIC_COLUMN_TYPES = {"time": "BIGINT", "value": "DOUBLE", "dwell": "DOUBLE"}
EVENT_COLUMN_TYPES = {name: NUMERIC_COLUMN_TYPES.get(name, "VARCHAR") for name in Event._fields}
ARCHIVE_COLUMN_TYPES = EVENT_COLUMN_TYPES | dict.fromkeys(
    ("owner", "print", "position", "part", "arrival"), "BIGINT"
)
ROW_UPDATE_COLUMN_TYPES = {
    "part": "BIGINT",
    "owner": "BIGINT",
    "position": "BIGINT",
    "new_owner": "BIGINT",
    "new_user": "VARCHAR",
    "new_position": "BIGINT",
}

EVENT_COLUMNS_SQL = ", ".join(f'"{name}"' for name in EVENT_COLUMN_TYPES)
# The empty second half supplies the column `context` when all the parts are of format 1.
READ_PARTS_SQL = """(
    FROM read_parquet($files, hive_partitioning = false, union_by_name = true)
    UNION ALL BY NAME SELECT NULL::VARCHAR AS context WHERE false
)"""
COLLECT_CONTEXTS_SQL = f"""
CREATE TABLE contexts AS SELECT xor(owner, print) AS key, context FROM {READ_PARTS_SQL}
WHERE part <= $up_to AND context IS NOT NULL
"""
NUMBER_CONTEXTS_SQL = """
SELECT key, dense_rank() OVER (ORDER BY context) - 1 AS code FROM contexts ORDER BY key
"""
READ_FORMATS_SQL = f"""
SELECT file_name, decode(value)::INTEGER FROM parquet_kv_metadata($files)
WHERE decode(key) = '{FORMAT_KEY}'
"""
DELETE_ALREADY_ARCHIVED_SQL = f"""
DELETE FROM new USING {READ_PARTS_SQL} AS old
WHERE old.owner = new.owner AND old.print = new.print
"""
FIND_ARCHIVED_SQL = f"""
SELECT {EVENT_COLUMNS_SQL} FROM given
SEMI JOIN (FROM {READ_PARTS_SQL} WHERE part <= $up_to) USING (owner, print)
ORDER BY owner
"""
FIND_AFFECTED_ROWS_SQL = f"""
SELECT DISTINCT part, owner, position FROM {READ_PARTS_SQL} SEMI JOIN changed_users USING (owner)
"""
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
    """Reads and writes the archived events of one registry."""

    def __init__(self, backend: RegistryBackend) -> None:
        self._backend = backend
        self._url = f"{backend.url}/archive"
        self._duckdb_root = ""
        """The registry's location as DuckDB must be given it. Opening a database sets it."""

    @property
    def last_part(self) -> int:
        """The number of the newest part, or 0 if the archive is empty."""
        return max(self._list_parts(), default=0)

    def add(self, events: Iterable[Event], position: int, deferred_users: Iterable[int]) -> int:
        """Write the events that the archive lacks as a new part, and return their number.

        The events reflect merges and erasures up to `position` in the feed. `deferred_users` has
        the hashes of users whose events must wait for a later run. It is read only after `events`.
        """
        part = self.last_part + 1
        rows = ((*_to_row(event), position, part, arrival) for arrival, event in enumerate(events))
        with self._open_database() as database:
            connection, _ = database
            load_rows(database, "new", ARCHIVE_COLUMN_TYPES, rows)
            _load_user_hashes(database, "deferred_users", deferred_users)
            connection.execute("DELETE FROM new WHERE owner IN (FROM deferred_users)")
            if self._list_parts():
                connection.execute(DELETE_ALREADY_ARCHIVED_SQL, self._files_parameter())
            (count,) = connection.execute("SELECT count(*) FROM new").fetchall()[0]
            if count:
                with self._locked():
                    self._write_part(connection, part, "FROM new", parameters={})
        return int(count)

    def apply_identity_changes(
        self, identity_log: IdentityLog, ids_by_hash: Mapping[int, str], user_hashes: Sequence[int]
    ) -> None:
        """Apply the merges and erasures of the given users to the archived rows.

        An erased user's rows are dropped. A merged user's rows are renamed, but only if
        `ids_by_hash` has the ID of the user whom they were merged into.
        """
        if not user_hashes or not self._list_parts():
            return
        with self._locked(), self._open_database() as database:
            connection, _ = database
            _load_user_hashes(database, "changed_users", user_hashes)
            connection.execute(FIND_AFFECTED_ROWS_SQL, self._files_parameter())
            updates = _plan_row_updates(connection.fetchall(), identity_log, ids_by_hash)
            load_rows(database, "row_updates", ROW_UPDATE_COLUMN_TYPES, updates)
            for part in {update.part for update in updates}:
                files = self._files_parameter(only_part=part)
                self._write_part(connection, part, APPLY_IDENTITY_CHANGES_SQL, files)

    def remove_pending(self) -> None:
        """Remove a part that a killed process was writing on this machine."""
        # DuckDB puts a prefix before the name of a file that it is about to replace.
        leftovers = list(self._backend.local_root.glob(f"*{PENDING_PART_FILE}"))
        if leftovers:
            with self._locked():
                for file in leftovers:
                    file.unlink(missing_ok=True)

    def iter_events_by_user(self, after: int = 0) -> Iterator[tuple[str, list[Event]]]:
        """Yield each user's ID and events, oldest first, from the parts numbered above `after`."""
        clauses = 'WHERE part > $after ORDER BY "user", "time", part, arrival'
        all_events = self._select_events(clauses, after=after)
        for user, events in groupby(all_events, key=lambda event: event.user):
            distinct_events = {event.fingerprint: event for event in events}
            yield user, list(distinct_events.values())

    def read_user_events(self, user_hashes: list[int]) -> dict[int, Event]:
        """Return the archived events of the given users, by fingerprint."""
        events = self._select_events("WHERE list_contains($owners, owner)", owners=user_hashes)
        return {event.fingerprint: event for event in events}

    def find_archived(self, events: Iterable[Event], last_part: int) -> Iterator[list[Event]]:
        """Yield, in batches, those of the events that are in the parts up to `last_part`."""
        if not last_part or not self._list_parts():
            return
        with self._open_database() as database:
            connection, _ = database
            columns = EVENT_COLUMN_TYPES | {"owner": "BIGINT", "print": "BIGINT"}
            load_rows(database, "given", columns, map(_to_row, events))
            connection.execute(FIND_ARCHIVED_SQL, self._files_parameter() | {"up_to": last_part})
            while batch := connection.fetchmany(STORE_BATCH_SIZE):
                yield list(map(_to_event, batch))

    def read_contexts(self, last_part: int) -> ArchivedContexts:
        """Return the contexts of the events in the parts up to `last_part`."""
        if not last_part or not self._list_parts():
            return ArchivedContexts(np.empty(0, np.int64), np.empty(0, np.int64), [])
        with self._open_database() as (connection, _):
            connection.execute(COLLECT_CONTEXTS_SQL, self._files_parameter() | {"up_to": last_part})
            columns = connection.execute(NUMBER_CONTEXTS_SQL).fetchnumpy()
            connection.execute("SELECT DISTINCT context FROM contexts ORDER BY context")
            contexts = [_parse_context(text) for (text,) in connection.fetchall()]
        return ArchivedContexts(np.asarray(columns["key"]), np.asarray(columns["code"]), contexts)

    def _select_events(self, clauses: str, **parameters: Any) -> Iterator[Event]:
        if not self._list_parts():
            return
        with self._open_database() as (connection, _):
            connection.execute(
                f"SELECT {EVENT_COLUMNS_SQL} FROM {READ_PARTS_SQL} {clauses}",
                self._files_parameter() | parameters,
            )
            while batch := connection.fetchmany(STORE_BATCH_SIZE):
                yield from map(_to_event, batch)

    def _write_part(
        self, connection: Any, part: int, query: str, parameters: dict[str, Any]
    ) -> None:
        """Write a query's rows as a part. An empty part is kept, so its number is never reused."""
        self._backend.local_root.mkdir(parents=True, exist_ok=True)
        pending = self._backend.local_root / PENDING_PART_FILE
        connection.execute(
            f"COPY ({query} ORDER BY owner) TO $to "
            f"(FORMAT parquet, COMPRESSION zstd, KV_METADATA {{{FORMAT_KEY}: '{ARCHIVE_FORMAT}'}})",
            parameters | {"to": str(pending)},
        )
        self._backend.put(pending, f"archive/part-{part:06}.parquet")

    def _list_parts(self) -> dict[int, str]:
        """Return the file name of each part, by its number."""
        parts = {}
        for name in self._backend.list_files("archive"):
            match = PART_NAME_PATTERN.fullmatch(name)
            if match:
                parts[int(match[1])] = name
        return parts

    def _files_parameter(self, only_part: int | None = None) -> dict[str, Any]:
        """Return the `$files` parameter of a query that reads all parts, or only one."""
        names = [name for part, name in self._list_parts().items() if only_part in (None, part)]
        return {"files": [f"{self._duckdb_root}/archive/{name}" for name in names]}

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._backend.lock("archive/lock", timeout=LOCK_TIMEOUT_SECONDS):
                yield
        except Timeout as error:
            raise NextpickError(f"Another process holds {self._url}. Try again.") from error

    @contextmanager
    def _open_database(self) -> Iterator[Any]:
        """Open a DuckDB database that can read the parts, and translate its errors."""
        import duckdb

        try:
            with open_database() as database:
                connection, _ = database
                self._duckdb_root = self._backend.attach_to_duckdb(connection)
                self._check_formats(connection)
                yield database
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            raise NextpickError(
                f"Cannot use the archive in {self._url}: {reason} "
                "Check free space, and restore a damaged part from a backup."
            ) from error

    def _check_formats(self, connection: Any) -> None:
        if not self._list_parts():
            return
        connection.execute(READ_FORMATS_SQL, self._files_parameter())
        for file, file_format in connection.fetchall():
            check_format(file, file_format, ARCHIVE_FORMAT)


def _to_row(event: Event) -> tuple[Any, ...]:
    """Return an event's own columns, and then `owner` and `print`."""
    *fields, _ = event
    context_text = orjson.dumps(dict(event.context)).decode() if event.context else None
    return (*fields, context_text, stable_hash(event.user), event.fingerprint)


def _to_event(row: Sequence[Any]) -> Event:
    *fields, context_text = row
    return Event._make((*fields, _parse_context(context_text)))


def _parse_context(text: str | None) -> ContextPairs:
    return tuple(orjson.loads(text).items()) if text else ()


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
