"""DuckDB for files that nextpick writes itself."""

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
    """A database that fetches no extensions, and a folder that it may spill into."""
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
    """Make a table, by way of a file: binding rows one by one is hundreds of times slower."""
    connection, folder = database
    with (staged := folder / f"{table}.jsonl").open("wb") as file:
        for row in rows:
            file.write(orjson.dumps(dict(zip(columns, row, strict=True))) + b"\n")
    connection.execute(
        f"CREATE TABLE {table} AS FROM read_json(?, format = 'newline_delimited', columns = ?)",
        [str(staged), dict(columns)],
    )
    staged.unlink()
