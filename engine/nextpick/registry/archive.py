"""The live events that training has absorbed, as Parquet files beside the versions.

Each training that finds new events adds one numbered part. A part is rewritten only to apply
merges and erasures, which a row reflects up to its `position`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from filelock import Timeout

from nextpick.data.ids import stable_hash
from nextpick.errors import NextpickError
from nextpick.formats import ARCHIVE_FORMAT, check_format
from nextpick.registry.backend import RegistryBackend
from nextpick.storage.base import STORE_BATCH_SIZE, Event
from nextpick.users.identity import IdentityLog
from nextpick.util.sql import load_rows, open_database

NUMERIC_COLUMN_TYPES = {"time": "BIGINT", "value": "DOUBLE", "dwell": "DOUBLE"}
EVENT_COLUMN_TYPES = {name: NUMERIC_COLUMN_TYPES.get(name, "VARCHAR") for name in Event._fields}
ARCHIVE_COLUMN_TYPES = EVENT_COLUMN_TYPES | dict.fromkeys(
    ("owner", "print", "position", "part", "arrival"), "BIGINT"
)
EVENT_COLUMNS_SQL = ", ".join(f'"{name}"' for name in EVENT_COLUMN_TYPES)
READ_PARTS_SQL = "read_parquet($files, hive_partitioning = false)"
APPLY_IDENTITY_CHANGES_SQL = f"""
SELECT old.* REPLACE (
    coalesce(name, "user") AS "user", coalesce(heir, owner) AS owner,
    coalesce(since, position) AS position
) FROM {READ_PARTS_SQL} AS old LEFT JOIN fates USING (part, owner, position)
WHERE since IS NULL OR heir IS NOT NULL
"""
FORMAT_KEY = "nextpick_format"
READ_FORMATS_SQL = f"""
SELECT file_name, decode(value)::INTEGER FROM parquet_kv_metadata($files)
WHERE decode(key) = '{FORMAT_KEY}'
"""
LOCK_TIMEOUT_SECONDS = 60
PENDING_PART_FILE = "archive.pending"
PART_NAME_PATTERN = re.compile(r"part-([0-9]+)\.parquet")


class EventArchive:
    def __init__(self, place: RegistryBackend) -> None:
        self._place, self._url = place, f"{place.url}/archive"
        self._pattern = ""

    @property
    def last_part(self) -> int:
        return max(self._parts(), default=0)

    def add(self, events: Iterable[Event], position: int, unsettled: Iterable[int]) -> int:
        """Add the events that it lacks, and say how many they were.

        `unsettled` is read after `events`, and names users whose events must wait.
        """
        part = self.last_part + 1
        rows = (
            (*event, stable_hash(event.user), event.fingerprint, position, part, arrival)
            for arrival, event in enumerate(events)
        )
        with self._database() as database:
            load_rows(database, "new", ARCHIVE_COLUMN_TYPES, rows)
            load_rows(database, "waiting", {"owner": "BIGINT"}, ((each,) for each in unsettled))
            connection = database[0]
            connection.execute("DELETE FROM new WHERE owner IN (FROM waiting)")
            if self._parts():
                held = f"DELETE FROM new USING {READ_PARTS_SQL} AS old WHERE old.owner = new.owner"
                connection.execute(f"{held} AND old.print = new.print", self._files())
            ((count,),) = connection.execute("SELECT count(*) FROM new").fetchall()
            if count:
                with self._locked():
                    self._write(connection, part, "FROM new", {})
        return int(count)

    def apply_identity_changes(
        self, identity_log: IdentityLog, names: Mapping[int, str], among: Sequence[int]
    ) -> None:
        """Drop the erased rows of these users, and rename those merged into one that has a name."""
        if not among or not self._parts():
            return
        with self._locked(), self._database() as database:
            load_rows(database, "moved", {"owner": "BIGINT"}, ((each,) for each in among))
            query = f"SELECT DISTINCT part, owner, position FROM {READ_PARTS_SQL} SEMI JOIN moved USING (owner)"
            fates = [
                (part, owner, position, heir, None if heir is None else names[heir], since)
                for part, owner, position in database[0].execute(query, self._files()).fetchall()
                for heir, since in [identity_log.resolve_user(owner, position)]
                if since != position and (heir is None or heir in names)
            ]
            kinds = dict.fromkeys(("part", "owner", "position", "heir"), "BIGINT")
            load_rows(database, "fates", kinds | {"name": "VARCHAR", "since": "BIGINT"}, fates)
            for part in {fate[0] for fate in fates}:
                self._write(database[0], part, APPLY_IDENTITY_CHANGES_SQL, self._files(part))

    def remove_pending(self) -> None:
        """Remove a part that a killed process was writing on this machine."""
        # DuckDB puts a prefix before the name of a file that it is about to replace.
        if leftovers := list(self._place.local_root.glob(f"*{PENDING_PART_FILE}")):
            with self._locked():
                for file in leftovers:
                    file.unlink(missing_ok=True)

    def iter_events_by_user(self, after: int = 0) -> Iterator[tuple[str, list[Event]]]:
        """The events of the parts after one, each user's oldest first."""
        rows = self._select(
            'WHERE part > $after ORDER BY "user", "time", part, arrival', after=after
        )
        for user, events in groupby(rows, lambda event: event.user):
            yield user, list({event.fingerprint: event for event in events}.values())

    def read_user_events(self, owners: list[int]) -> dict[int, Event]:
        """By fingerprint."""
        events = self._select("WHERE list_contains($owners, owner)", owners=owners)
        return {event.fingerprint: event for event in events}

    def find_archived(self, events: Iterable[Event], up_to: int) -> Iterator[list[Event]]:
        """In batches, those of the events that the parts up to one hold."""
        if not (up_to and self._parts()):
            return
        with self._database() as database:
            columns = EVENT_COLUMN_TYPES | {"owner": "BIGINT", "print": "BIGINT"}
            rows = ((*event, stable_hash(event.user), event.fingerprint) for event in events)
            load_rows(database, "given", columns, rows)
            found = database[0].execute(
                f"SELECT {EVENT_COLUMNS_SQL} FROM given SEMI JOIN (FROM {READ_PARTS_SQL} WHERE part <= $up_to) "
                "USING (owner, print) ORDER BY owner",
                self._files() | {"up_to": up_to},
            )
            while batch := found.fetchmany(STORE_BATCH_SIZE):
                yield list(map(Event._make, batch))

    def _select(self, clauses: str, **parameters: Any) -> Iterator[Event]:
        if not self._parts():
            return
        with self._database() as (connection, _):
            connection.execute(
                f"SELECT {EVENT_COLUMNS_SQL} FROM {READ_PARTS_SQL} {clauses}",
                self._files() | parameters,
            )
            while batch := connection.fetchmany(STORE_BATCH_SIZE):
                yield from map(Event._make, batch)

    def _write(self, connection: Any, part: int, query: str, parameters: dict[str, Any]) -> None:
        """An emptied part stays, so that its number is never used again."""
        self._place.local_root.mkdir(parents=True, exist_ok=True)
        pending = self._place.local_root / PENDING_PART_FILE
        connection.execute(
            f"COPY ({query} ORDER BY owner) TO $to "
            f"(FORMAT parquet, COMPRESSION zstd, KV_METADATA {{{FORMAT_KEY}: '{ARCHIVE_FORMAT}'}})",
            parameters | {"to": str(pending)},
        )
        self._place.put(pending, f"archive/part-{part:06}.parquet")

    def _parts(self) -> dict[int, str]:
        found = map(PART_NAME_PATTERN.fullmatch, self._place.list_files("archive"))
        return {int(each[1]): each[0] for each in found if each}

    def _files(self, only: int | None = None) -> dict[str, Any]:
        names = [name for part, name in self._parts().items() if only in (None, part)]
        return {"files": [f"{self._pattern}/archive/{name}" for name in names]}

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._place.lock("archive/lock", LOCK_TIMEOUT_SECONDS):
                yield
        except Timeout as error:
            raise NextpickError(f"Another process holds {self._url}. Try again.") from error

    @contextmanager
    def _database(self) -> Iterator[Any]:
        import duckdb

        try:
            with open_database() as database:
                self._pattern = self._place.attach_to_duckdb(database[0])
                if self._parts():
                    for file, found in (
                        database[0].execute(READ_FORMATS_SQL, self._files()).fetchall()
                    ):
                        check_format(file, found, ARCHIVE_FORMAT)
                yield database
        except duckdb.Error as error:
            raise NextpickError(
                f"Cannot use the archive in {self._url}: {str(error).splitlines()[0]} "
                "Check free space, and restore a damaged part from a backup."
            ) from error
