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

from nextpick.answering.answers import Recommendation
from nextpick.answering.batch import MOST_AT_ONCE
from nextpick.answering.brief import brief_of
from nextpick.answering.query import Query
from nextpick.answering.steps import all_completed
from nextpick.buckets import bucket_url, using_bucket
from nextpick.data.ids import stable_hash
from nextpick.data.sql import load_rows, open_database
from nextpick.errors import InputError, NextpickError
from nextpick.live.live import Live
from nextpick.permissions import users_umask
from nextpick.stores.health import PAUSE_SECONDS
from nextpick.temporary import temporary_folder
from nextpick.terminal import with_progress

OWN_COLUMNS = {"user": "VARCHAR", "rank": "INTEGER", "item": "VARCHAR", "score": "DOUBLE"}
TYPES = {"number": "DOUBLE", "boolean": "BOOLEAN", "list": "VARCHAR[]", "vector": "FLOAT[]"}
SYNC_EVERY = 8 * MOST_AT_ONCE
ATTEMPTS = 30
"""About a second apart, which outlasts a failover in Redis's default settings."""
FORMULA = re.compile(r"\A(?![-+][0-9]+\Z)(?=[-+=@\t\r])|(?<=[;\t\r\n])(?=[-+=@])")
"""Where a formula could begin. Many spreadsheets split a line at semicolons, not at commas."""

Rows = Iterable[list[Any]]


class Shard(NamedTuple):
    """Each user is in one of the shards, by their ID alone."""

    place: int = 0
    among: int = 1

    def has(self, user: str) -> bool:
        return self.among == 1 or stable_hash(user) % self.among == self.place


def export_lists(live: Live, query: Query, out: Path, shard: Shard) -> dict[str, Any]:
    """The file appears whole or not at all. All its lists come from one version."""
    if (write := WRITERS.get(out.suffix.lower())) is None:
        raise InputError(f"--out must end in one of {', '.join(WRITERS)}, which says its format.")
    columns, result = _columns(live, query), {"users": 0, "rows": 0}

    def rows() -> Iterator[list[Any]]:
        for answer in _answers(live, query, _users(live, shard)):
            result["users"] += 1
            result["rows"] += len(answer.items)
            for rank, item in enumerate(answer.items, 1):
                yield [answer.user, rank, item.id, item.score, *(item.attributes or {}).values()]

    with users_umask(), _writing(out) as pending:
        write(pending, columns, rows())
    return {"out": bucket_url(out) or str(out), "model": live.view.version.name, **result}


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
            with using_bucket(url) as files:
                files.put_file(str(pending), url)


def _check_bucket(url: str, bucket: str) -> None:
    try:
        with using_bucket(url) as files:
            files.call_s3("head_bucket", Bucket=bucket)
    except FileNotFoundError:
        raise InputError(f"Cannot write {url}. Give --out a bucket that exists.") from None


def _answers(live: Live, query: Query, users: list[str]) -> Iterator[Recommendation]:
    for place in with_progress(len(users), "users"):
        if place % SYNC_EVERY == 0:
            live.sync()
        if place % MOST_AT_ONCE == 0:
            some = users[place : place + MOST_AT_ONCE]
            yield from _undegraded(live, [query.model_copy(update={"user": u}) for u in some])


def _undegraded(live: Live, queries: list[Query]) -> list[Recommendation]:
    for _ in range(ATTEMPTS):
        answers = all_completed(list(map(live.recommender.recommend, queries)))
        if not (reasons := {reason for answer in answers for reason in answer.degraded}):
            return answers
        if not live.store.health.reads_paused:
            break
        sleep(PAUSE_SECONDS)
    raise NextpickError(f"Nothing was written: {', '.join(sorted(reasons))}. Try again.")


def _columns(live: Live, query: Query) -> dict[str, str]:
    columns = dict(OWN_COLUMNS)
    for field in dict.fromkeys(brief_of(live.view, query).fields):
        name = field
        while name.lower() in map(str.lower, columns):
            name = f"item_{name}"
        columns[name] = TYPES.get(live.view.catalogue.attributes[field].kind, "VARCHAR")
    return columns


def _users(live: Live, shard: Shard) -> list[str]:
    """Everyone of whom something is held, but for sessions that stand in for a missing user."""
    version, owners = live.view.version, live.view.owners
    users = {user for user in version.data.users.ids if shard.has(user) and owners.rows(user)}
    with_events = (event.user for events in live.store.all_events() for event in events)
    users.update(filter(shard.has, chain(with_events, live.store.all_users())))
    stand_in = version.origin.stand_in
    return sorted(user for user in users if stand_in is None or not user.startswith(stand_in))


def _write_json_lines(path: Path, columns: dict[str, str], rows: Rows) -> None:
    with path.open("wb") as file:
        for row in rows:
            file.write(orjson.dumps(dict(zip(columns, row, strict=True))) + b"\n")


def _write_csv(path: Path, columns: dict[str, str], rows: Rows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. A signed integer is none."""
    value = "|".join(map(str, value)) if isinstance(value, list) else value
    return FORMULA.sub("'", value) if isinstance(value, str) else value


def _write_parquet(path: Path, columns: dict[str, str], rows: Rows) -> None:
    with open_database() as database:
        load_rows(database, "lists", columns, rows)
        database[0].execute("COPY lists TO ? (FORMAT parquet)", [str(path)])


WRITERS: dict[str, Callable[[Path, dict[str, str], Rows], None]] = {
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
