"""The impression store in Redis, where everything expires by itself.

Impressions and users are spread over shards, and a batch is one script call for each shard. A
shard's keys start with `nextpick:{shelfN}:`, where `shelf` is the stored word for a shard:

- `list:ID` has the body of an impression;
- `shown:USER` is a sorted set of the IDs of a user's impressions;
- `totals:USER` is a hash from an experiment's key to the user's totals and when they began.

Each counter group is a hash at `nextpick:sheet:NAME`, where `sheet` is the stored word for a group.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson

from nextpick.data.events import now_micros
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
from nextpick.storage.redis.connection import script_command
from nextpick.storage.redis.factory import open_redis_connection

# The template of a script that runs `body` once for each row, and returns one reply for each.
# KEYS[1]: the prefix of the shard's keys. ARGV[1]: the rows as JSON, whose columns are `columns`.
# The rest of ARGV applies to all rows.
_PER_ROW_TEMPLATE = """#!lua flags={flags}
local shard = KEYS[1]
local function handle_row({columns})
{body}
end
local replies = {{}}
for i, row in ipairs(cjson.decode(ARGV[1])) do replies[i] = handle_row(unpack(row)) or false end
return replies
"""
ADD_IMPRESSIONS = _PER_ROW_TEMPLATE.format(
    flags="",
    columns="id, user, body",
    body="""
local retention_ms, oldest_kept_id = unpack(ARGV, 2)
redis.call('SET', shard .. 'list:' .. id, body, 'NX', 'PX', retention_ms)
if user == '' then return end
local shown_key = shard .. 'shown:' .. user
redis.call('ZADD', shown_key, 0, id)
redis.call('ZREMRANGEBYLEX', shown_key, '-', '(' .. oldest_kept_id)
redis.call('PEXPIRE', shown_key, retention_ms)
""",
)
GET_BY_IDS = _PER_ROW_TEMPLATE.format(
    flags="no-writes",
    columns="id",
    body="return redis.call('GET', shard .. 'list:' .. id)",
)
GET_IDS_BY_USER = _PER_ROW_TEMPLATE.format(
    flags="no-writes",
    columns="user",
    body="return redis.call('ZRANGE', shard .. 'shown:' .. user, 0, -1)",
)
FIND_LATEST = _PER_ROW_TEMPLATE.format(
    flags="no-writes",
    columns="user, item, variants, min_id, max_id",
    body=r"""
local is_variant = {}
for _, variant in ipairs(variants) do is_variant[variant] = true end
local function has_variant(body)
    for listed in string.gmatch(body, '[^\t]+') do
        if is_variant[listed] then return true end
    end
end
local limit = ARGV[2]
local shown_key = shard .. 'shown:' .. user
local ids = redis.call('ZREVRANGEBYLEX', shown_key, '[' .. max_id, '[' .. min_id, 'LIMIT', 0, limit)
for _, id in ipairs(ids) do
    local body = redis.call('GET', shard .. 'list:' .. id)
    if body and string.find(body, item, 1, true) then return body end
    if body and #variants > 0 and has_variant(body) then return body end
end
""",
)
FIND_BY_SCENARIO = _PER_ROW_TEMPLATE.format(
    flags="no-writes",
    columns="user, scenario, min_id, max_id",
    body="""
local limit, max_bodies = ARGV[2], tonumber(ARGV[3])
local shown_key = shard .. 'shown:' .. user
local ids = redis.call('ZREVRANGEBYLEX', shown_key, '[' .. max_id, '[' .. min_id, 'LIMIT', 0, limit)
local bodies = {}
for _, id in ipairs(ids) do
    local body = redis.call('GET', shard .. 'list:' .. id)
    if body and string.find(body, scenario, 1, true) then bodies[#bodies + 1] = body end
    if #bodies == max_bodies then break end
end
return bodies
""",
)
ADD_MARKS = _PER_ROW_TEMPLATE.format(
    flags="",
    columns="id, mark",
    body="""
local key = shard .. 'list:' .. id
local body = redis.call('GET', key)
if body and not string.find(body, mark, 1, true) then return redis.call('APPEND', key, mark) end
""",
)
# `delta` has the fields of UserTotals, so `delta[1]` is its number of lists.
ADD_TOTALS = _PER_ROW_TEMPLATE.format(
    flags="",
    columns="user, experiment, delta, time",
    body="""
local retention_ms = ARGV[2]
local key = shard .. 'totals:' .. user
local stored = redis.call('HGET', key, experiment)
local record = {totals = {}, since = time}
if stored then record = cjson.decode(stored) end
local had_joined = stored and tonumber(time) >= tonumber(record.since)
if delta[1] == 0 and not had_joined then return end
for i, amount in ipairs(delta) do record.totals[i] = (record.totals[i] or 0) + amount end
redis.call('HSET', key, experiment, cjson.encode(record))
redis.call('PEXPIRE', key, retention_ms)
return cjson.encode(record.totals)
""",
)
ERASE = _PER_ROW_TEMPLATE.format(
    flags="allow-oom",
    columns="user",
    body="""
local before_id, before_time = unpack(ARGV, 2)
local shown_key = shard .. 'shown:' .. user
for _, id in ipairs(redis.call('ZRANGEBYLEX', shown_key, '-', '(' .. before_id)) do
    redis.call('DEL', shard .. 'list:' .. id)
    redis.call('ZREM', shown_key, id)
end
local totals_key = shard .. 'totals:' .. user
for _, experiment in ipairs(redis.call('HKEYS', totals_key)) do
    local since = cjson.decode(redis.call('HGET', totals_key, experiment)).since
    if tonumber(since) < tonumber(before_time) then redis.call('HDEL', totals_key, experiment) end
end
""",
)

# KEYS: a counter group. ARGV: the amounts by key as JSON, and the retention in milliseconds.
ADD_COUNTS = """#!lua
for key, amount in pairs(cjson.decode(ARGV[1])) do
    redis.call('HINCRBYFLOAT', KEYS[1], key, amount)
end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


_ScriptRow = tuple[int, tuple[Any, ...]]
"""The shard and the columns of one row for a script that is made from _PER_ROW_TEMPLATE."""


class RedisImpressionStore(ImpressionStore):
    """An impression store in Redis or Redis Cluster.

    User hashes and times are sent as text, because Lua's numbers would round them.
    """

    def __init__(self, url: str, timeouts: StoreTimeouts, retention: Retention) -> None:
        self._connection = open_redis_connection(url, CircuitBreaker(timeouts))
        self._retention = retention
        self._impression_retention_ms = max(retention.impressions // 1000, 1)
        self._count_retention_ms = max(retention.counts // 1000, 1)

    def close(self) -> None:
        self._connection.close()

    def add(self, impressions: Sequence[Impression]) -> None:
        rows = [
            _request_row(impression.id, str(impression.user_hash or ""), impression.to_body())
            for impression in impressions
        ]
        oldest_kept_id = request_id_prefix(now_micros() - self._retention.impressions)
        self._run_per_row(ADD_IMPRESSIONS, rows, self._impression_retention_ms, oldest_kept_id)

    def get_by_ids(self, ids: Sequence[str]) -> list[Impression | None]:
        return _parse_bodies(self._run_per_row(GET_BY_IDS, map(_request_row, ids)))

    def find_latest(self, queries: Sequence[ImpressionQuery]) -> list[Impression | None]:
        rows = []
        for query in queries:
            min_id = request_id_prefix(query.since)
            max_id = request_id_prefix(query.until)
            item = encode_item(query.item)
            variants = [orjson.dumps(variant).decode() for variant in query.variants]
            rows.append(_user_row(query.user_hash, item, variants, min_id, max_id))
        return _parse_bodies(self._run_per_row(FIND_LATEST, rows, MAX_IMPRESSIONS_SEARCHED))

    def find_by_scenario(self, queries: Sequence[ScenarioQuery]) -> list[list[Impression]]:
        rows = []
        for query in queries:
            min_id = request_id_prefix(query.since)
            max_id = request_id_prefix(query.until)
            rows.append(_user_row(query.user_hash, query.encoded, min_id, max_id))
        limits = (MAX_IMPRESSIONS_SEARCHED, MAX_IMPRESSIONS_READ)
        replies = self._run_per_row(FIND_BY_SCENARIO, rows, *limits, quick=True)
        return [[Impression.from_body(body.decode()) for body in bodies] for bodies in replies]

    def get_by_users(self, user_hashes: Sequence[int]) -> list[Impression]:
        ids_by_user = self._run_per_row(GET_IDS_BY_USER, map(_user_row, user_hashes))
        ids = [request_id.decode() for user_ids in ids_by_user for request_id in user_ids]
        return [impression for impression in self.get_by_ids(ids) if impression is not None]

    def add_marks(self, marks: Sequence[tuple[str, str]]) -> list[bool]:
        rows = [_request_row(request_id, encode_mark(mark)) for request_id, mark in marks]
        return list(map(bool, self._run_per_row(ADD_MARKS, rows)))

    def add_totals(self, deltas: Mapping[tuple[int, str], TotalsDelta]) -> list[UserTotals | None]:
        rows = [
            _user_row(user_hash, experiment, tuple(delta.totals), str(delta.time))
            for (user_hash, experiment), delta in deltas.items()
        ]
        replies = self._run_per_row(ADD_TOTALS, rows, self._count_retention_ms)
        return [UserTotals._make(orjson.loads(reply)) if reply else None for reply in replies]

    def add_counts(self, counts: CounterGroups) -> None:
        self._connection.send(
            script_command(
                ADD_COUNTS, [_group_key(name)], orjson.dumps(amounts), self._count_retention_ms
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
        self._run_per_row(ERASE, map(_user_row, user_hashes), request_id_prefix(before), before)

    def remove_expired(self) -> None:
        """Do nothing: Redis expires the keys by itself."""

    def _run_per_row(
        self, script: str, rows: Iterable[_ScriptRow], *arguments: Any, quick: bool = False
    ) -> list[Any]:
        """Run a script once for each shard's rows, and return the replies in the rows' order."""
        columns_by_shard = defaultdict[int, list[tuple[Any, ...]]](list)
        row_shards = []
        for shard, columns in rows:
            columns_by_shard[shard].append(columns)
            row_shards.append(shard)
        commands = (
            script_command(script, [_shard_prefix(shard)], orjson.dumps(shard_rows), *arguments)
            for shard, shard_rows in columns_by_shard.items()
        )
        shard_replies = self._connection.send(commands, quick)
        replies_by_shard = dict(zip(columns_by_shard, map(iter, shard_replies), strict=True))
        return [next(replies_by_shard[shard]) for shard in row_shards]


def _request_row(request_id: str, *other_columns: Any) -> _ScriptRow:
    """Build a row that starts with a request ID, for that impression's shard."""
    shard = int(request_id[-SHARD_DIGITS:], 16) % SHARD_COUNT
    return shard, (request_id, *other_columns)


def _user_row(user_hash: int, *other_columns: Any) -> _ScriptRow:
    """Build a row that starts with a user's hash, for that user's shard."""
    return user_hash % SHARD_COUNT, (str(user_hash), *other_columns)


def _shard_prefix(shard: int) -> str:
    return f"nextpick:{{shelf{shard}}}:"


def _group_key(name: str) -> str:
    return f"nextpick:sheet:{name}"


def _parse_bodies(bodies: Iterable[bytes | None]) -> list[Impression | None]:
    return [Impression.from_body(body.decode()) if body else None for body in bodies]
