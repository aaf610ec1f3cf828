"""Reads from PostgreSQL through ADBC, which streams Arrow batches with a binary COPY."""

import os
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote, urlencode

import pyarrow as pa
from adbc_driver_manager import Error
from adbc_driver_postgresql import dbapi

from nextpick_training.ingest.databases.reader import CONNECT_SECONDS, DatabaseReader, QueryResult
from nextpick_training.ingest.raw_table import NESTED_MARKER, sql_column_names

DEFAULT_OPTIONS = {
    "fallback_application_name": "nextpick",
    # With these, a server that vanishes without closing the connection is noticed in two minutes.
    "keepalives_idle": "60",
    "keepalives_interval": "10",
    "keepalives_count": "6",
}
SET_UP_STATEMENTS = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    "SET LOCAL DateStyle = ISO",
    "SET LOCAL bytea_output = hex",
    # Otherwise a scan of a large table may start in its middle, and change the order of the rows.
    "SET LOCAL synchronize_seqscans = off",
)

BINARY_OUTPUT = "byteaout"
FINITE_TIME_SQL = "CASE WHEN isfinite({0}) THEN {0}::text END"
TEXT_SQL_BY_OUTPUT = {
    "array_out": f"chr({ord(NESTED_MARKER)}) || to_json({{0}})::text",
    "record_out": "to_json({0})::text",
    "json_out": "{0} #>> ARRAY[]::text[]",
    "jsonb_out": "{0} #>> ARRAY[]::text[]",
    "cash_out": "{0}::numeric::text",
    "date_out": FINITE_TIME_SQL,
    "timestamp_out": FINITE_TIME_SQL,
    "timestamptz_out": FINITE_TIME_SQL,
}
"""How to write the types for which a cast to text will not do.

A type is known by its output function, which all arrays share, and a domain with its base type.
"""


class PostgresReader(DatabaseReader):
    """Has the server write every column as text, since only it knows enums and extensions."""

    errors = (Error, pa.ArrowException, OSError)

    def connect(self) -> None:
        options = DEFAULT_OPTIONS | {
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", str(CONNECT_SECONDS)),
            **self.url.options,
            "client_encoding": "UTF8",
        }
        location = f"{self.url.hosts}/{quote(self.url.database, safe='')}"
        uri = f"postgresql://{location}?{urlencode(options, quote_via=quote)}"
        self._connection = dbapi.connect(uri, autocommit=True)
        self._cursor = self._connection.cursor()
        for statement in SET_UP_STATEMENTS:
            self._cursor.executescript(statement)

    def run(self, query: str) -> QueryResult:
        # This prepares the query without running it, which fails if it is several statements.
        names = self._cursor.adbc_execute_schema(query).names
        columns = sql_column_names(len(names))
        # Only a SELECT can be a subquery. The line break ends any comment on its last line.
        subquery = f"({query}\n) AS result" + (f"({', '.join(columns)})" if columns else "")
        outputs = self._output_functions(subquery, columns)
        texts = [
            TEXT_SQL_BY_OUTPUT.get(output, "{0}::text").format(column) + f" AS {column}"
            for column, output in zip(columns, outputs, strict=True)
        ]
        binary_columns = {index for index, output in enumerate(outputs) if output == BINARY_OUTPUT}
        batches = self._stream(f"SELECT {', '.join(texts)} FROM {subquery}")
        return QueryResult(names, batches, binary_columns)

    def close(self) -> None:
        with suppress(Error):
            self._cursor.close()
        with suppress(Error):
            self._connection.close()

    def _output_functions(self, subquery: str, columns: list[str]) -> list[str]:
        """Return the output function of each column's type, without reading any row."""
        lookups = [
            f"(SELECT typoutput::text FROM pg_catalog.pg_type WHERE oid = pg_typeof({column}))"
            for column in columns
        ]
        self._cursor.execute(
            f"SELECT ARRAY[{', '.join(lookups)}]::text[] FROM (SELECT 1) AS one_row "
            f"LEFT JOIN (SELECT * FROM {subquery} LIMIT 0) AS no_rows ON true"
        )
        [(outputs,)] = self._cursor.fetchall()
        return list(outputs)

    def _stream(self, query: str) -> Iterator[pa.RecordBatch]:
        self._cursor.execute(query)
        yield from self._cursor.fetch_record_batch()
