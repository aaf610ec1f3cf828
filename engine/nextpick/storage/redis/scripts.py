"""The Redis store's Lua scripts. Each touches one user's keys or the shared ones, never both.

A first line of `#!lua` makes a full Redis refuse a whole script rather than part of it.
"""

METADATA_KEY = "nextpick:{shared}:facts"
"""A hash of what the store knows of itself, such as its identity."""

ARRIVAL_DIGITS = 12
FENCE_SECONDS = 7 * 86_400

# KEYS: a user's events (a sorted set, scored by time) and their IDs (a hash from ID to fingerprint,
# whose empty field counts arrivals). Members of equal score sort as text, so the arrival number in
# front keeps their order. A merged event whose ID is taken is filed under a field of its own.
_EVENTS = f"""
local function append(time, json)
    local arrival = string.format('%0{ARRIVAL_DIGITS}d', redis.call('HINCRBY', KEYS[2], '', 1))
    redis.call('ZADD', KEYS[1], time, arrival .. json)
end
local function clash_field(fingerprint) return '\\255' .. fingerprint end
"""

# ARGV: ID, fingerprint, time and JSON for each event. Returns the places of the new ones.
ADD_EVENTS = f"""#!lua{_EVENTS}
local added = {{}}
for i = 1, #ARGV, 4 do
    if redis.call('HSETNX', KEYS[2], ARGV[i], ARGV[i + 1]) == 1 then
        append(ARGV[i + 2], ARGV[i + 3])
        added[#added + 1] = (i - 1) / 4
    end
end
return added
"""

# ARGV: as for ADD_EVENTS.
RESTORE_EVENTS = f"""#!lua{_EVENTS}
for i = 1, #ARGV, 4 do
    if redis.call('HSETNX', KEYS[2], ARGV[i], ARGV[i + 1]) == 0 then
        redis.call('HSET', KEYS[2], clash_field(ARGV[i + 1]), ARGV[i + 1])
    end
    append(ARGV[i + 2], ARGV[i + 3])
end
"""

# KEYS[3]: the user's hash. ARGV: the most events or 0, then any earlier count of arrivals and last
# member. If as many members follow that one as have arrived since, they are all that is new.
READ_USER = """#!lua flags=no-writes
local arrivals = tonumber(redis.call('HGET', KEYS[2], '') or 0)
local attributes = redis.call('HGET', KEYS[3], 'attributes') or ''
local most, new = tonumber(ARGV[1]), arrivals - tonumber(ARGV[2] or arrivals + 1)
if new >= 0 and (new < most or most == 0) then
    local members = redis.call('ZRANGE', KEYS[1], -new - 1, -1)
    if #members == new + 1 and table.remove(members, 1) == ARGV[3] then
        return {1, arrivals, attributes, members}
    end
end
return {0, arrivals, attributes, redis.call('ZRANGE', KEYS[1], 0 - most, -1)}
"""

# Any worker may finish a move, and one may be late with a step that another has long since made.
# KEYS[3] is the user's hash. KEYS[4] has the positions of the last moves made from and into them,
# and ARGV[1] is this move's.
_FENCE = f"""
local function is_first(step)
    if tonumber(redis.call('HGET', KEYS[4], step) or 0) >= tonumber(ARGV[1]) then return false end
    redis.call('HSET', KEYS[4], step, ARGV[1])
    redis.call('EXPIRE', KEYS[4], {FENCE_SECONDS})
    return true
end
"""

# Empties a user. In a merge, KEYS[5] and KEYS[6] hold their events and their hash on the way.
DETACH_USER = f"""#!lua flags=allow-oom{_FENCE}
if not is_first('left') then return end
for held, on_the_way in pairs({{[1] = KEYS[5], [3] = KEYS[6]}}) do
    if redis.call('EXISTS', KEYS[held]) == 1 then redis.call('RENAME', KEYS[held], on_the_way) end
end
redis.call('DEL', KEYS[1], KEYS[2], KEYS[3])
"""

# ARGV: the position, the user's ID, attributes or '', and then as for ADD_EVENTS.
MERGE_INTO_USER = f"""#!lua{_EVENTS}{_FENCE}
if not is_first('arrived') then return end
redis.call('HSET', KEYS[3], 'id', ARGV[2])
if ARGV[3] ~= '' then redis.call('HSETNX', KEYS[3], 'attributes', ARGV[3]) end
for i = 4, #ARGV, 4 do
    local held, clash = redis.call('HGET', KEYS[2], ARGV[i]), clash_field(ARGV[i + 1])
    if held ~= ARGV[i + 1] and redis.call('HEXISTS', KEYS[2], clash) == 0 then
        redis.call('HSET', KEYS[2], held and clash or ARGV[i], ARGV[i + 1])
        append(ARGV[i + 2], ARGV[i + 3])
    end
end
"""

# ARGV: ID, fingerprint and member for each event.
REMOVE_EVENTS = f"""#!lua flags=allow-oom{_EVENTS}
for i = 1, #ARGV, 3 do
    redis.call('ZREM', KEYS[1], ARGV[i + 2])
    local own = redis.call('HGET', KEYS[2], ARGV[i]) == ARGV[i + 1]
    redis.call('HDEL', KEYS[2], own and ARGV[i] or clash_field(ARGV[i + 1]))
end
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('DEL', KEYS[2]) end
"""

# KEYS: a feed's order (a sorted set of keys, scored by position) and its bodies (a hash).
_FEED = """
local clock, last = redis.call('TIME'), redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2]
local position = math.max(clock[1] * 1000000 + clock[2] - 1, tonumber(last or 0))
local function write(key, body)
    position = position + 1
    redis.call('ZADD', KEYS[1], position, key)
    redis.call('HSET', KEYS[2], key, body)
end
"""

# ARGV: the expected position, key and body for each change.
WRITE_CHANGES = f"""#!lua{_FEED}
for i = 1, #ARGV, 3 do
    if tonumber(redis.call('ZSCORE', KEYS[1], ARGV[i + 1]) or 0) ~= tonumber(ARGV[i]) then
        return 0
    end
end
for i = 1, #ARGV, 3 do write(ARGV[i + 1], ARGV[i + 2]) end
return 1
"""

# KEYS[3]: FACTS. ARGV: the position, key and body for each change.
RESTORE_CHANGES = """#!lua
for i = 1, #ARGV, 3 do
    if redis.call('ZADD', KEYS[1], 'GT', 'CH', ARGV[i], ARGV[i + 1]) == 1 then
        redis.call('HSET', KEYS[2], ARGV[i + 1], ARGV[i + 2])
        redis.call('HINCRBY', KEYS[3], 'restores', 1)
    end
end
"""

# KEYS[3]: the unfinished moves, by position. ARGV: the entry's key and body, and the move.
RECORD_IDENTITY_CHANGE = f"""#!lua{_FEED}
write(ARGV[1], ARGV[2])
redis.call('HSET', KEYS[3], string.format('%d', position), ARGV[3])
"""

# ARGV: a position, and the most entries to give. Returns position, key and body for each.
READ_PAGE = """#!lua flags=no-writes
local found = redis.call(
    'ZRANGE', KEYS[1], '(' .. ARGV[1], '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[2], 'WITHSCORES'
)
local page = {}
for i = 1, #found, 2 do
    page[#page + 1] = {tonumber(found[i + 1]), found[i], redis.call('HGET', KEYS[2], found[i])}
end
return page
"""

# ARGV: keys. Returns as READ_PAGE.
READ_KEYS = """#!lua flags=no-writes
local page = {}
for _, key in ipairs(ARGV) do
    local position = redis.call('ZSCORE', KEYS[1], key)
    if position then
        page[#page + 1] = {tonumber(position), key, redis.call('HGET', KEYS[2], key)}
    end
end
return page
"""
