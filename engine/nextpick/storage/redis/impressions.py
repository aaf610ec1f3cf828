"""The impression store in Redis, where everything expires by itself.

Impressions and users are spread over shards, and a batch is one script call for each shard.
`nextpick.storage.redis.impression_scripts` describes the keys.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import orjson

from nextpick.data.events import now_micros
from nextpick.storage.base import STORE_BATCH_SIZE
from nextpick.storage.health import CircuitBreaker, StoreTimeouts
from nextpick.storage.impressions import (
    MAX_IMPRESSIONS_READ,
    MAX_IMPRESSIONS_SEARCHED,
    SHARD_COUNT,
    SHARD_DIGITS,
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
    request_id_prefix,
)
from nextpick.storage.redis import impression_scripts as lua
from nextpick.storage.redis.connection import SlotMovingError
from nextpick.storage.redis.factory import open_redis_connection
from nextpick.storage.redis.node import RedisCommand, script_command

FIRST_SEARCH_SIZE = 8
"""Most events follow one of this many newest lists, so the older ones are searched only later."""


class _Row(NamedTuple):
    """One key for a script that handles each of its keys in turn, with the columns for it."""

    shard: int
    key: str
    columns: tuple[Any, ...]


class _Call(NamedTuple):
    """One call of such a script: rows of the same shard, and the arguments that apply to all."""

    rows: Sequence[_Row]
    arguments: tuple[Any, ...]

    def command(self, script: str) -> RedisCommand:
        keys = [row.key for row in self.rows]
        columns = orjson.dumps([row.columns for row in self.rows])
        return script_command(script, keys, columns, *self.arguments)


class RedisImpressionStore(ImpressionStore):
    """An impression store in Redis or Redis Cluster.

    Times are sent as text, because Lua's numbers would round them.
    """

    def __init__(self, url: str, timeouts: StoreTimeouts, retention: Retention) -> None:
        self._connection = open_redis_connection(url, CircuitBreaker(timeouts))
        self._retention = retention
        self._impression_retention_ms = max(retention.impressions // 1000, 1)
        self._count_retention_ms = max(retention.counts // 1000, 1)

    def close(self) -> None:
        self._connection.close()

    def add(self, impressions: Sequence[Impression]) -> None:
        rows = []
        for impression in impressions:
            body_row = _list_row(impression.id, impression.id, impression.to_body())
            rows.append(body_row)
            if impression.user_hash:
                key = _key(body_row.shard, "shown", impression.user_hash)
                rows.append(_Row(body_row.shard, key, (impression.id,)))
        oldest_kept_id = request_id_prefix(now_micros() - self._retention.impressions)
        arguments = (self._impression_retention_ms, oldest_kept_id)
        calls = _calls_by_shard(rows, arguments)
        replies = self._try_calls(lua.ADD_IMPRESSIONS, calls)
        for call, reply in zip(calls, replies, strict=True):
            if reply is None:
                # A body must not be left out of its user's IDs, or no erasure would find it. They
                # are written before it in case of a failure, and after it in case of an erasure.
                id_rows = [row for row in call.rows if len(row.columns) == 1]
                body_rows = [row for row in call.rows if len(row.columns) > 1]
                for step in (id_rows, body_rows, id_rows):
                    self._run_key_by_key(lua.ADD_IMPRESSIONS, _Call(step, arguments))

    def get_by_ids(self, ids: Sequence[str]) -> list[Impression | None]:
        bodies = self._run_rows(lua.GET_BODIES, map(_list_row, ids))
        return [Impression.from_body(body.decode()) if body else None for body in bodies]

    def find_latest(self, queries: Sequence[ImpressionQuery]) -> list[Impression | None]:
        ids_by_query = self._latest_ids(queries)
        found: dict[int, Impression] = {}
        for part in (slice(FIRST_SEARCH_SIZE), slice(FIRST_SEARCH_SIZE, None)):
            searches = {
                index: _search_call(ids[part], 1, encode_item(query.item), query.variants)
                for index, (query, ids) in enumerate(zip(queries, ids_by_query, strict=True))
                if index not in found and ids[part]
            }
            for index, impressions in self._search(searches).items():
                if impressions:
                    found[index] = impressions[0]
        return [found.get(index) for index in range(len(queries))]

    def find_by_scenario(self, queries: Sequence[ScenarioQuery]) -> list[list[Impression]]:
        ids_by_query = self._latest_ids(queries, quick=True)
        searches = {
            index: _search_call(ids, MAX_IMPRESSIONS_READ, query.encoded)
            for index, (query, ids) in enumerate(zip(queries, ids_by_query, strict=True))
            if ids
        }
        found = self._search(searches, quick=True)
        return [found.get(index, [])[:MAX_IMPRESSIONS_READ] for index in range(len(queries))]

    def get_by_users(self, user_hashes: Sequence[int]) -> list[Impression]:
        rows = [_user_row("shown", user_hash, "+", "-") for user_hash in user_hashes]
        ids_by_user = self._run_rows(lua.GET_LATEST_IDS, rows, -1)
        ids = [request_id.decode() for user_ids in ids_by_user for request_id in user_ids[::-1]]
        return [impression for impression in self.get_by_ids(ids) if impression is not None]

    def add_marks(self, marks: Sequence[tuple[str, str]]) -> list[bool]:
        rows = [_list_row(request_id, encode_mark(mark)) for request_id, mark in marks]
        return list(map(bool, self._run_rows(lua.ADD_MARKS, rows)))

    def add_totals(self, deltas: Mapping[tuple[int, str], TotalsDelta]) -> list[UserTotals | None]:
        rows = [
            _user_row("totals", user_hash, experiment, tuple(delta.totals), str(delta.time))
            for (user_hash, experiment), delta in deltas.items()
        ]
        replies = self._run_rows(lua.ADD_TOTALS, rows, self._count_retention_ms)
        return [UserTotals._make(orjson.loads(reply)) if reply else None for reply in replies]

    def add_counts(self, counts: CounterGroups) -> None:
        self._connection.send(
            script_command(
                lua.ADD_COUNTS, [_group_key(name)], orjson.dumps(amounts), self._count_retention_ms
            )
            for name, amounts in counts.items()
        )

    def read_counts(self, group_names: Sequence[str]) -> CounterGroups:
        replies = self._connection.send(("HGETALL", _group_key(name)) for name in group_names)
        groups = {}
        for name, reply in zip(group_names, replies, strict=True):
            groups[name] = {key.decode(): float(total) for key, total in reply.items()}
        return groups

    def erase(self, user_hashes: Sequence[int], before: int) -> None:
        """Erase in steps. An ID outlasts its body, so a retry finds whatever is left."""
        totals_rows = [_user_row("totals", user_hash) for user_hash in user_hashes]
        self._run_rows(lua.ERASE_TOTALS, totals_rows, before, replicated=True)
        bounds = (request_id_prefix(before), STORE_BATCH_SIZE)
        erased_ids: dict[int, list[str]] = {user_hash: [] for user_hash in user_hashes}
        while erased_ids:
            rows = [_user_row("shown", user_hash, ids) for user_hash, ids in erased_ids.items()]
            pages = self._run_rows(lua.ERASE_IDS, rows, *bounds, replicated=True)
            erased_ids = {
                user_hash: [request_id.decode() for request_id in page]
                for user_hash, page in zip(erased_ids, pages, strict=True)
                if page
            }
            body_rows = map(_list_row, chain.from_iterable(erased_ids.values()))
            self._run_rows(lua.DELETE_BODIES, body_rows, replicated=True)

    def remove_expired(self) -> None:
        """Do nothing: Redis expires the keys by itself."""

    def _latest_ids(
        self, queries: Sequence[ImpressionQuery | ScenarioQuery], quick: bool = False
    ) -> list[list[bytes]]:
        """Return the IDs of the impressions to search for each query, the latest first."""
        rows = []
        for query in queries:
            max_id = request_id_prefix(query.until)
            min_id = request_id_prefix(query.since)
            rows.append(_user_row("shown", query.user_hash, f"[{max_id}", f"[{min_id}"))
        return self._run_rows(lua.GET_LATEST_IDS, rows, MAX_IMPRESSIONS_SEARCHED, quick=quick)

    def _search(
        self, searches: Mapping[int, _Call], quick: bool = False
    ) -> dict[int, list[Impression]]:
        """Run calls of SEARCH_BODIES, and return what each one found under the same number."""
        replies = self._run_calls(lua.SEARCH_BODIES, list(searches.values()), quick=quick)
        return {
            index: [Impression.from_body(body.decode()) for body in bodies if body]
            for index, bodies in zip(searches, replies, strict=True)
        }

    def _run_rows(
        self, script: str, rows: Iterable[_Row], *arguments: Any, **send_options: bool
    ) -> list[Any]:
        """Run a script once for each shard's rows, and return the replies in the rows' order."""
        all_rows = list(rows)
        calls = _calls_by_shard(all_rows, arguments)
        replies = self._run_calls(script, calls, **send_options)
        replies_by_shard = {
            call.rows[0].shard: iter(reply) for call, reply in zip(calls, replies, strict=True)
        }
        return [next(replies_by_shard[row.shard]) for row in all_rows]

    def _run_calls(self, script: str, calls: Sequence[_Call], **send_options: bool) -> list[Any]:
        """Return each call's replies. One whose slot is moving is split into a call per key."""
        replies = self._try_calls(script, calls, **send_options)
        return [
            self._run_key_by_key(script, call, **send_options) if reply is None else reply
            for call, reply in zip(calls, replies, strict=True)
        ]

    def _try_calls(self, script: str, calls: Sequence[_Call], **send_options: bool) -> list[Any]:
        """Return each call's replies, or None if it was not run because its slot is moving."""
        commands = [call.command(script) for call in calls]
        outcomes = self._connection.send_each(commands, wait_for_slots=False, **send_options)
        for outcome in outcomes:
            if outcome.error and not isinstance(outcome.error, SlotMovingError):
                raise outcome.error
        return [outcome.reply for outcome in outcomes]

    def _run_key_by_key(self, script: str, call: _Call, **send_options: bool) -> list[Any]:
        commands = [_Call([row], call.arguments).command(script) for row in call.rows]
        return [reply for (reply,) in self._connection.send(commands, **send_options)]


def _calls_by_shard(rows: Iterable[_Row], arguments: tuple[Any, ...]) -> list[_Call]:
    rows_by_shard = defaultdict[int, list[_Row]](list)
    for row in rows:
        rows_by_shard[row.shard].append(row)
    return [_Call(shard_rows, arguments) for shard_rows in rows_by_shard.values()]


def _search_call(ids: Sequence[bytes], limit: int, text: str, items: Sequence[str] = ()) -> _Call:
    """Build the call of SEARCH_BODIES for some impressions of one user."""
    rows = [_list_row(request_id.decode()) for request_id in ids]
    encoded_items = [orjson.dumps(item).decode() for item in items]
    return _Call(rows, (limit, text, orjson.dumps(encoded_items)))


def _list_row(request_id: str, *columns: Any) -> _Row:
    """Build a row for the key of an impression's body."""
    shard = int(request_id[-SHARD_DIGITS:], 16) % SHARD_COUNT
    return _Row(shard, _key(shard, "list", request_id), columns)


def _user_row(kind: str, user_hash: int, *columns: Any) -> _Row:
    """Build a row for a user's `shown` or `totals` key."""
    shard = user_hash % SHARD_COUNT
    return _Row(shard, _key(shard, kind, user_hash), columns)


def _key(shard: int, kind: str, name: str | int) -> str:
    return f"nextpick:{{shelf{shard}}}:{kind}:{name}"


def _group_key(name: str) -> str:
    return f"nextpick:sheet:{name}"
