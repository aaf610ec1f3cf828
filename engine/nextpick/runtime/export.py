"""Every user's list in one file, with a row for each item."""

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
"""About a second apart, which outlasts a failover in Redis's default settings."""
FORMULA_START = re.compile(r"\A(?![-+][0-9]+\Z)(?=[-+=@\t\r])|(?<=[;\t\r\n])(?=[-+=@])")
"""Where a formula could begin. Many spreadsheets split a line at semicolons, not at commas."""

ExportRows = Iterable[list[Any]]


class ExportShard(NamedTuple):
    """Each user is in one of the shards, by their ID alone."""

    number: int = 0
    total: int = 1

    def has(self, user: str) -> bool:
        return self.total == 1 or stable_hash(user) % self.total == self.number


def export_recommendations(
    runtime: Runtime, query: Query, out: Path, shard: ExportShard
) -> dict[str, Any]:
    """The file appears whole or not at all. All its lists come from one version."""
    if (write := WRITERS.get(out.suffix.lower())) is None:
        raise InputError(f"--out must end in one of {', '.join(WRITERS)}, which says its format.")
    columns, result = _columns(runtime, query), {"users": 0, "rows": 0}

    def rows() -> Iterator[list[Any]]:
        for answer in _answers(runtime, query, _users(runtime, shard)):
            result["users"] += 1
            result["rows"] += len(answer.items)
            for rank, item in enumerate(answer.items, 1):
                yield [answer.user, rank, item.id, item.score, *(item.attributes or {}).values()]

    with original_umask(), _writing(out) as pending:
        write(pending, columns, rows())
    return {"out": bucket_url(out) or str(out), "model": runtime.state.version.name, **result}


@contextmanager
def _writing(out: Path) -> Iterator[Path]:
    if url := bucket_url(out):
        _check_bucket(url, out.parts[1])
    elif out.is_dir() or not out.parent.is_dir():
        raise InputError(f"Cannot write {out}. Give --out a file in a folder that exists.")
    with temporary_folder(parent=None if url else out.parent, prefix=".nextpick-") as folder:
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


def _answers(runtime: Runtime, query: Query, users: list[str]) -> Iterator[Recommendation]:
    for place in track_progress(len(users), "users"):
        if place % USERS_PER_SYNC == 0:
            runtime.sync()
        if place % REQUEST_BATCH_SIZE == 0:
            some = users[place : place + REQUEST_BATCH_SIZE]
            yield from _undegraded(runtime, [query.model_copy(update={"user": u}) for u in some])


def _undegraded(runtime: Runtime, queries: list[Query]) -> list[Recommendation]:
    for _ in range(MAX_ATTEMPTS):
        answers = run_batch_or_raise(list(map(runtime.recommender.recommend, queries)))
        if not (reasons := {reason for answer in answers for reason in answer.degraded}):
            return answers
        if not runtime.store.breaker.reads_paused:
            break
        sleep(READ_PAUSE_SECONDS)
    raise NextpickError(f"Nothing was written: {', '.join(sorted(reasons))}. Try again.")


def _columns(runtime: Runtime, query: Query) -> dict[str, str]:
    columns = dict(BASE_COLUMNS)
    for field in dict.fromkeys(build_options(runtime.state, query).fields):
        name = field
        while name.lower() in map(str.lower, columns):
            name = f"item_{name}"
        columns[name] = SQL_TYPES.get(runtime.state.catalogue.attributes[field].kind, "VARCHAR")
    return columns


def _users(runtime: Runtime, shard: ExportShard) -> list[str]:
    """Everyone of whom something is held, but for sessions that stand in for a missing user."""
    version, owners = runtime.state.version, runtime.state.user_rows
    users = {user for user in version.data.users.ids if shard.has(user) and owners.rows(user)}
    with_events = (event.user for events in runtime.store.all_events() for event in events)
    users.update(filter(shard.has, chain(with_events, runtime.store.all_users())))
    stand_in = version.watermark.stand_in
    return sorted(user for user in users if stand_in is None or not user.startswith(stand_in))


def _write_json_lines(path: Path, columns: dict[str, str], rows: ExportRows) -> None:
    with path.open("wb") as file:
        for row in rows:
            file.write(orjson.dumps(dict(zip(columns, row, strict=True))) + b"\n")


def _write_csv(path: Path, columns: dict[str, str], rows: ExportRows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. A signed integer is none."""
    value = "|".join(map(str, value)) if isinstance(value, list) else value
    return FORMULA_START.sub("'", value) if isinstance(value, str) else value


def _write_parquet(path: Path, columns: dict[str, str], rows: ExportRows) -> None:
    with open_database() as database:
        load_rows(database, "lists", columns, rows)
        database[0].execute("COPY lists TO ? (FORMAT parquet)", [str(path)])


WRITERS: dict[str, Callable[[Path, dict[str, str], ExportRows], None]] = {
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
