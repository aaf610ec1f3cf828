"""Reads from an SQLite file through APSW."""

import os

import apsw
from apsw.ext import query_info

from nextpick_training.ingest.databases.batches import text_batches
from nextpick_training.ingest.databases.reader import CONNECT_SECONDS, DatabaseReader, QueryResult


class SqliteReader(DatabaseReader):
    """Opens the file read-only, so a wrong path creates nothing."""

    errors = (apsw.Error, UnicodeError)

    def connect(self) -> None:
        path = os.path.expanduser(self.url.database)  # noqa: PTH111
        try:
            self._connection = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READONLY)
        except apsw.CantOpenError as error:
            raise apsw.CantOpenError(f"cannot open the file {path}") from error
        self._connection.set_busy_timeout(CONNECT_SECONDS * 1000)
        self._connection.execute("BEGIN")

    def run(self, query: str) -> QueryResult:
        details = query_info(self._connection, query)
        if details.query_remaining:
            raise apsw.SQLError("it has several statements")
        if not details.is_readonly or not details.description:
            raise apsw.SQLError("it is not a SELECT")
        boolean_columns = {
            index
            for index, (_, declared_type) in enumerate(details.description)
            if (declared_type or "").upper() in ("BOOL", "BOOLEAN")
        }
        binary_columns: set[int] = set()
        batches = text_batches(self._connection.execute(query), binary_columns)
        names = [name for name, _ in details.description]
        return QueryResult(names, batches, binary_columns, boolean_columns)

    def close(self) -> None:
        self._connection.close(force=True)
