"""Votes in the SQLite store.

A batch goes in and comes out as one JSON text, because after each statement and each row this
thread would have to wait its turn for Python again.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import apsw
import orjson

from nextpick.data.events import now_micros
from nextpick.storage.sqlite.connection import SqliteConnection
from nextpick.storage.votes import VOTE_BATCH_SIZE, Vote, VoteCount, VoteStore

VOTE_TABLES = """
CREATE TABLE votes (
    user INTEGER, item TEXT, time INTEGER NOT NULL, PRIMARY KEY (user, item)
) STRICT, WITHOUT ROWID;
CREATE TABLE vote_counts (
    position INTEGER PRIMARY KEY, item TEXT UNIQUE, total REAL, time INTEGER, voters INTEGER
) STRICT;
"""
JSON_ROWS = "json_each(:rows) AS given"
SELECT_VOTE_TIMES = f"""
SELECT json_group_array(
    (SELECT time FROM votes WHERE (user, item) = (value ->> 0, value ->> 1)) ORDER BY given.key
) FROM {JSON_ROWS}
"""
SET_VOTES = f"REPLACE INTO votes SELECT value ->> 0, value ->> 1, value ->> 2 FROM {JSON_ROWS}"
DELETE_VOTES = f"""
DELETE FROM votes WHERE (user, item) IN (SELECT value ->> 0, value ->> 1 FROM {JSON_ROWS})
"""
RESERVE_POSITIONS = """
INSERT INTO facts VALUES ('vote position', :now + :count)
ON CONFLICT DO UPDATE SET value = max(value, :now) + :count RETURNING value - :count
"""
CHANGE_COUNTS = f"""
INSERT INTO vote_counts
SELECT :first + given.key, value ->> 0, value ->> 1, value ->> 2, value ->> 3 FROM {JSON_ROWS}
WHERE true ON CONFLICT (item) DO UPDATE SET
    position = excluded.position,
    voters = voters + excluded.voters,
    time = iif(voters + excluded.voters > 0, max(time, excluded.time), 0),
    total = iif(voters + excluded.voters > 0, max(
        total * pow(0.5, max(excluded.time - time, 0) / :half_life)
        + excluded.total * pow(0.5, max(time - excluded.time, 0) / :half_life), 0.0
    ), 0.0)
"""
VOTES_AFTER = f"""
SELECT json_group_array(json_array(user, item, time)) FROM (
    SELECT * FROM votes WHERE (user, item) > (:user, :item) ORDER BY user, item
    LIMIT {VOTE_BATCH_SIZE}
)
"""
COUNTS_AFTER = f"""
SELECT * FROM vote_counts WHERE position > :after ORDER BY position LIMIT {VOTE_BATCH_SIZE}
"""


class SqliteVoteStore(VoteStore):
    def __init__(self, file: SqliteConnection, half_life: float) -> None:
        self._file = file
        self._half_life = float(half_life)

    def now(self) -> int:
        return now_micros()

    def is_complete(self) -> bool:
        return bool(self._file.read("SELECT 1 FROM facts WHERE name = 'votes complete'"))

    def mark_complete(self) -> None:
        with self._file.write_transaction() as writer:
            writer.execute("REPLACE INTO facts VALUES ('votes complete', 1)")

    def drop_empty_counts(self) -> None:
        with self._file.write_transaction() as writer:
            writer.execute("DELETE FROM vote_counts WHERE voters = 0")

    def get_by_user(self, user: int) -> list[Vote]:
        rows = self._file.read("SELECT * FROM votes WHERE user = :user", user=user)
        return list(map(Vote._make, rows))

    def iter_batches(self) -> Iterator[list[Vote]]:
        last = Vote(user=-(2**63), item="", time=0)
        while True:
            ((found,),) = self._file.read(VOTES_AFTER, user=last.user, item=last.item)
            batch = list(map(Vote._make, orjson.loads(found)))
            if not batch:
                return
            yield batch
            last = batch[-1]

    def _count_batch(self, after: int) -> list[VoteCount]:
        return list(map(VoteCount._make, self._file.read(COUNTS_AFTER, after=after)))

    def _add_batch(self, votes: Sequence[Vote]) -> None:
        # Sorting leaves each user's latest vote on an item, in the order of the table's pages.
        latest = list({(vote.user, vote.item): vote for vote in sorted(votes)}.values())
        with self._file.write_transaction() as writer:
            added = []
            replaced = []
            for vote, held in zip(latest, _held_times(writer, latest), strict=True):
                if held is None or held < vote.time:
                    added.append(vote)
                if held is not None and held < vote.time:
                    replaced.append(vote._replace(time=held))
            writer.execute(SET_VOTES, _given(added))
            self._change_counts(writer, added, replaced)

    def _remove_batch(self, votes: Sequence[Vote]) -> None:
        distinct = list(set(votes))
        with self._file.write_transaction() as writer:
            held = zip(distinct, _held_times(writer, distinct), strict=True)
            removed = [vote for vote, time in held if time == vote.time]
            writer.execute(DELETE_VOTES, _given(removed))
            self._change_counts(writer, [], removed)

    def _change_counts(
        self, writer: apsw.Connection, added: Sequence[Vote], removed: Sequence[Vote]
    ) -> None:
        signed_times: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for sign, votes in ((1, added), (-1, removed)):
            for vote in votes:
                signed_times[vote.item].append((vote.time, sign))
        rows = []
        for item, changes in signed_times.items():
            latest = max(changes)[0]
            total = sum(sign * 0.5 ** ((latest - time) / self._half_life) for time, sign in changes)
            rows.append((item, total, latest, sum(sign for _, sign in changes)))
        if rows:
            first = writer.execute(RESERVE_POSITIONS, {"now": now_micros(), "count": len(rows)}).get
            writer.execute(
                CHANGE_COUNTS, _given(rows) | {"first": first, "half_life": self._half_life}
            )


def _held_times(writer: apsw.Connection, votes: Sequence[Vote]) -> list[int | None]:
    return list(orjson.loads(writer.execute(SELECT_VOTE_TIMES, _given(votes)).get))


def _given(rows: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
    return {"rows": orjson.dumps(list(map(tuple, rows))).decode()}
