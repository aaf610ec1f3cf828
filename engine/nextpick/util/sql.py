"""Temporary DuckDB databases, for querying the files that nextpick writes itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from nextpick.util.temporary import FOLDER_PREFIX, temporary_folder

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@contextmanager
def open_database(prefix: str = FOLDER_PREFIX) -> Iterator[tuple["DuckDBPyConnection", Path]]:
    """Yield an in-memory database that fetches no extensions, and a folder to spill into."""
    # A worker needs DuckDB only to export or erase a user, and it is large.
    import duckdb

    with temporary_folder(prefix=prefix) as folder:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(folder),
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield connection, folder


def load_rows(
    database: tuple["DuckDBPyConnection", Path],
    table: str,
    columns: Mapping[str, str],
    rows: Iterable[Sequence[Any]],
) -> None:
    """Create a table from rows. `columns` gives each column's name and SQL type.

    The rows go through a file, because binding them one by one is hundreds of times slower.
    """
    connection, folder = database
    staged = folder / f"{table}.jsonl"
    with staged.open("wb") as file:
        for row in rows:
            record = dict(zip(columns, row, strict=True))
            file.write(orjson.dumps(record) + b"\n")
    connection.execute(
        f"CREATE TABLE {table} AS FROM read_json(?, format = 'newline_delimited', columns = ?)",
        [str(staged), dict(columns)],
    )
    staged.unlink()
