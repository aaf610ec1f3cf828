"""The impression store in SQLite. It has a file of its own, so that no event waits for it.

A batch goes in and comes out as one JSON text, because this thread would have to wait for the GIL
again after each statement and each row.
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
    MAX_IMPRESSIONS_READ,
    MAX_IMPRESSIONS_SEARCHED,
    TIME_DIGITS,
    CounterGroups,
    Impression,
    ImpressionQuery,
    ImpressionStore,
    Retention,
    ScenarioQuery,
    TotalsDelta,
    UserTotals,
    encode_item,
    encode_mark,
)
from nextpick.storage.sqlite.connection import WRITER_PAUSE_SECONDS, SqliteConnection, insert_rows

ID_SUFFIX_BITS = 8
"""An impression's row number is its time, and then this many bits of the rest of its ID.

So an impression is found by its ID or by its time without any further index.
"""

ROW_NUMBER_DIGITS = TIME_DIGITS + ID_SUFFIX_BITS // 4

# - `lists` holds the impressions. Here and in `totals`, `owner` is the user's hash.
# - `totals` holds each user's UserTotals under an experiment, as JSON. `since` is when they began.
# - `counts` holds the counters, and `sheets` their groups: a `sheet` is a counter group's name.
# - `touched` is the time of the last change, from which the retention runs.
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

# The JSON parameter `:rows` as a table, in which `input.key` is a row's index or name.
# `json_each` would give each row as text, to be parsed again.
INPUT_ROWS = "jsonb_each(:rows) AS input"
# Runs a subquery for each input row, and returns one JSON array of the results. A subquery that
# builds JSON appends '' to it, so that the result is an ordinary string in that array.
_PER_ROW_TEMPLATE = f"SELECT json_group_array(({{}}) ORDER BY input.key) FROM {INPUT_ROWS}"
_IS_INPUT_USER = f"owner IN (SELECT value FROM {INPUT_ROWS})"

INSERT_IMPRESSIONS = "INSERT OR IGNORE INTO lists VALUES {}"
SELECT_BODIES = _PER_ROW_TEMPLATE.format("SELECT body FROM lists WHERE number = input.value")
SELECT_BODIES_BY_USER = f"SELECT json_group_array(body) FROM lists WHERE {_IS_INPUT_USER}"
# A body's first line as a JSON array. Its strings are the items.
_BODY_AS_ARRAY = """
'[' || replace(substr(body, 1, instr(body || char(10), char(10)) - 1), char(9), ',') || 'null]'
"""
# The query inside `coalesce` finds the oldest of the impressions that are to be searched.
# SQLite indexes `variants` once for the whole statement, so their number does not slow a search.
FIND_LATEST = f"""
WITH queries (query_index, user_hash, item, since, until, variant_count) AS MATERIALIZED (
    SELECT key, value ->> 0, value ->> 1, value ->> 2, value ->> 3, json_array_length(value, '$[4]')
    FROM {INPUT_ROWS}
),
variants AS (
    SELECT input.key, variant.value FROM {INPUT_ROWS}, json_each(input.value, '$[4]') AS variant
)
SELECT json_group_array((
    SELECT body FROM lists
    WHERE owner = queries.user_hash AND number <= until AND number >= coalesce((
        SELECT number FROM lists WHERE owner = queries.user_hash AND number BETWEEN since AND until
        ORDER BY number DESC LIMIT 1 OFFSET {MAX_IMPRESSIONS_SEARCHED - 1}
    ), since) AND (instr(body, item) OR variant_count AND EXISTS (
        SELECT 1 FROM json_each({_BODY_AS_ARRAY}) AS listed
        WHERE listed.type = 'text' AND ((query_index, listed.value) IN variants) IS TRUE
    ))
    ORDER BY number DESC LIMIT 1
) ORDER BY query_index) FROM queries
"""
FIND_BY_SCENARIO = f"""
SELECT json_group_array(body ORDER BY number DESC) FROM (
    SELECT number, body FROM lists
    WHERE number IN (
        SELECT number FROM lists WHERE owner = :user_hash AND number >= :since AND number < :until
        ORDER BY number DESC LIMIT {MAX_IMPRESSIONS_SEARCHED}
    ) AND instr(body, :scenario)
    ORDER BY number DESC LIMIT {MAX_IMPRESSIONS_READ}
)
"""
# The input is an object from row number, as text, to body.
SET_BODIES = f"UPDATE lists SET body = input.value FROM {INPUT_ROWS} WHERE number = input.key + 0"

SELECT_TOTALS = _PER_ROW_TEMPLATE.format(
    "SELECT json_array(json(totals), since) || '' FROM totals "
    "WHERE (owner, experiment) = (input.value ->> 0, input.value ->> 1)"
)
SET_TOTALS = f"""
REPLACE INTO totals SELECT value ->> 0, value ->> 1, value -> 2, value ->> 3, :now FROM {INPUT_ROWS}
"""

# SQLite's parser needs the `WHERE true` to tell the upsert's ON from a join's.
ADD_COUNTS = f"""
INSERT INTO counts
SELECT input.key, counter.key, counter.value FROM {INPUT_ROWS}, json_each(input.value) AS counter
WHERE true ON CONFLICT DO UPDATE SET total = total + excluded.total;
REPLACE INTO sheets SELECT key, :now FROM {INPUT_ROWS}
"""
SELECT_COUNTS = _PER_ROW_TEMPLATE.format(
    "SELECT json_group_object(key, total) || '' FROM counts WHERE sheet = input.value"
)

ERASE = f"""
DELETE FROM lists WHERE {_IS_INPUT_USER} AND number < :before << {ID_SUFFIX_BITS};
DELETE FROM totals WHERE {_IS_INPUT_USER} AND since < :before
"""
REMOVE_EXPIRED_BATCH = f"""
DELETE FROM lists WHERE rowid IN (
    SELECT rowid FROM lists WHERE number < :oldest_row_number LIMIT {STORE_BATCH_SIZE}
);
DELETE FROM totals WHERE rowid IN (
    SELECT rowid FROM totals WHERE touched < :oldest_count_time LIMIT {STORE_BATCH_SIZE}
);
DELETE FROM counts WHERE sheet IN (SELECT sheet FROM sheets WHERE touched < :oldest_count_time);
DELETE FROM sheets WHERE touched < :oldest_count_time
"""


class SqliteImpressionStore(ImpressionStore):
    """An impression store in one SQLite file."""

    def __init__(self, path: Path, timeouts: StoreTimeouts, retention: Retention) -> None:
        self._database = SqliteConnection(path, [SCHEMA], CircuitBreaker(timeouts))
        self._retention = retention
        self._database.check(IMPRESSION_STORE_FORMAT)

    def close(self) -> None:
        self._database.close()

    def add(self, impressions: Sequence[Impression]) -> None:
        rows = [
            (_row_number(impression.id), impression.user_hash, impression.to_body())
            for impression in impressions
        ]
        with self._database.write_transaction() as writer:
            insert_rows(writer, INSERT_IMPRESSIONS, rows)

    def get_by_ids(self, ids: Sequence[str]) -> list[Impression | None]:
        bodies = self._read(SELECT_BODIES, list(map(_row_number, ids)))
        impressions = []
        for request_id, body in zip(ids, bodies, strict=True):
            impression = Impression.from_body(body) if body else None
            # A row number has only part of the ID, so the row may be another request's.
            if impression is not None and impression.id != request_id:
                impression = None
            impressions.append(impression)
        return impressions

    def find_latest(self, queries: Sequence[ImpressionQuery]) -> list[Impression | None]:
        rows = []
        for query in queries:
            min_row_number = query.since << ID_SUFFIX_BITS
            max_row_number = query.until << ID_SUFFIX_BITS
            item = encode_item(query.item)
            rows.append((query.user_hash, item, min_row_number, max_row_number, query.variants))
        bodies = self._read(FIND_LATEST, rows)
        return [Impression.from_body(body) if body else None for body in bodies]

    def find_by_scenario(self, queries: Sequence[ScenarioQuery]) -> list[list[Impression]]:
        impressions = []
        for query in queries:
            ((bodies_json,),) = self._database.read(
                FIND_BY_SCENARIO,
                user_hash=query.user_hash,
                scenario=query.encoded,
                since=query.since << ID_SUFFIX_BITS,
                until=query.until << ID_SUFFIX_BITS,
            )
            impressions.append(list(map(Impression.from_body, orjson.loads(bodies_json))))
        return impressions

    def get_by_users(self, user_hashes: Sequence[int]) -> list[Impression]:
        bodies = self._read(SELECT_BODIES_BY_USER, user_hashes)
        return list(map(Impression.from_body, bodies))

    def add_marks(self, marks: Sequence[tuple[str, str]]) -> list[bool]:
        ids = [request_id for request_id, _ in marks]
        row_numbers = list(map(_row_number, ids))
        were_added = []
        with self._database.write_transaction() as writer:
            stored = orjson.loads(writer.execute(SELECT_BODIES, _parameters(row_numbers)).get)
            bodies = {
                request_id: body for request_id, body in zip(ids, stored, strict=True) if body
            }
            for request_id, mark in marks:
                encoded = encode_mark(mark)
                is_new = request_id in bodies and encoded not in bodies[request_id]
                if is_new:
                    bodies[request_id] += encoded
                were_added.append(is_new)
            rows = {str(_row_number(request_id)): body for request_id, body in bodies.items()}
            writer.execute(SET_BODIES, _parameters(rows))
        return were_added

    def add_totals(self, deltas: Mapping[tuple[int, str], TotalsDelta]) -> list[UserTotals | None]:
        results: list[UserTotals | None] = []
        changed_rows = []
        with self._database.write_transaction() as writer:
            stored_rows = orjson.loads(writer.execute(SELECT_TOTALS, _parameters(list(deltas))).get)
            for (key, delta), stored in zip(deltas.items(), stored_rows, strict=True):
                if stored:
                    old_totals, since = orjson.loads(stored)
                    had_joined = delta.time >= since
                else:
                    old_totals = UserTotals()
                    since = delta.time
                    had_joined = False
                if had_joined or delta.totals.lists:
                    totals = UserTotals._make(map(add, old_totals, delta.totals))
                    changed_rows.append((*key, tuple(totals), since))
                    results.append(totals)
                else:
                    results.append(None)
            writer.execute(SET_TOTALS, _parameters(changed_rows))
        return results

    def add_counts(self, counts: CounterGroups) -> None:
        self._write(ADD_COUNTS, counts)

    def read_counts(self, group_names: Sequence[str]) -> CounterGroups:
        groups = map(orjson.loads, self._read(SELECT_COUNTS, group_names))
        return dict(zip(group_names, groups, strict=True))

    def erase(self, user_hashes: Sequence[int], before: int) -> None:
        deleted_count = self._write(ERASE, user_hashes, before=before)
        if deleted_count:
            self._database.truncate_wal()

    def remove_expired(self) -> None:
        now = now_micros()
        oldest_row_number = (now - self._retention.impressions) << ID_SUFFIX_BITS
        oldest_count_time = now - self._retention.counts
        while True:
            deleted_count = self._write(
                REMOVE_EXPIRED_BATCH,
                oldest_row_number=oldest_row_number,
                oldest_count_time=oldest_count_time,
            )
            if deleted_count < STORE_BATCH_SIZE:
                return
            time.sleep(WRITER_PAUSE_SECONDS)

    def _read(self, query: str, rows: Any) -> list[Any]:
        """Run a query that takes input rows and returns one JSON array, and decode the array."""
        ((array_json,),) = self._database.read(query, **_parameters(rows))
        return list(orjson.loads(array_json))

    def _write(self, statements: str, rows: Any = None, **parameters: Any) -> int:
        """Run statements in one transaction, and return how many rows they changed."""
        with self._database.write_transaction() as writer:
            changes_before = writer.total_changes()
            writer.execute(statements, _parameters(rows) | parameters)
            return writer.total_changes() - changes_before


def _row_number(request_id: str) -> int:
    """Return an impression's `number`, kept within SQLite's integers whatever the ID."""
    return int(request_id[:ROW_NUMBER_DIGITS], 16) % 2**63


def _parameters(rows: Any) -> dict[str, Any]:
    """Return the `:rows` and `:now` that the statements here take."""
    return {"rows": orjson.dumps(rows).decode(), "now": now_micros()}
