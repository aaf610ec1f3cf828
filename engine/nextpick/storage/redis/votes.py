"""Votes in the Redis store.

All votes are members of one sorted set, which orders them as text. A member is the user's hash in
16 hexadecimal digits, the item as a JSON string, and the time. A second sorted set has the same
members, scored by the position at which they were written. The counts are stored like the feed,
with the item as the key and "total time voters" as the body.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import orjson

from nextpick.data.events import SECOND
from nextpick.storage.redis.connection import RedisConnection
from nextpick.storage.redis.scripts import METADATA_KEY, READ_FEED_PAGE
from nextpick.storage.votes import VOTE_BATCH_SIZE, Vote, VoteCount, VotePage, VoteStore

VOTE_COUNT_KEYS = ("nextpick:{shared}:vote-counts", "nextpick:{shared}:vote-counts-bodies")
VOTES_KEY = "nextpick:{shared}:votes"
VOTE_LOG_KEY = "nextpick:{shared}:vote-log"
USER_DIGITS = 16

# The template of the scripts that change votes, and then write the counts that have changed.
# `change_vote` is the code for one vote. KEYS: VOTE_COUNT_KEYS, VOTES_KEY, VOTE_LOG_KEY and
# METADATA_KEY.
# ARGV: the half-life, and then for each vote its prefix (its member without the time), item and
# time. `update_count` adds a vote to its item's count if `sign` is 1, and subtracts it if -1.
_CHANGE_VOTES_TEMPLATE = """#!lua flags={flags}
local order_key, bodies_key, votes_key, log_key, metadata_key = unpack(KEYS)
local half_life = tonumber(ARGV[1])
local seconds, microseconds = unpack(redis.call('TIME'))
local last_position = tonumber(redis.call('HGET', metadata_key, 'vote position') or 0)
local position = math.max(seconds * 1000000 + microseconds, last_position)
local counts = {{}}
local changed_items = {{}}

local function update_count(item, time, sign)
    if not counts[item] then
        local body = redis.call('HGET', bodies_key, item) or ('0 ' .. time .. ' 0')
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
    local prefix, item, time = unpack(ARGV, i, i + 2)
{change_vote}
end

for _, item in ipairs(changed_items) do
    local count = counts[item]
    local body = '0 0 0'
    if count.voters > 0 then
        body = string.format('%.17g %d %d', math.max(count.total, 0), count.time, count.voters)
    end
    position = position + 1
    redis.call('ZADD', order_key, position, item)
    redis.call('HSET', bodies_key, item, body)
end
redis.call('HSET', metadata_key, 'vote position', position)
"""

# '~' sorts after any time, so the range finds the user's earlier vote on the item, if there is one.
ADD_VOTES = _CHANGE_VOTES_TEMPLATE.format(
    flags="",
    change_vote="""
    local stored = redis.call('ZRANGE', votes_key, '(' .. prefix, '(' .. prefix .. '~', 'BYLEX')[1]
    local stored_time = stored and string.sub(stored, #prefix + 1)
    if not stored or tonumber(stored_time) < tonumber(time) then
        redis.call('ZADD', votes_key, 0, prefix .. time)
        position = position + 1
        redis.call('ZADD', log_key, position, prefix .. time)
        update_count(item, time, 1)
        if stored then
            redis.call('ZREM', votes_key, stored)
            redis.call('ZREM', log_key, stored)
            update_count(item, stored_time, -1)
        end
    end
""",
)
REMOVE_VOTES = _CHANGE_VOTES_TEMPLATE.format(
    flags="allow-oom",
    change_vote="""
    if redis.call('ZREM', votes_key, prefix .. time) == 1 then
        redis.call('ZREM', log_key, prefix .. time)
        update_count(item, time, -1)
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

# KEYS: VOTE_LOG_KEY. ARGV: a position, and the limit on members. It returns the members after that
# position, and the last one's position.
READ_VOTE_PAGE = """#!lua flags=no-writes
local members = redis.call(
    'ZRANGE', KEYS[1], '(' .. ARGV[1], '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[2]
)
if #members == 0 then return {members, 0} end
return {members, tonumber(redis.call('ZSCORE', KEYS[1], members[#members]))}
"""

# KEYS: VOTE_LOG_KEY. ARGV: a count. It returns the position of the vote before that many, or 0.
READ_EARLIER_POSITION = """#!lua flags=no-writes
local member = redis.call('ZRANGE', KEYS[1], ARGV[1], ARGV[1], 'REV')[1]
return member and tonumber(redis.call('ZSCORE', KEYS[1], member)) or 0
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
        digits = _user_digits(user)
        batches = self._read_range(low=b"(" + digits, high=b"(" + digits + b"~")
        return list(chain.from_iterable(batches))

    def iter_batches(self) -> Iterator[list[Vote]]:
        return self._read_range(low=b"-", high=b"+")

    def read_page(self, after: int) -> VotePage:
        members, position = self._connection.run_script(
            READ_VOTE_PAGE, [VOTE_LOG_KEY], after, VOTE_BATCH_SIZE
        )
        return VotePage(list(map(_parse_vote, members)), position or after)

    def position_before_latest(self, count: int) -> int:
        return int(self._connection.run_script(READ_EARLIER_POSITION, [VOTE_LOG_KEY], count))

    def _read_range(self, low: bytes, high: bytes) -> Iterator[list[Vote]]:
        """Yield the votes between two bounds in the syntax of ZRANGE BYLEX, in batches."""
        while True:
            members = self._connection.run_script(
                READ_VOTES, [VOTES_KEY], low, high, VOTE_BATCH_SIZE
            )
            if not members:
                return
            yield list(map(_parse_vote, members))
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
        self._change_votes(REMOVE_VOTES, votes)

    def _change_votes(self, script: str, votes: Sequence[Vote]) -> None:
        arguments: list[bytes | str | int] = []
        for vote in votes:
            member_prefix = _user_digits(vote.user) + orjson.dumps(vote.item)
            arguments += (member_prefix, vote.item, vote.time)
        keys = (*VOTE_COUNT_KEYS, VOTES_KEY, VOTE_LOG_KEY, METADATA_KEY)
        self._connection.run_script(script, keys, self._half_life, *arguments)


def _user_digits(user_hash: int) -> bytes:
    return user_hash.to_bytes(8, signed=True).hex().encode()


def _parse_vote(member: bytes) -> Vote:
    user_bytes = bytes.fromhex(member[:USER_DIGITS].decode())
    item_end = member.rindex(b'"') + 1
    return Vote(
        user=int.from_bytes(user_bytes, signed=True),
        item=orjson.loads(member[USER_DIGITS:item_end]),
        time=int(member[item_end:]),
    )
