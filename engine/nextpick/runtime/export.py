"""Exporting every user's recommendations to one file, with a row for each recommended item."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from time import sleep
from typing import Any, NamedTuple

import orjson

from nextpick.data.ids import stable_hash
from nextpick.errors import InputError, NextpickError
from nextpick.recall.context import REQUEST_BATCH_SIZE
from nextpick.recommender.options import build_options
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.requests import Query
from nextpick.schemas.responses import Recommendation
from nextpick.storage.health import READ_PAUSE_SECONDS
from nextpick.storage.permissions import original_umask
from nextpick.util.batching import run_batch_or_raise
from nextpick.util.console import track_progress
from nextpick.util.s3 import bucket_url, open_bucket
from nextpick.util.sql import load_rows, open_database
from nextpick.util.temporary import temporary_folder

BASE_COLUMNS = {"user": "VARCHAR", "rank": "INTEGER", "item": "VARCHAR", "score": "DOUBLE"}
SQL_TYPES = {"number": "DOUBLE", "boolean": "BOOLEAN", "list": "VARCHAR[]", "vector": "FLOAT[]"}
USERS_PER_SYNC = 8 * REQUEST_BATCH_SIZE
MAX_ATTEMPTS = 30
"""A batch's attempts are about a second apart, so they outlast a default Redis failover."""
FORMULA_START = re.compile(r"\A(?![-+][0-9]+\Z)(?=[-+=@\t\r])|(?<=[;\t\r\n])(?=[-+=@])")
"""Where a formula could begin. Many spreadsheets split a line at semicolons, not at commas."""

ExportRows = Iterable[list[Any]]


class ExportShard(NamedTuple):
    """One of `total` parts of an export. A user's shard depends only on their ID."""

    number: int = 0
    total: int = 1

    def has(self, user: str) -> bool:
        """Say whether a user belongs to this shard."""
        return self.total == 1 or stable_hash(user) % self.total == self.number


def export_recommendations(
    runtime: Runtime, query: Query, out: Path, shard: ExportShard
) -> dict[str, Any]:
    """Answer `query` for every user of the shard, write the lists to `out`, and return a summary.

    The file appears whole or not at all, and all its lists come from one version.
    """
    write = WRITERS.get(out.suffix.lower())
    if write is None:
        raise InputError(f"--out must end in one of {', '.join(WRITERS)}, which says its format.")
    columns = _column_types(runtime, query)
    runtime.embed_new_texts(seconds=float("inf"))
    counts = {"users": 0, "rows": 0}

    def rows() -> Iterator[list[Any]]:
        users = _list_users(runtime, shard)
        for answer in _recommend_for_users(runtime, query, users):
            counts["users"] += 1
            counts["rows"] += len(answer.items)
            for rank, item in enumerate(answer.items, start=1):
                attributes = item.attributes or {}
                yield [answer.user, rank, item.id, item.score, *attributes.values()]

    with original_umask(), _atomic_output(out) as pending:
        write(pending, columns, rows())
    return {"out": bucket_url(out) or str(out), "model": runtime.state.version.name, **counts}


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
                files.put_file(str(pending), url)


def _check_bucket(url: str, bucket: str) -> None:
    try:
        with open_bucket(url) as files:
            files.call_s3("head_bucket", Bucket=bucket)
    except FileNotFoundError:
        raise InputError(f"Cannot write {url}. Give --out a bucket that exists.") from None


def _recommend_for_users(
    runtime: Runtime, query: Query, users: list[str]
) -> Iterator[Recommendation]:
    """Yield each user's list, computed in batches, and sync with the store now and then."""
    for index in track_progress(len(users), "users"):
        if index % USERS_PER_SYNC == 0:
            runtime.sync()
        if index % REQUEST_BATCH_SIZE == 0:
            batch = users[index : index + REQUEST_BATCH_SIZE]
            queries = [query.model_copy(update={"user": user}) for user in batch]
            yield from _recommend_with_retries(runtime, queries)


def _recommend_with_retries(runtime: Runtime, queries: list[Query]) -> list[Recommendation]:
    """Answer a batch, retrying while the store is down. Raise if any answer stays degraded."""
    for _ in range(MAX_ATTEMPTS):
        recommender = runtime.recommender
        answers = run_batch_or_raise([recommender.recommend(query) for query in queries])
        reasons = {reason for answer in answers for reason in answer.degraded}
        if not reasons:
            return answers
        if not runtime.store.breaker.reads_paused:
            break
        sleep(READ_PAUSE_SECONDS)
    raise NextpickError(f"Nothing was written: {', '.join(sorted(reasons))}. Try again.")


def _column_types(runtime: Runtime, query: Query) -> dict[str, str]:
    """Return each column's SQL type. An attribute whose name is taken gets the prefix `item_`."""
    columns = dict(BASE_COLUMNS)
    fields = build_options(runtime.state, query).fields
    for field in dict.fromkeys(fields):
        taken_names = {column.lower() for column in columns}
        name = field
        while name.lower() in taken_names:
            name = f"item_{name}"
        kind = runtime.state.catalogue.attributes[field].kind
        columns[name] = SQL_TYPES.get(kind, "VARCHAR")
    return columns


def _list_users(runtime: Runtime, shard: ExportShard) -> list[str]:
    """Return the shard's users whom the version or the store knows, apart from guest users."""
    version = runtime.state.version
    user_rows = runtime.state.user_rows
    # A user who has been merged or erased has no rows.
    users = {user for user in version.data.users.ids if shard.has(user) and user_rows.rows(user)}
    users_with_events = (event.user for events in runtime.store.all_events() for event in events)
    store_users = chain(users_with_events, runtime.store.all_users())
    users.update(filter(shard.has, store_users))
    guest_prefix = version.watermark.stand_in
    if guest_prefix is not None:
        users = {user for user in users if not user.startswith(guest_prefix)}
    return sorted(users)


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
