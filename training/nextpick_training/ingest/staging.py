"""The temporary DuckDB database in which the input is parsed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.ids import UNKNOWN
from nextpick.util.sql import open_database
from nextpick_training.ingest.raw_table import RawTable


class StagingDatabase:
    """A DuckDB connection and a temporary folder, which last while the input is read.

    The text of a query may hold only names that this package made. Whatever a user wrote must be
    passed as a keyword argument, which the query refers to as `$keyword`.
    """

    def __init__(self, folder: Path, connection: duckdb.DuckDBPyConnection) -> None:
        self.folder = folder
        self.notes: list[str] = []
        """Sentences about how the input was read, which `inspect` shows."""
        self._connection = connection
        self._name_numbers = count()

    def new_name(self) -> str:
        """Return an unused name for a table, a variable, or a file in `folder`."""
        return f"t{next(self._name_numbers)}"

    def execute(self, sql: str, **parameters: object) -> None:
        """Run a statement whose result is not needed."""
        self.fetch_all(sql, **parameters)

    def fetch_all(self, sql: str, **parameters: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, parameters).fetchall()

    def fetch_one(self, sql: str, **parameters: object) -> tuple[Any, ...]:
        """Return the first row of a query that is certain to have one."""
        return self.fetch_all(sql, **parameters)[0]

    def fetch_array(self, query: str) -> Array:
        """Return the only column of a query's result, with the shape [rows]."""
        (column,) = self._connection.execute(query).fetchnumpy().values()
        return np.asarray(column)

    def has_row(self, table: str, condition: str, **parameters: object) -> bool:
        """Say whether any row of a table meets a condition."""
        query = f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1"
        return bool(self.fetch_all(query, **parameters))

    def create_table(self, query: str, **parameters: object) -> str:
        """Store a query's result as a table, and return its name. `rowid` follows the row order."""
        table = self.new_name()
        self.execute(f"CREATE TABLE {table} AS {query}", **parameters)
        return table

    def replace_table(self, raw: RawTable, query: str) -> RawTable:
        """Store a query's result in place of a raw table, whose memory is freed."""
        table = self.create_table(query)
        self.execute(f"DROP TABLE {raw.sql_name}")
        return replace(raw, sql_name=table)

    def append_batch(self, table: str, expressions: Sequence[str], batch: object) -> None:
        """Add a row to a table for each row of an Arrow batch, whose columns `expressions` read."""
        self._connection.from_arrow(batch).project(", ".join(expressions)).insert_into(table)

    def define_constant(self, expression: str, **parameters: object) -> str:
        """Evaluate an expression, and return SQL that stands for its value.

        This brings a user's text into SQL fragments, which cannot carry parameters along.
        """
        name = self.new_name()
        self.execute(f"SET VARIABLE {name} = {expression}", **parameters)
        return f"getvariable('{name}')"

    def is_among_sql(self, expression: str, texts: Sequence[str]) -> str:
        """Return SQL that says whether an expression is one of these texts. It is never NULL."""
        constant = self.define_constant("$texts::VARCHAR[]", texts=list(texts))
        return f"coalesce(list_contains({constant}, {expression}), false)"

    def factorise(self, table: str, column: str) -> tuple[list[str], Rows]:
        """Return a column's distinct values in order of appearance, and a code for each row.

        The codes have the shape [rows]. Each is an index into the values, or UNKNOWN for NULL.
        """
        labels = self.create_table(
            f"SELECT {column} AS label FROM {table} WHERE {column} IS NOT NULL "
            f"GROUP BY {column} ORDER BY min(rowid)"
        )
        codes = self.fetch_array(
            f"SELECT coalesce(labels.rowid, {UNKNOWN})::INTEGER FROM {table} AS source "
            f"LEFT JOIN {labels} AS labels ON source.{column} = label ORDER BY source.rowid"
        )
        values = self.fetch_array(f"FROM {labels}").tolist()
        return values, codes


@contextmanager
def open_staging_database() -> Iterator[StagingDatabase]:
    """Open an empty staging database, and remove it and its folder afterwards."""
    with open_database("nextpick-read-") as (connection, folder):
        yield StagingDatabase(folder, connection)
