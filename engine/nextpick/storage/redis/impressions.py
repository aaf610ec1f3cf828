"""The journal in Redis, where everything expires by itself.

A batch is one script call for each shelf. A shelf's keys share a hash tag: `list:ID` has a list's
body, `shown:OWNER` the IDs of an owner's lists, and `totals:OWNER` their totals by experiment.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson

from nextpick.data.events import now_micros
from nextpick.storage.health import CircuitBreaker, StoreTimeouts
from nextpick.storage.impressions import (
    MAX_IMPRESSIONS_SEARCHED,
    SHARD_COUNT,
    CounterGroups,
    Impression,
    ImpressionQuery,
    ImpressionStore,
    Retention,
    TotalsDelta,
    UserTotals,
    encode_item,
    encode_mark,
    request_id_prefix,
)
from nextpick.storage.redis.connection import script_command
from nextpick.storage.redis.factory import open_redis_connection

# KEYS[1]: how the shelf's keys begin. ARGV[1]: JSON rows. Each of these gives a reply for one row.
FOR_EACH = """#!lua flags={flags}
local shelf = KEYS[1]
local function reply({row})
{body}
end
local replies = {{}}
for i, row in ipairs(cjson.decode(ARGV[1])) do replies[i] = reply(unpack(row)) or false end
return replies
"""
ADD = FOR_EACH.format(
    flags="",
    row="id, owner, body",
    body="""
redis.call('SET', shelf .. 'list:' .. id, body, 'PX', ARGV[2])
if owner == '' then return end
local shown = shelf .. 'shown:' .. owner
redis.call('ZADD', shown, 0, id)
redis.call('ZREMRANGEBYLEX', shown, '-', '(' .. ARGV[3])
redis.call('PEXPIRE', shown, ARGV[2])
""",
)
GET_BY_IDS = FOR_EACH.format(
    flags="no-writes", row="id", body="return redis.call('GET', shelf .. 'list:' .. id)"
)
GET_IDS_BY_USER = FOR_EACH.format(
    flags="no-writes",
    row="owner",
    body="return redis.call('ZRANGE', shelf .. 'shown:' .. owner, 0, -1)",
)
FIND_LATEST = FOR_EACH.format(
    flags="no-writes",
    row="owner, item, since, till",
    body="""
local shown = shelf .. 'shown:' .. owner
local ids = redis.call('ZREVRANGEBYLEX', shown, '[' .. till, '[' .. since, 'LIMIT', 0, ARGV[2])
for _, id in ipairs(ids) do
    local body = redis.call('GET', shelf .. 'list:' .. id)
    if body and string.find(body, item, 1, true) then return body end
end
""",
)
ADD_MARK = FOR_EACH.format(
    flags="",
    row="id, mark",
    body="""
local body = redis.call('GET', shelf .. 'list:' .. id)
if body and not string.find(body, mark, 1, true) then
    return redis.call('APPEND', shelf .. 'list:' .. id, mark)
end
""",
)
ADD_TOTALS = FOR_EACH.format(
    flags="",
    row="owner, experiment, totals, time",
    body="""
local key = shelf .. 'totals:' .. owner
local row = redis.call('HGET', key, experiment)
local held = row and cjson.decode(row) or {totals = {}, since = time}
if totals[1] == 0 and not (row and tonumber(time) >= tonumber(held.since)) then return end
for i, gain in ipairs(totals) do held.totals[i] = (held.totals[i] or 0) + gain end
redis.call('HSET', key, experiment, cjson.encode(held))
redis.call('PEXPIRE', key, ARGV[2])
return cjson.encode(held.totals)
""",
)
ERASE = FOR_EACH.format(
    flags="allow-oom",
    row="owner",
    body="""
local shown = shelf .. 'shown:' .. owner
for _, id in ipairs(redis.call('ZRANGEBYLEX', shown, '-', '(' .. ARGV[2])) do
    redis.call('DEL', shelf .. 'list:' .. id)
    redis.call('ZREM', shown, id)
end
local key = shelf .. 'totals:' .. owner
for _, experiment in ipairs(redis.call('HKEYS', key)) do
    local since = cjson.decode(redis.call('HGET', key, experiment)).since
    if tonumber(since) < tonumber(ARGV[3]) then redis.call('HDEL', key, experiment) end
end
""",
)
ADD_COUNTS = """#!lua
for key, gain in pairs(cjson.decode(ARGV[1])) do redis.call('HINCRBYFLOAT', KEYS[1], key, gain) end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


class RedisImpressionStore(ImpressionStore):
    """Lua would round owners and times, so they travel as text."""

    def __init__(self, url: str, timeouts: StoreTimeouts, retention: Retention) -> None:
        self._link, self._retention = (
            open_redis_connection(url, CircuitBreaker(timeouts)),
            retention,
        )
        self._list_ms, self._count_ms = (max(span // 1000, 1) for span in retention)

    def close(self) -> None:
        self._link.close()

    def add(self, impressions: Sequence[Impression]) -> None:
        rows = (
            (_shelf_of(each.id), each.id, str(each.user_hash or ""), each.to_body())
            for each in impressions
        )
        self._for_each(
            ADD, rows, self._list_ms, request_id_prefix(now_micros() - self._retention.impressions)
        )

    def get_by_ids(self, ids: Sequence[str]) -> list[Impression | None]:
        return _parsed(self._for_each(GET_BY_IDS, ((_shelf_of(id_), id_) for id_ in ids)))

    def find_latest(self, sought: Sequence[ImpressionQuery]) -> list[Impression | None]:
        rows = (
            (s.user_hash, str(s.user_hash), encode_item(s.item), *map(request_id_prefix, s[2:]))
            for s in sought
        )
        return _parsed(self._for_each(FIND_LATEST, rows, MAX_IMPRESSIONS_SEARCHED))

    def get_by_users(self, owners: Sequence[int]) -> list[Impression]:
        found = self._for_each(GET_IDS_BY_USER, ((owner, str(owner)) for owner in owners))
        return list(filter(None, self.get_by_ids([id_.decode() for ids in found for id_ in ids])))

    def add_marks(self, marks: Sequence[tuple[str, str]]) -> list[bool]:
        rows = ((_shelf_of(id_), id_, encode_mark(mark)) for id_, mark in marks)
        return list(map(bool, self._for_each(ADD_MARK, rows)))

    def add_totals(self, gains: Mapping[tuple[int, str], TotalsDelta]) -> list[UserTotals | None]:
        rows = (
            (owner, str(owner), key, tuple(gain.totals), str(gain.time))
            for (owner, key), gain in gains.items()
        )
        found = self._for_each(ADD_TOTALS, rows, self._count_ms)
        return [each and UserTotals._make(orjson.loads(each)) for each in found]

    def add_counts(self, counts: CounterGroups) -> None:
        self._link.send(
            script_command(ADD_COUNTS, [_sheet(name)], orjson.dumps(own), self._count_ms)
            for name, own in counts.items()
        )

    def read_counts(self, sheets: Sequence[str]) -> CounterGroups:
        found = self._link.send(("HGETALL", _sheet(name)) for name in sheets)
        return {
            name: {key.decode(): float(total) for key, total in own.items()}
            for name, own in zip(sheets, found, strict=True)
        }

    def erase(self, owners: Sequence[int], before: int) -> None:
        self._for_each(
            ERASE, ((owner, str(owner)) for owner in owners), request_id_prefix(before), before
        )

    def remove_expired(self) -> None:
        """Redis does this."""

    def _for_each(self, text: str, rows: Iterable[tuple[Any, ...]], *arguments: Any) -> list[Any]:
        """Each row begins with a number that names its shelf. The replies keep their order."""
        shelves = defaultdict[int, dict[int, tuple[Any, ...]]](dict)
        for place, row in enumerate(rows):
            shelves[row[0] % SHARD_COUNT][place] = row[1:]
        found = self._link.send(
            script_command(
                text, [f"nextpick:{{shelf{at}}}:"], orjson.dumps([*own.values()]), *arguments
            )
            for at, own in shelves.items()
        )
        replies: dict[int, Any] = {}
        for own, some in zip(shelves.values(), found, strict=True):
            replies |= zip(own, some, strict=True)
        return [replies[place] for place in range(len(replies))]


def _shelf_of(request_id: str) -> int:
    return int(request_id[-2:], 16)


def _sheet(name: str) -> str:
    return f"nextpick:sheet:{name}"


def _parsed(bodies: Iterable[bytes | None]) -> list[Impression | None]:
    return [Impression.from_body(body.decode()) if body else None for body in bodies]
