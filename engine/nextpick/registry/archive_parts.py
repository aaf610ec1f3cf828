"""The files of the event archive: its numbered Parquet parts, and the index of their times.

The index lets a run open only the parts that it needs. It is rebuilt if it is missing or damaged.
It has each file's signature, by which it notices a part that was rewritten or restored.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from filelock import Timeout
from pydantic import BaseModel

from nextpick.errors import NextpickError
from nextpick.formats import ARCHIVE_FORMAT, check_format
from nextpick.registry.backend import RegistryBackend
from nextpick.storage.base import StoreStamp
from nextpick.util.sql import open_database

LOCK_TIMEOUT_SECONDS = 60
PENDING_PART_FILE = "archive.pending"
PENDING_INDEX_FILE = "archive-index.pending"
INDEX_FILE = "archive/index.json"
PART_NAME_PATTERN = re.compile(r"part-([0-9]+)\.parquet")
FORMAT_KEY = "nextpick_format"

# The empty second half supplies the column `context` when all the parts are of format 1.
READ_PARTS_SQL = """(
    FROM read_parquet($files, hive_partitioning = false, union_by_name = true)
    UNION ALL BY NAME SELECT NULL::VARCHAR AS context WHERE false
)"""
READ_FORMATS_SQL = f"""
SELECT file_name, decode(value)::INTEGER FROM parquet_kv_metadata($files)
WHERE decode(key) = '{FORMAT_KEY}'
"""
READ_SPANS_SQL = f'SELECT part, min("time"), max("time") FROM {READ_PARTS_SQL} GROUP BY part'


class ErasureProgress(BaseModel, frozen=True):
    """The parts with these signatures hold nobody erased up to `position` of one store's feed."""

    stamp: StoreStamp | None = None
    position: int = 0
    signatures: dict[int, str] = {}


class ArchiveIndex(BaseModel):
    """What is known of the parts without opening them."""

    spans: dict[int, tuple[int, int] | None] = {}
    """Each part's first and last time, or None if it is empty."""
    signatures: dict[int, str] = {}
    """Each part's signature when its span was measured."""
    erasures: ErasureProgress = ErasureProgress()


class ArchiveParts:
    """Lists, opens and writes the parts of one registry's archive."""

    def __init__(self, backend: RegistryBackend) -> None:
        self._backend = backend
        self._url = f"{backend.url}/archive"
        self._duckdb_root = ""
        """The registry's location as DuckDB must be given it. Opening a database sets it."""

    def numbers(self) -> list[int]:
        """Return the parts' numbers in ascending order."""
        matches = map(PART_NAME_PATTERN.fullmatch, self._backend.list_files("archive"))
        return sorted(int(match[1]) for match in matches if match)

    def files(self, parts: Collection[int]) -> dict[str, Any]:
        """Return the `$files` parameter of a query that reads these parts."""
        return {"files": [f"{self._duckdb_root}/{_part_name(part)}" for part in parts]}

    def read_index(self) -> ArchiveIndex:
        """Return the index, after measuring new and changed parts. It needs the training lock."""
        try:
            stored = ArchiveIndex.model_validate_json(self._backend.read(INDEX_FILE))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            stored = ArchiveIndex()
        signatures = self._list_signatures()
        if signatures == stored.signatures and signatures.keys() == stored.spans.keys():
            return stored
        spans = {part: stored.spans.get(part) for part in signatures}
        changed = find_changed_parts(signatures, stored.signatures)
        if changed:
            spans |= dict.fromkeys(changed)
            with self.open_database(changed) as (connection, _):
                connection.execute(READ_SPANS_SQL, self.files(changed))
                spans |= {part: (first, last) for part, first, last in connection.fetchall()}
        index = ArchiveIndex(spans=spans, signatures=signatures, erasures=stored.erasures)
        self.write_index(index)
        return index

    def _list_signatures(self) -> dict[int, str]:
        return {
            int(match[1]): signature
            for name, signature in self._backend.list_signatures("archive").items()
            if (match := PART_NAME_PATTERN.fullmatch(name))
        }

    def write_index(self, index: ArchiveIndex) -> None:
        """Replace the index. The caller holds the training lock."""
        self._backend.local_root.mkdir(parents=True, exist_ok=True)
        pending = self._backend.local_root / PENDING_INDEX_FILE
        pending.write_text(index.model_dump_json())
        self._backend.put(pending, INDEX_FILE)

    def write_part(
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
        self._backend.put(pending, _part_name(part))

    def remove_pending(self) -> None:
        """Remove a part that a killed process was writing on this machine."""
        # DuckDB puts a prefix before the name of a file that it is about to replace.
        leftovers = list(self._backend.local_root.glob(f"*{PENDING_PART_FILE}"))
        if leftovers:
            with self.locked():
                for file in leftovers:
                    file.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock under which parts are written."""
        try:
            with self._backend.lock("archive/lock", timeout=LOCK_TIMEOUT_SECONDS):
                yield
        except Timeout as error:
            raise NextpickError(f"Another process holds {self._url}. Try again.") from error

    @contextmanager
    def open_database(self, parts: Collection[int] = ()) -> Iterator[Any]:
        """Open a DuckDB database, check the format of these parts, and translate its errors."""
        import duckdb

        try:
            with open_database() as database:
                connection, _ = database
                self._duckdb_root = self._backend.attach_to_duckdb(connection)
                self.check_formats(connection, parts)
                yield database
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            raise NextpickError(
                f"Cannot use the archive in {self._url}: {reason} "
                "Check free space, and restore a damaged part from a backup."
            ) from error

    def check_formats(self, connection: Any, parts: Collection[int]) -> None:
        """Raise an error if one of these parts is of a newer format."""
        if not parts:
            return
        connection.execute(READ_FORMATS_SQL, self.files(parts))
        for file, file_format in connection.fetchall():
            check_format(file, file_format, ARCHIVE_FORMAT)


def find_changed_parts(signatures: Mapping[int, str], earlier: Mapping[int, str]) -> list[int]:
    """Return the parts that are new, or whose signature is not the earlier one."""
    return sorted(part for part, signature in signatures.items() if signature != earlier.get(part))


def _part_name(part: int) -> str:
    return f"archive/part-{part:06}.parquet"
