"""Votes in the SQLite store.

A batch goes in and comes out as one JSON text, because this thread would have to wait for the GIL
again after each statement and each row.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import apsw
import orjson

from nextpick.data.events import now_micros
from nextpick.storage.sqlite.connection import SqliteConnection
from nextpick.storage.votes import VOTE_BATCH_SIZE, Vote, VoteCount, VotePage, VoteStore

MIN_USER_HASH = -(2**63)

VOTE_TABLES = """
CREATE TABLE votes (
    user INTEGER, item TEXT, time INTEGER NOT NULL, position INTEGER NOT NULL,
    PRIMARY KEY (user, item)
) STRICT, WITHOUT ROWID;
CREATE INDEX votes_by_position ON votes (position, time);
CREATE TABLE vote_counts (
    position INTEGER PRIMARY KEY, item TEXT UNIQUE, total REAL, time INTEGER, voters INTEGER
) STRICT;
"""

# The JSON parameter `:rows` as a table, in which `input.key` is a row's index.
INPUT_ROWS = "json_each(:rows) AS input"

# The input of the next three statements is votes: [user, item, time].
SELECT_VOTE_TIMES = f"""
SELECT json_group_array(
    (SELECT time FROM votes WHERE (user, item) = (value ->> 0, value ->> 1)) ORDER BY input.key
) FROM {INPUT_ROWS}
"""
SET_VOTES = f"""
REPLACE INTO votes
SELECT value ->> 0, value ->> 1, value ->> 2, :first_position + input.key FROM {INPUT_ROWS}
"""
DELETE_VOTES = f"""
DELETE FROM votes WHERE (user, item) IN (SELECT value ->> 0, value ->> 1 FROM {INPUT_ROWS})
"""

# Reserves `:count` consecutive positions for votes or counts, and returns the first.
RESERVE_POSITIONS = """
INSERT INTO facts VALUES ('vote position', :now + :count)
ON CONFLICT DO UPDATE SET value = max(value, :now) + :count RETURNING value - :count
"""

# The input is changes to counts: [item, total, time, voters]. The stored total and the change are
# both decayed to the later of their times, and then added. A count without voters is reset to 0.
CHANGE_COUNTS = f"""
INSERT INTO vote_counts
SELECT :first_position + input.key, value ->> 0, value ->> 1, value ->> 2, value ->> 3
FROM {INPUT_ROWS} WHERE true
ON CONFLICT (item) DO UPDATE SET
    position = excluded.position,
    voters = voters + excluded.voters,
    time = iif(voters + excluded.voters > 0, max(time, excluded.time), 0),
    total = iif(voters + excluded.voters > 0, max(
        total * pow(0.5, max(excluded.time - time, 0) / :half_life)
        + excluded.total * pow(0.5, max(time - excluded.time, 0) / :half_life), 0.0
    ), 0.0)
"""
SELECT_VOTE_BATCH = f"""
SELECT json_group_array(json_array(user, item, time)) FROM (
    SELECT * FROM votes WHERE (user, item) > (:user, :item) ORDER BY user, item
    LIMIT {VOTE_BATCH_SIZE}
)
"""
SELECT_VOTE_PAGE = f"""
SELECT json_group_array(json_array(user, item, time) ORDER BY position), max(position) FROM (
    SELECT * FROM votes WHERE position > :after ORDER BY position LIMIT {VOTE_BATCH_SIZE}
)
"""
SELECT_EARLIER_POSITION = "SELECT position FROM votes ORDER BY position DESC LIMIT 1 OFFSET :count"
SELECT_COUNT_BATCH = f"""
SELECT * FROM vote_counts WHERE position > :after ORDER BY position LIMIT {VOTE_BATCH_SIZE}
"""


class SqliteVoteStore(VoteStore):
    """Votes and their counts in the store's SQLite file, where one transaction changes both."""

    def __init__(self, database: SqliteConnection, half_life: float) -> None:
        self._database = database
        self._half_life = float(half_life)

    def now(self) -> int:
        return now_micros()

    def is_complete(self) -> bool:
        return bool(self._database.read("SELECT 1 FROM facts WHERE name = 'votes complete'"))

    def mark_complete(self) -> None:
        with self._database.write_transaction() as writer:
            writer.execute("REPLACE INTO facts VALUES ('votes complete', 1)")

    def drop_empty_counts(self) -> None:
        with self._database.write_transaction() as writer:
            writer.execute("DELETE FROM vote_counts WHERE voters = 0")

    def get_by_user(self, user: int) -> list[Vote]:
        query = "SELECT user, item, time FROM votes WHERE user = :user"
        rows = self._database.read(query, user=user)
        return list(map(Vote._make, rows))

    def iter_batches(self) -> Iterator[list[Vote]]:
        last = Vote(user=MIN_USER_HASH, item="", time=0)
        while True:
            ((votes_json,),) = self._database.read(
                SELECT_VOTE_BATCH, user=last.user, item=last.item
            )
            batch = list(map(Vote._make, orjson.loads(votes_json)))
            if not batch:
                return
            yield batch
            last = batch[-1]

    def read_page(self, after: int) -> VotePage:
        ((votes_json, position),) = self._database.read(SELECT_VOTE_PAGE, after=after)
        return VotePage(list(map(Vote._make, orjson.loads(votes_json))), position or after)

    def position_before_latest(self, count: int) -> int:
        rows = self._database.read(SELECT_EARLIER_POSITION, count=count)
        return int(rows[0][0]) if rows else 0

    def _read_count_batch(self, after: int) -> list[VoteCount]:
        return list(map(VoteCount._make, self._database.read(SELECT_COUNT_BATCH, after=after)))

    def _add_batch(self, votes: Sequence[Vote]) -> None:
        # Sorting leaves each user's latest vote on an item, in the order of the table's pages.
        latest_by_key = {(vote.user, vote.item): vote for vote in sorted(votes)}
        latest = list(latest_by_key.values())
        arrival_order = {vote: index for index, vote in enumerate(votes)}
        with self._database.write_transaction() as writer:
            added = []
            replaced = []
            for vote, stored_time in zip(latest, _stored_times(writer, latest), strict=True):
                if stored_time is None:
                    added.append(vote)
                elif stored_time < vote.time:
                    added.append(vote)
                    replaced.append(vote._replace(time=stored_time))
            # Readers get the votes in the order of their positions, which keeps a basket's order.
            added.sort(key=arrival_order.__getitem__)
            positions = {"first_position": _reserve_positions(writer, len(added))}
            writer.execute(SET_VOTES, _rows_parameter(added) | positions)
            self._change_counts(writer, added=added, removed=replaced)

    def _remove_batch(self, votes: Sequence[Vote]) -> None:
        distinct = list(set(votes))
        with self._database.write_transaction() as writer:
            stored_times = _stored_times(writer, distinct)
            removed = [
                vote
                for vote, stored_time in zip(distinct, stored_times, strict=True)
                if stored_time == vote.time
            ]
            writer.execute(DELETE_VOTES, _rows_parameter(removed))
            self._change_counts(writer, added=[], removed=removed)

    def _change_counts(
        self, writer: apsw.Connection, added: Sequence[Vote], removed: Sequence[Vote]
    ) -> None:
        """Update the counts of the items whose votes have been added or removed."""
        signed_times: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for vote in added:
            signed_times[vote.item].append((vote.time, 1))
        for vote in removed:
            signed_times[vote.item].append((vote.time, -1))
        if not signed_times:
            return

        rows = []
        for item, changes in signed_times.items():
            latest, _ = max(changes)
            total = sum(sign * 0.5 ** ((latest - time) / self._half_life) for time, sign in changes)
            voters = sum(sign for _, sign in changes)
            rows.append((item, total, latest, voters))

        first_position = _reserve_positions(writer, len(rows))
        parameters = {"first_position": first_position, "half_life": self._half_life}
        writer.execute(CHANGE_COUNTS, _rows_parameter(rows) | parameters)


def _reserve_positions(writer: apsw.Connection, count: int) -> int:
    return int(writer.execute(RESERVE_POSITIONS, {"now": now_micros(), "count": count}).get)


def _stored_times(writer: apsw.Connection, votes: Sequence[Vote]) -> list[int | None]:
    """Return the time of the stored vote with each vote's user and item, or None."""
    times_json = writer.execute(SELECT_VOTE_TIMES, _rows_parameter(votes)).get
    return list(orjson.loads(times_json))


def _rows_parameter(rows: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
    return {"rows": orjson.dumps(list(map(tuple, rows))).decode()}
