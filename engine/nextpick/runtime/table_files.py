"""Writing a table to a file or a bucket, as CSV, JSON Lines or Parquet."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from nextpick.errors import InputError
from nextpick.storage.permissions import original_umask
from nextpick.util.s3 import bucket_url, open_bucket, upload
from nextpick.util.sql import load_rows, open_database
from nextpick.util.temporary import temporary_folder

FORMULA_START = re.compile(r"\A(?![-+][0-9]+\Z)(?=[-+=@\t\r])|(?<=[;\t\r\n])(?=[-+=@])")
"""Where a formula could begin. Many spreadsheets split a line at semicolons, not at commas."""

ExportRows = Iterable[list[Any]]


def write_table(out: Path, columns: dict[str, str], rows: ExportRows) -> str:
    """Write rows in the format that the file's name says, and return its path or URL.

    `columns` gives each column's SQL type. The file appears whole or not at all. `out` is checked
    before the first row is taken, so a generator does no work for a file that cannot be written.
    """
    write = WRITERS.get(out.suffix.lower())
    if write is None:
        raise InputError(f"--out must end in one of {', '.join(WRITERS)}, which says its format.")
    with original_umask(), _atomic_output(out) as pending:
        write(pending, columns, rows)
    return bucket_url(out) or str(out)


@contextmanager
def _atomic_output(out: Path) -> Iterator[Path]:
    """Yield a temporary file, and move or upload it to `out` if the block succeeds."""
    url = bucket_url(out)
    if url:
        _check_bucket(url, bucket=out.parts[1])
    elif out.is_dir() or not out.parent.is_dir():
        raise InputError(f"Cannot write {out}. Give --out a file in a folder that exists.")
    parent = None if url else out.parent
    with temporary_folder(parent=parent, prefix=".nextpick-") as folder:
        pending = folder / "lists"
        yield pending
        if url is None:
            pending.replace(out)
        else:
            with open_bucket(url) as files:
                upload(files, [pending], [url])


def _check_bucket(url: str, bucket: str) -> None:
    try:
        with open_bucket(url) as files:
            files.call_s3("head_bucket", Bucket=bucket)
    except FileNotFoundError:
        raise InputError(f"Cannot write {url}. Give --out a bucket that exists.") from None


def _write_json_lines(path: Path, columns: dict[str, str], rows: ExportRows) -> None:
    with path.open("wb") as file:
        for row in rows:
            record = dict(zip(columns, row, strict=True))
            file.write(orjson.dumps(record) + b"\n")


def _write_csv(path: Path, columns: dict[str, str], rows: ExportRows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_csv_cell, columns))
        writer.writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(value: Any) -> Any:
    """Format a value for CSV: join a list with `|`, and quote text that starts like a formula.

    A spreadsheet would run such text. A signed integer is left as it is.
    """
    if isinstance(value, list):
        value = "|".join(map(str, value))
    if isinstance(value, str):
        return FORMULA_START.sub("'", value)
    return value


def _write_parquet(path: Path, columns: dict[str, str], rows: ExportRows) -> None:
    with open_database() as database:
        load_rows(database, "lists", columns, rows)
        connection, _ = database
        connection.execute("COPY lists TO ? (FORMAT parquet)", [str(path)])


WRITERS: dict[str, Callable[[Path, dict[str, str], ExportRows], None]] = {
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
