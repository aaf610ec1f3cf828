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
from nextpick.storage.votes import (
    VOTE_BATCH_SIZE,
    Vote,
    VoteCount,
    VotePage,
    VoteStore,
    parse_votes,
)

MIN_USER_HASH = -(2**63)

VOTE_TABLES = """
CREATE TABLE votes (
    user INTEGER, item TEXT, time INTEGER NOT NULL, is_retraction INTEGER NOT NULL,
    context TEXT, position INTEGER NOT NULL,
    PRIMARY KEY (user, item)
) STRICT, WITHOUT ROWID;
CREATE INDEX votes_by_position ON votes (position, time, is_retraction, context);
CREATE TABLE vote_counts (
    position INTEGER PRIMARY KEY, item TEXT UNIQUE, total REAL, time INTEGER, voters INTEGER
) STRICT;
"""

# The JSON parameter `:rows` as a table, in which `input.key` is a row's index.
# `json_each` would give each row as text, to be parsed again.
INPUT_ROWS = "jsonb_each(:rows) AS input"
VOTE_JSON = "json_array(user, item, time, is_retraction, json(context))"

# The input of the next three statements is votes: [user, item, time, is retraction, context].
SELECT_STORED_VOTES = f"""
SELECT json_group_array({VOTE_JSON})
FROM {INPUT_ROWS} CROSS JOIN votes ON (user, item) = (value ->> 0, value ->> 1)
"""
SET_VOTES = f"""
REPLACE INTO votes
SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, nullif(value ->> 4, '[]'),
    :first_position + input.key
FROM {INPUT_ROWS}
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
SELECT json_group_array({VOTE_JSON}) FROM (
    SELECT * FROM votes WHERE (user, item) > (:user, :item) ORDER BY user, item
    LIMIT {VOTE_BATCH_SIZE}
)
"""
SELECT_VOTE_PAGE = f"""
SELECT json_group_array({VOTE_JSON} ORDER BY position), max(position) FROM (
    SELECT * FROM votes WHERE position > :after ORDER BY position LIMIT {VOTE_BATCH_SIZE}
)
"""
SELECT_LAST_VOTE_PAGE = f"""
SELECT json_group_array({VOTE_JSON} ORDER BY position), min(position) - 1 FROM (
    SELECT * FROM votes WHERE position > :after AND position <= :until
    ORDER BY position DESC LIMIT {VOTE_BATCH_SIZE}
)
"""
SELECT_USER_VOTES = f"SELECT json_group_array({VOTE_JSON}) FROM votes WHERE user = :user"
SELECT_COUNT_BATCH = f"""
SELECT json_group_array(json_array(position, item, total, time, voters) ORDER BY position) FROM (
    SELECT * FROM vote_counts WHERE position > :after ORDER BY position LIMIT {VOTE_BATCH_SIZE}
)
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
        ((votes_json,),) = self._database.read(SELECT_USER_VOTES, user=user)
        return parse_votes(orjson.loads(votes_json))

    def iter_batches(self) -> Iterator[list[Vote]]:
        last = Vote(user=MIN_USER_HASH, item="", time=0)
        while True:
            ((votes_json,),) = self._database.read(
                SELECT_VOTE_BATCH, user=last.user, item=last.item
            )
            batch = parse_votes(orjson.loads(votes_json))
            if not batch:
                return
            yield batch
            last = batch[-1]

    def read_page(self, after: int) -> VotePage:
        ((votes_json, position),) = self._database.read(SELECT_VOTE_PAGE, after=after)
        return VotePage(parse_votes(orjson.loads(votes_json)), position or after)

    def read_last_page(self, after: int, until: int) -> VotePage:
        ((votes_json, position),) = self._database.read(
            SELECT_LAST_VOTE_PAGE, after=after, until=until
        )
        return VotePage(parse_votes(orjson.loads(votes_json)), position or after)

    def latest_position(self) -> int:
        ((position,),) = self._database.read("SELECT max(position) FROM votes")
        return int(position or 0)

    def _read_count_batch(self, after: int) -> list[VoteCount]:
        ((counts_json,),) = self._database.read(SELECT_COUNT_BATCH, after=after)
        return list(map(VoteCount._make, orjson.loads(counts_json)))

    def _add_batch(self, votes: Sequence[Vote]) -> None:
        with self._database.write_transaction() as writer:
            stored_by_key = _stored_votes(writer, votes)
            added = []
            replaced = []
            for vote in votes:
                stored = stored_by_key.get((vote.user, vote.item))
                if stored is None:
                    added.append(vote)
                elif vote.replaces(stored):
                    added.append(vote)
                    replaced.append(stored)
            # Readers get the votes in the order of their positions, which keeps a basket's order.
            positions = {"first_position": _reserve_positions(writer, len(added))}
            writer.execute(SET_VOTES, _rows_parameter(added) | positions)
            self._change_counts(writer, added=added, removed=replaced)

    def _remove_batch(self, votes: Sequence[Vote]) -> None:
        with self._database.write_transaction() as writer:
            removed = list(set(votes).intersection(_stored_votes(writer, votes).values()))
            writer.execute(DELETE_VOTES, _rows_parameter(removed))
            self._change_counts(writer, added=[], removed=removed)

    def _change_counts(
        self, writer: apsw.Connection, added: Sequence[Vote], removed: Sequence[Vote]
    ) -> None:
        """Update the counts of the items whose votes have been added or removed."""
        signed_times: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for votes, sign in ((added, 1), (removed, -1)):
            for vote in votes:
                if not vote.is_retraction:
                    signed_times[vote.item].append((vote.time, sign))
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


def _stored_votes(writer: apsw.Connection, votes: Sequence[Vote]) -> dict[tuple[int, str], Vote]:
    """Return the stored votes that have these votes' users and items, by user and item."""
    in_page_order = sorted(votes)
    votes_json = writer.execute(SELECT_STORED_VOTES, _rows_parameter(in_page_order)).get
    return {(vote.user, vote.item): vote for vote in parse_votes(orjson.loads(votes_json))}


def _rows_parameter(rows: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
    return {"rows": orjson.dumps(list(map(tuple, rows))).decode()}
