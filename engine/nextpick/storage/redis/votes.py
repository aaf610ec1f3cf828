"""Votes in the Redis store.

All votes are members of one sorted set, which orders them as text. A member is the user in 16
hexadecimal digits, the item as a JSON string, and the time. The counts are a feed, whose bodies are
"total time voters".
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import orjson

from nextpick.data.events import SECOND
from nextpick.storage.redis.connection import RedisConnection
from nextpick.storage.redis.scripts import METADATA_KEY, READ_PAGE
from nextpick.storage.votes import VOTE_BATCH_SIZE, Vote, VoteCount, VoteStore

VOTE_COUNT_KEYS = ("nextpick:{shared}:vote-counts", "nextpick:{shared}:vote-counts-bodies")
VOTES_KEY = "nextpick:{shared}:votes"
USER_DIGITS = 16

# KEYS: COUNTS, VOTES and FACTS. ARGV: the half-life, then the start of each vote's member, its item
# and its time.
_CHANGE_VOTES = """#!lua flags={flags}
local half_life = tonumber(ARGV[1])
local clock = redis.call('TIME')
local last = tonumber(redis.call('HGET', KEYS[4], 'vote position') or 0)
local position = math.max(clock[1] * 1000000 + clock[2], last)
local counts, changed = {{}}, {{}}

local function count(item, time, sign)
    if not counts[item] then
        local body = redis.call('HGET', KEYS[2], item) or ('0 ' .. time .. ' 0')
        local total, latest, voters = string.match(body, '(%S+) (%S+) (%S+)')
        counts[item] = {{total = total + 0, time = latest + 0, voters = voters + 0}}
        changed[#changed + 1] = item
    end
    local held = counts[item]
    local latest = math.max(held.time, time)
    held.total = held.total * 0.5 ^ ((latest - held.time) / half_life)
        + sign * 0.5 ^ ((latest - time) / half_life)
    held.time = latest
    held.voters = held.voters + sign
end

for i = 2, #ARGV, 3 do
    local start, item, time = ARGV[i], ARGV[i + 1], ARGV[i + 2]
{change}
end

for _, item in ipairs(changed) do
    local held, body = counts[item], '0 0 0'
    if held.voters > 0 then
        body = string.format('%.17g %d %d', math.max(held.total, 0), held.time, held.voters)
    end
    position = position + 1
    redis.call('ZADD', KEYS[1], position, item)
    redis.call('HSET', KEYS[2], item, body)
end
redis.call('HSET', KEYS[4], 'vote position', position)
"""
ADD_VOTES = _CHANGE_VOTES.format(
    flags="",
    change="""
    local held = redis.call('ZRANGE', KEYS[3], '(' .. start, '(' .. start .. '~', 'BYLEX')[1]
    local held_time = held and string.sub(held, #start + 1)
    if not held or tonumber(held_time) < tonumber(time) then
        redis.call('ZADD', KEYS[3], 0, start .. time)
        count(item, time, 1)
        if held then
            redis.call('ZREM', KEYS[3], held)
            count(item, held_time, -1)
        end
    end
""",
)
REMOVE_VOTES = _CHANGE_VOTES.format(
    flags="allow-oom",
    change="if redis.call('ZREM', KEYS[3], start .. time) == 1 then count(item, time, -1) end",
)

# KEYS: COUNTS. ARGV: items, of which some may have gained a voter since they were read.
DROP_EMPTY = """#!lua flags=allow-oom
for _, item in ipairs(ARGV) do
    if redis.call('HGET', KEYS[2], item) == '0 0 0' then
        redis.call('ZREM', KEYS[1], item)
        redis.call('HDEL', KEYS[2], item)
    end
end
"""

# KEYS: VOTES. ARGV: the bounds, and the most members to give.
READ_VOTES = """#!lua flags=no-writes
return redis.call('ZRANGE', KEYS[1], ARGV[1], ARGV[2], 'BYLEX', 'LIMIT', 0, ARGV[3])
"""

# A script goes to the node of its key, and a bare TIME to any node of a cluster.
READ_CLOCK = """#!lua flags=no-writes
return redis.call('TIME')
"""


class RedisVoteStore(VoteStore):
    def __init__(self, connection: RedisConnection, half_life: float) -> None:
        self._link = connection
        self._half_life = half_life

    def now(self) -> int:
        seconds, microseconds = self._link.run_script(READ_CLOCK, [VOTES_KEY])
        return int(seconds) * SECOND + int(microseconds)

    def is_complete(self) -> bool:
        return bool(self._link.send([("HGET", METADATA_KEY, "votes complete")])[0])

    def mark_complete(self) -> None:
        self._link.send([("HSET", METADATA_KEY, "votes complete", 1)])

    def drop_empty_counts(self) -> None:
        empty = [count.item for count in self.counts() if not count.voters]
        for start in range(0, len(empty), VOTE_BATCH_SIZE):
            self._link.run_script(
                DROP_EMPTY, VOTE_COUNT_KEYS, *empty[start : start + VOTE_BATCH_SIZE]
            )

    def get_by_user(self, user: int) -> list[Vote]:
        digits = _user_digits(user)
        return list(chain.from_iterable(self._between(b"(" + digits, b"(" + digits + b"~")))

    def iter_batches(self) -> Iterator[list[Vote]]:
        return self._between(b"-", b"+")

    def _between(self, low: bytes, high: bytes) -> Iterator[list[Vote]]:
        while members := self._link.run_script(READ_VOTES, [VOTES_KEY], low, high, VOTE_BATCH_SIZE):
            yield list(map(_parse_vote, members))
            low = b"(" + members[-1]

    def _count_batch(self, after: int) -> list[VoteCount]:
        counts = []
        for position, item, body in self._link.run_script(
            READ_PAGE, VOTE_COUNT_KEYS, after, VOTE_BATCH_SIZE
        ):
            total, time, voters = body.split()
            counts.append(VoteCount(position, item.decode(), float(total), int(time), int(voters)))
        return counts

    def _add_batch(self, votes: Sequence[Vote]) -> None:
        self._change(ADD_VOTES, votes)

    def _remove_batch(self, votes: Sequence[Vote]) -> None:
        self._change(REMOVE_VOTES, votes)

    def _change(self, script: str, votes: Sequence[Vote]) -> None:
        arguments = chain.from_iterable(
            (_user_digits(vote.user) + orjson.dumps(vote.item), vote.item, vote.time)
            for vote in votes
        )
        self._link.run_script(
            script, (*VOTE_COUNT_KEYS, VOTES_KEY, METADATA_KEY), self._half_life, *arguments
        )


def _user_digits(user: int) -> bytes:
    return user.to_bytes(8, signed=True).hex().encode()


def _parse_vote(member: bytes) -> Vote:
    user = int.from_bytes(bytes.fromhex(member[:USER_DIGITS].decode()), signed=True)
    end_of_item = member.rindex(b'"') + 1
    return Vote(user, orjson.loads(member[USER_DIGITS:end_of_item]), int(member[end_of_item:]))
