"""The temporary DuckDB database in which files are parsed."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.ids import UNKNOWN
from nextpick.util.sql import open_database


class StagingDatabase:
    """SQL holds only names made by this package: whatever a user wrote is a bound parameter."""

    def __init__(self, folder: Path, connection: duckdb.DuckDBPyConnection) -> None:
        self.folder = folder
        self._connection = connection
        self._numbers = count()

    def new_name(self) -> str:
        return f"t{next(self._numbers)}"

    def fetch_all(self, sql: str, **parameters: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, parameters).fetchall()

    def fetch_one(self, sql: str, **parameters: object) -> tuple[Any, ...]:
        return self.fetch_all(sql, **parameters)[0]

    def create_table(self, query: str, **parameters: object) -> str:
        """Keep a query's result as a table, whose `rowid` follows the order of the rows."""
        table = self.new_name()
        self.fetch_all(f"CREATE TABLE {table} AS {query}", **parameters)
        return table

    def define_constant(self, expression: str, **parameters: object) -> str:
        """SQL that stands for an expression's value, for use in queries without parameters."""
        name = self.new_name()
        self.fetch_all(f"SET VARIABLE {name} = {expression}", **parameters)
        return f"getvariable('{name}')"

    def fetch_array(self, query: str) -> Array:
        (column,) = self._connection.execute(query).fetchnumpy().values()
        return np.asarray(column)

    def factorise(self, table: str, column: str) -> tuple[list[str], Rows]:
        """A column's values by first appearance, and each row's place among them, or UNKNOWN."""
        labels = self.create_table(
            f"SELECT {column} AS label FROM {table} WHERE {column} IS NOT NULL "
            f"GROUP BY {column} ORDER BY min(rowid)"
        )
        places = self.fetch_array(
            f"SELECT coalesce(labels.rowid, {UNKNOWN})::INTEGER FROM {table} AS source "
            f"LEFT JOIN {labels} AS labels ON source.{column} = label ORDER BY source.rowid"
        )
        return self.fetch_array(f"FROM {labels}").tolist(), places


@contextmanager
def open_staging_database() -> Iterator[StagingDatabase]:
    with open_database("nextpick-read-") as (connection, folder):
        yield StagingDatabase(folder, connection)
