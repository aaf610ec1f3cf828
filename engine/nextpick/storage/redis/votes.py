"""Votes in the Redis store.

All votes are members of one sorted set, which orders them as text. A member is the vote's fields
as a JSON array, so a user's votes are neighbours. A second sorted set has the same
members, scored by the position at which they were written. The counts are stored like the feed,
with the item as the key and "total time voters" as the body.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import orjson

from nextpick.data.events import SECOND
from nextpick.storage.redis.connection import RedisConnection
from nextpick.storage.redis.scripts import METADATA_KEY, READ_FEED_PAGE
from nextpick.storage.votes import (
    VOTE_BATCH_SIZE,
    Vote,
    VoteCount,
    VotePage,
    VoteStore,
    parse_votes,
)

VOTE_COUNT_KEYS = ("nextpick:{shared}:vote-counts", "nextpick:{shared}:vote-counts-bodies")
VOTES_KEY = "nextpick:{shared}:votes"
VOTE_LOG_KEY = "nextpick:{shared}:vote-log"

# The template of the scripts that change votes, and then write the counts that have changed.
# `change_vote` is the code for one vote. KEYS: VOTE_COUNT_KEYS, VOTES_KEY, VOTE_LOG_KEY and
# METADATA_KEY.
# ARGV: the half-life, and then for each vote its item, and its member in two parts. The prefix has
# the user and the item, and the suffix has the rest.
# `update_count` adds a vote to its item's count if `sign` is 1, and subtracts it if -1.
# Each call from Lua to Redis has a fixed cost, so the writes are collected and made together.
_CHANGE_VOTES_TEMPLATE = """#!lua flags={flags}
local order_key, bodies_key, votes_key, log_key, metadata_key = unpack(KEYS)
local half_life = tonumber(ARGV[1])
local seconds, microseconds = unpack(redis.call('TIME'))
local last_position = tonumber(redis.call('HGET', metadata_key, 'vote position') or 0)
local position = math.max(seconds * 1000000 + microseconds, last_position)
local counts = {{}}
local changed_items = {{}}

local new_votes = {{}}
local new_log_entries = {{}}
local old_members = {{}}

local function append_pair(list, first, second)
    list[#list + 1] = first
    list[#list + 1] = second
end

local function write_all(command, key, arguments)
    if #arguments > 0 then redis.call(command, key, unpack(arguments)) end
end

local function parse_suffix(suffix)
    local time, flag = string.match(suffix, '^(%-?%d+),(%a+)')
    return tonumber(time), flag == 'true'
end

local function update_count(item, suffix, sign)
    local time, is_retraction = parse_suffix(suffix)
    if is_retraction then return end
    if not counts[item] then
        local body = redis.call('HGET', bodies_key, item) or string.format('0 %d 0', time)
        local total, latest, voters = string.match(body, '(%S+) (%S+) (%S+)')
        counts[item] = {{total = total + 0, time = latest + 0, voters = voters + 0}}
        changed_items[#changed_items + 1] = item
    end
    local count = counts[item]
    local latest = math.max(count.time, time)
    local decayed_total = count.total * 0.5 ^ ((latest - count.time) / half_life)
    local decayed_vote = 0.5 ^ ((latest - time) / half_life)
    count.total = decayed_total + sign * decayed_vote
    count.time = latest
    count.voters = count.voters + sign
end

for i = 2, #ARGV, 3 do
    local item, prefix, suffix = unpack(ARGV, i, i + 2)
{change_vote}
end

local count_positions = {{}}
local count_bodies = {{}}
for _, item in ipairs(changed_items) do
    local count = counts[item]
    local body = '0 0 0'
    if count.voters > 0 then
        body = string.format('%.17g %d %d', math.max(count.total, 0), count.time, count.voters)
    end
    position = position + 1
    append_pair(count_positions, position, item)
    append_pair(count_bodies, item, body)
end
write_all('ZADD', votes_key, new_votes)
write_all('ZADD', log_key, new_log_entries)
write_all('ZREM', votes_key, old_members)
write_all('ZREM', log_key, old_members)
write_all('ZADD', order_key, count_positions)
write_all('HSET', bodies_key, count_bodies)
redis.call('HSET', metadata_key, 'vote position', position)
"""

# '~' sorts after any time, so the range finds the user's earlier vote on the item, if there is one.
ADD_VOTES = _CHANGE_VOTES_TEMPLATE.format(
    flags="",
    change_vote="""
    local stored = redis.call('ZRANGE', votes_key, '(' .. prefix, '(' .. prefix .. '~', 'BYLEX')[1]
    local is_later = true
    if stored then
        local stored_suffix = string.sub(stored, #prefix + 1)
        local stored_time, was_retraction = parse_suffix(stored_suffix)
        local time, is_retraction = parse_suffix(suffix)
        local wins_tie = is_retraction and not was_retraction
        is_later = time > stored_time or (time == stored_time and wins_tie)
    end
    if is_later then
        local member = prefix .. suffix
        position = position + 1
        append_pair(new_votes, '0', member)
        append_pair(new_log_entries, position, member)
        update_count(item, suffix, 1)
        if stored then
            old_members[#old_members + 1] = stored
            update_count(item, string.sub(stored, #prefix + 1), -1)
        end
    end
""",
)
REMOVE_VOTES = _CHANGE_VOTES_TEMPLATE.format(
    flags="allow-oom",
    change_vote="""
    if redis.call('ZREM', votes_key, prefix .. suffix) == 1 then
        redis.call('ZREM', log_key, prefix .. suffix)
        update_count(item, suffix, -1)
    end
""",
)

# Deletes the counts that are still empty: an item may have gained a voter since it was read.
# KEYS: VOTE_COUNT_KEYS. ARGV: items.
DROP_EMPTY_COUNTS = """#!lua flags=allow-oom
local order_key, bodies_key = unpack(KEYS)
for _, item in ipairs(ARGV) do
    if redis.call('HGET', bodies_key, item) == '0 0 0' then
        redis.call('ZREM', order_key, item)
        redis.call('HDEL', bodies_key, item)
    end
end
"""

# KEYS: VOTES_KEY. ARGV: the lower and upper bounds, and the limit on members.
READ_VOTES = """#!lua flags=no-writes
return redis.call('ZRANGE', KEYS[1], ARGV[1], ARGV[2], 'BYLEX', 'LIMIT', 0, ARGV[3])
"""

# KEYS: VOTE_LOG_KEY. ARGV: the two bounds of ZRANGE BYSCORE, the limit on members, and REV to read
# backwards. It returns the members as one JSON array, and the position of the last one read, or 0.
READ_VOTE_PAGE = """#!lua flags=no-writes
local members = redis.call(
    'ZRANGE', KEYS[1], ARGV[1], ARGV[2], 'BYSCORE', 'LIMIT', 0, unpack(ARGV, 3)
)
if #members == 0 then return {'[]', 0} end
local position = tonumber(redis.call('ZSCORE', KEYS[1], members[#members]))
return {'[' .. table.concat(members, ',') .. ']', position}
"""

# A script goes to the node that has its key, while a bare TIME could go to any node of a cluster.
READ_CLOCK = """#!lua flags=no-writes
return redis.call('TIME')
"""


class RedisVoteStore(VoteStore):
    """Votes and their counts in Redis, where one script changes both atomically."""

    def __init__(self, connection: RedisConnection, half_life: float) -> None:
        self._connection = connection
        self._half_life = half_life

    def now(self) -> int:
        seconds, microseconds = self._connection.run_script(READ_CLOCK, [VOTES_KEY])
        return int(seconds) * SECOND + int(microseconds)

    def is_complete(self) -> bool:
        (flag,) = self._connection.send([("HGET", METADATA_KEY, "votes complete")])
        return bool(flag)

    def mark_complete(self) -> None:
        self._connection.send([("HSET", METADATA_KEY, "votes complete", 1)])

    def drop_empty_counts(self) -> None:
        items = [count.item for count in self.counts() if not count.voters]
        for start in range(0, len(items), VOTE_BATCH_SIZE):
            batch = items[start : start + VOTE_BATCH_SIZE]
            self._connection.run_script(DROP_EMPTY_COUNTS, VOTE_COUNT_KEYS, *batch)

    def get_by_user(self, user: int) -> list[Vote]:
        prefix = b"[%d," % user
        batches = self._read_range(low=b"(" + prefix, high=b"(" + prefix + b"~")
        return list(chain.from_iterable(batches))

    def iter_batches(self) -> Iterator[list[Vote]]:
        return self._read_range(low=b"-", high=b"+")

    def read_page(self, after: int) -> VotePage:
        votes, position = self._read_log(f"({after}", "+inf", VOTE_BATCH_SIZE)
        return VotePage(votes, position or after)

    def read_last_page(self, after: int, until: int) -> VotePage:
        votes, position = self._read_log(until, f"({after}", VOTE_BATCH_SIZE, "REV")
        return VotePage(votes[::-1], position - 1 if votes else after)

    def latest_position(self) -> int:
        _, position = self._read_log("+inf", "-inf", 1, "REV")
        return position

    def _read_log(self, *arguments: int | str) -> tuple[list[Vote], int]:
        votes_json, position = self._connection.run_script(
            READ_VOTE_PAGE, [VOTE_LOG_KEY], *arguments
        )
        return parse_votes(orjson.loads(votes_json)), position

    def _read_range(self, low: bytes, high: bytes) -> Iterator[list[Vote]]:
        """Yield the votes between two bounds in the syntax of ZRANGE BYLEX, in batches."""
        while True:
            members = self._connection.run_script(
                READ_VOTES, [VOTES_KEY], low, high, VOTE_BATCH_SIZE
            )
            if not members:
                return
            yield parse_votes(map(orjson.loads, members))
            low = b"(" + members[-1]

    def _read_count_batch(self, after: int) -> list[VoteCount]:
        rows = self._connection.run_script(READ_FEED_PAGE, VOTE_COUNT_KEYS, after, VOTE_BATCH_SIZE)
        counts = []
        for position, item, body in rows:
            total, time, voters = body.split()
            counts.append(VoteCount(position, item.decode(), float(total), int(time), int(voters)))
        return counts

    def _add_batch(self, votes: Sequence[Vote]) -> None:
        self._change_votes(ADD_VOTES, votes)

    def _remove_batch(self, votes: Sequence[Vote]) -> None:
        self._change_votes(REMOVE_VOTES, votes, replicated=True)

    def _change_votes(self, script: str, votes: Sequence[Vote], replicated: bool = False) -> None:
        arguments: list[bytes] = []
        for vote in votes:
            prefix = b"[%d,%b," % (vote.user, orjson.dumps(vote.item))
            suffix = orjson.dumps((vote.time, vote.is_retraction, vote.context))[1:]
            arguments += (vote.item.encode(), prefix, suffix)
        keys = (*VOTE_COUNT_KEYS, VOTES_KEY, VOTE_LOG_KEY, METADATA_KEY)
        self._connection.run_script(
            script, keys, self._half_life, *arguments, replicated=replicated
        )
