"""The journal in an SQLite file of its own, so that no event waits for it.

A batch goes in and comes out as one JSON text: after each statement and each row, this thread
would have to wait its turn for Python again.
"""

import time
from collections.abc import Mapping, Sequence
from operator import add
from pathlib import Path
from typing import Any

import orjson

from nextpick.data.events import now_micros
from nextpick.formats import IMPRESSION_STORE_FORMAT
from nextpick.storage.base import STORE_BATCH_SIZE
from nextpick.storage.health import CircuitBreaker, StoreTimeouts
from nextpick.storage.impressions import (
    MAX_IMPRESSIONS_SEARCHED,
    TIME_DIGITS,
    CounterGroups,
    Impression,
    ImpressionQuery,
    ImpressionStore,
    Retention,
    TotalsDelta,
    UserTotals,
    encode_item,
    encode_mark,
)
from nextpick.storage.sqlite.connection import WRITER_PAUSE_SECONDS, SqliteConnection, insert_rows

ID_SUFFIX_BITS = 8
"""A list's `number` is its time, then this much of the rest of its ID. It needs no index."""

SCHEMA = """
CREATE TABLE lists (number INTEGER PRIMARY KEY, owner INTEGER, body TEXT NOT NULL) STRICT;
CREATE INDEX lists_by_owner ON lists (owner) WHERE owner IS NOT NULL;
CREATE TABLE totals (
    owner INTEGER, experiment TEXT, totals TEXT NOT NULL, since INTEGER, touched INTEGER,
    PRIMARY KEY (owner, experiment)
) STRICT;
CREATE INDEX totals_by_age ON totals (touched);
CREATE TABLE counts (sheet TEXT, key TEXT, total REAL, PRIMARY KEY (sheet, key)) WITHOUT ROWID;
CREATE TABLE sheets (sheet TEXT PRIMARY KEY, touched INTEGER NOT NULL) STRICT;
"""
JSON_ROWS = "json_each(:rows) AS given"
FOR_EACH = f"SELECT json_group_array(({{}}) ORDER BY given.key) FROM {JSON_ROWS}"
ADD = "INSERT OR IGNORE INTO lists VALUES {}"
GET_BY_IDS = FOR_EACH.format("SELECT body FROM lists WHERE number = given.value")
FIND_LATEST = f"""
WITH sought (place, owner, item, since, until) AS MATERIALIZED (
    SELECT key, value ->> 0, value ->> 1, value ->> 2, value ->> 3 FROM {JSON_ROWS}
)
SELECT json_group_array((
    SELECT body FROM lists WHERE owner = sought.owner AND number <= until AND number >= coalesce((
        SELECT number FROM lists WHERE owner = sought.owner AND number BETWEEN since AND until
        ORDER BY number DESC LIMIT 1 OFFSET {MAX_IMPRESSIONS_SEARCHED - 1}
    ), since) AND instr(body, item) ORDER BY number DESC LIMIT 1
) ORDER BY place) FROM sought
"""
USER_CONDITION = f"owner IN (SELECT value FROM {JSON_ROWS})"
SET_BODIES = f"UPDATE lists SET body = given.value FROM {JSON_ROWS} WHERE number = given.key + 0"
TOTALS = FOR_EACH.format(
    "SELECT json_array(json(totals), since) || '' FROM totals "
    "WHERE (owner, experiment) = (given.value ->> 0, given.value ->> 1)"
)
SET_TOTALS = f"""
REPLACE INTO totals SELECT value ->> 0, value ->> 1, value -> 2, value ->> 3, :now FROM {JSON_ROWS}
"""
ADD_COUNTS = f"""
INSERT INTO counts SELECT given.key, own.key, own.value FROM {JSON_ROWS}, json_each(given.value) AS own
WHERE true ON CONFLICT DO UPDATE SET total = total + excluded.total;
REPLACE INTO sheets SELECT key, :now FROM {JSON_ROWS}
"""
COUNTS = FOR_EACH.format(
    "SELECT json_group_object(key, total) || '' FROM counts WHERE sheet = given.value"
)
ERASE = f"""
DELETE FROM lists WHERE {USER_CONDITION} AND number < :before << {ID_SUFFIX_BITS};
DELETE FROM totals WHERE {USER_CONDITION} AND since < :before
"""
DELETE_BATCH = f"DELETE FROM {{0}} WHERE rowid IN (SELECT rowid FROM {{0}} WHERE {{1}} LIMIT {STORE_BATCH_SIZE})"
REMOVE_EXPIRED = f"""
{DELETE_BATCH.format("lists", "number < :oldest_list")};
{DELETE_BATCH.format("totals", "touched < :oldest_count")};
DELETE FROM counts WHERE sheet IN (SELECT sheet FROM sheets WHERE touched < :oldest_count);
DELETE FROM sheets WHERE touched < :oldest_count
"""


class SqliteImpressionStore(ImpressionStore):
    def __init__(self, path: Path, timeouts: StoreTimeouts, retention: Retention) -> None:
        self._file, self._retention = (
            SqliteConnection(path, [SCHEMA], CircuitBreaker(timeouts)),
            retention,
        )
        self._file.check(IMPRESSION_STORE_FORMAT)

    def close(self) -> None:
        self._file.close()

    def add(self, impressions: Sequence[Impression]) -> None:
        rows = [(_number(each.id), each.user_hash, each.to_body()) for each in impressions]
        with self._file.write_transaction() as writer:
            insert_rows(writer, ADD, rows)

    def get_by_ids(self, ids: Sequence[str]) -> list[Impression | None]:
        found = (
            body and Impression.from_body(body)
            for body in self._read(GET_BY_IDS, [*map(_number, ids)])
        )
        return [
            each if each and each.id == id_ else None for each, id_ in zip(found, ids, strict=True)
        ]

    def find_latest(self, sought: Sequence[ImpressionQuery]) -> list[Impression | None]:
        rows = [
            (s.user_hash, encode_item(s.item), s.since << ID_SUFFIX_BITS, s.until << ID_SUFFIX_BITS)
            for s in sought
        ]
        return [body and Impression.from_body(body) for body in self._read(FIND_LATEST, rows)]

    def get_by_users(self, owners: Sequence[int]) -> list[Impression]:
        bodies = self._read(
            f"SELECT json_group_array(body) FROM lists WHERE {USER_CONDITION}", owners
        )
        return list(map(Impression.from_body, bodies))

    def add_marks(self, marks: Sequence[tuple[str, str]]) -> list[bool]:
        ids, new = [id_ for id_, _ in marks], []
        with self._file.write_transaction() as writer:
            found = orjson.loads(writer.execute(GET_BY_IDS, _given([*map(_number, ids)])).get)
            bodies = {id_: body for id_, body in zip(ids, found, strict=True) if body}
            for id_, mark in marks:
                new.append(id_ in bodies and encode_mark(mark) not in bodies[id_])
                if new[-1]:
                    bodies[id_] += encode_mark(mark)
            writer.execute(SET_BODIES, _given({str(_number(id_)): b for id_, b in bodies.items()}))
        return new

    def add_totals(self, gains: Mapping[tuple[int, str], TotalsDelta]) -> list[UserTotals | None]:
        made: dict[tuple[int, str], TotalsDelta] = {}
        with self._file.write_transaction() as writer:
            held = orjson.loads(writer.execute(TOTALS, _given(list(gains))).get)
            for (key, gain), row in zip(gains.items(), held, strict=True):
                old, since = orjson.loads(row) if row else (UserTotals(), gain.time)
                if gain.totals.lists or (row and gain.time >= since):
                    made[key] = TotalsDelta(UserTotals._make(map(add, old, gain.totals)), since)
            rows = [(*key, tuple(totals), since) for key, (totals, since) in made.items()]
            writer.execute(SET_TOTALS, _given(rows))
        return [made[key].totals if key in made else None for key in gains]

    def add_counts(self, counts: CounterGroups) -> None:
        self._write(ADD_COUNTS, counts)

    def read_counts(self, sheets: Sequence[str]) -> CounterGroups:
        return dict(zip(sheets, map(orjson.loads, self._read(COUNTS, sheets)), strict=True))

    def erase(self, owners: Sequence[int], before: int) -> None:
        if self._write(ERASE, owners, before=before):
            self._file.truncate_wal()

    def remove_expired(self) -> None:
        lists, counts = (now_micros() - span for span in self._retention)
        while (
            self._write(REMOVE_EXPIRED, oldest_list=lists << ID_SUFFIX_BITS, oldest_count=counts)
            >= STORE_BATCH_SIZE
        ):
            time.sleep(WRITER_PAUSE_SECONDS)

    def _read(self, query: str, rows: Any) -> list[Any]:
        ((found,),) = self._file.read(query, **_given(rows))
        return list(orjson.loads(found))

    def _write(self, statements: str, rows: Any = None, **parameters: Any) -> int:
        """Says how many rows changed."""
        with self._file.write_transaction() as writer:
            before = writer.total_changes()
            writer.execute(statements, _given(rows) | parameters)
            return writer.total_changes() - before


def _number(request_id: str) -> int:
    return int(request_id[: TIME_DIGITS + ID_SUFFIX_BITS // 4], 16) % 2**63


def _given(rows: Any) -> dict[str, Any]:
    return {"rows": orjson.dumps(rows).decode(), "now": now_micros()}
