"""The Redis store's Lua scripts. Each touches one user's keys or the shared ones, never both.

A first line of `#!lua` makes a Redis that is out of memory refuse a whole script, and not part of
it. A script's text is sent with every call, so the explanations are in Python comments.

A script touches only the keys in its KEYS, as a cluster requires. It does not touch a key that it
may have deleted, because that is an error while the slot is moving. A script that finds its work
done still writes something, for the reason that `nextpick.storage.redis.replicas` gives.

A user has these keys:

- `events`: a sorted set, scored by time. A member is an arrival number and then the event as JSON.
  Members of equal score sort as text, so the arrival number keeps them in order.
- `ids`: a hash from event ID to fingerprint. Its field with an empty name counts arrivals. An event
  that a merge brought, and whose ID was taken, is filed under a "clash field" made from its
  fingerprint.
- `user`: a hash with the user's `id` and `attributes`.
- `moved`: a hash with the feed positions of the last identity changes from the user (`left`) and
  into the user (`arrived`).

A feed is two keys: a sorted set of the entries' keys, scored by position, and a hash of bodies.
"""

METADATA_KEY = "nextpick:{shared}:facts"
"""A hash of the store's metadata: `identity`, `restores`, `vote position` and `votes complete`."""

ARRIVAL_DIGITS = 12
"""The width of the arrival number that starts each member of a user's `events`."""

FENCE_SECONDS = 7 * 86_400
"""How long a user's `moved` hash is kept."""

# The start of scripts whose KEYS[1] and KEYS[2] are a user's `events` and `ids`.
_EVENT_HELPERS = f"""
local events_key = KEYS[1]
local ids_key = KEYS[2]
local function append_event(time, json)
    local arrival = redis.call('HINCRBY', ids_key, '', 1)
    redis.call('ZADD', events_key, time, string.format('%0{ARRIVAL_DIGITS}d', arrival) .. json)
end
local function clash_field(fingerprint) return '\\255' .. fingerprint end
"""

# Adds the events whose IDs are new, and returns their indices, counted from 0.
# KEYS: `events`, `ids`. ARGV: the ID, fingerprint, time and JSON of each event.
ADD_EVENTS = f"""#!lua{_EVENT_HELPERS}
local added = {{}}
for i = 1, #ARGV, 4 do
    local id, fingerprint, time, json = unpack(ARGV, i, i + 3)
    if redis.call('HSETNX', ids_key, id, fingerprint) == 1 then
        append_event(time, json)
        added[#added + 1] = (i - 1) / 4
    end
end
if #added == 0 then redis.call('HINCRBY', ids_key, '', 0) end
return added
"""

# Adds all the events, even those whose IDs are taken. KEYS and ARGV: as for ADD_EVENTS.
RESTORE_EVENTS = f"""#!lua{_EVENT_HELPERS}
for i = 1, #ARGV, 4 do
    local id, fingerprint, time, json = unpack(ARGV, i, i + 3)
    if redis.call('HSETNX', ids_key, id, fingerprint) == 0 then
        redis.call('HSET', ids_key, clash_field(fingerprint), fingerprint)
    end
    append_event(time, json)
end
"""

# Deletes events. KEYS: `events`, `ids`. ARGV: the ID, fingerprint and member of each event.
REMOVE_EVENTS = f"""#!lua flags=allow-oom{_EVENT_HELPERS}
local remaining = redis.call('ZCARD', events_key)
for i = 1, #ARGV, 3 do
    local id, fingerprint, member = unpack(ARGV, i, i + 2)
    if remaining > 0 then remaining = remaining - redis.call('ZREM', events_key, member) end
    if redis.call('HGET', ids_key, id) == fingerprint then
        redis.call('HDEL', ids_key, id)
    else
        redis.call('HDEL', ids_key, clash_field(fingerprint))
    end
end
if remaining == 0 then redis.call('DEL', ids_key) end
"""

# Reads a user, and returns {is incremental, count of arrivals, attributes or '', members}.
# KEYS: `events`, `ids`, `user`. ARGV: the limit on events or 0 for none, and then any cursor, which
# is an earlier count of arrivals and the last member then. If as many members follow that one as
# have arrived since, they are all that is new. `0 - limit` is used because `-limit` can be -0.
READ_USER = """#!lua flags=no-writes
local arrivals = tonumber(redis.call('HGET', KEYS[2], '') or 0)
local attributes = redis.call('HGET', KEYS[3], 'attributes') or ''
local limit = tonumber(ARGV[1])
if ARGV[2] then
    local new_count = arrivals - tonumber(ARGV[2])
    if new_count >= 0 and (new_count < limit or limit == 0) then
        local members = redis.call('ZRANGE', KEYS[1], -new_count - 1, -1)
        if #members == new_count + 1 and members[1] == ARGV[3] then
            table.remove(members, 1)
            return {1, arrivals, attributes, members}
        end
    end
end
return {0, arrivals, attributes, redis.call('ZRANGE', KEYS[1], 0 - limit, -1)}
"""

# Any worker may finish an identity change, so a slow one may attempt a step that another has long
# since done. `claim_step` is the fence against that: it is true only for a step's first attempt.
# KEYS[4] is the user's `moved` hash, and ARGV[1] is the position of this identity change.
_FENCE_HELPER = f"""
local function claim_step(step)
    local last_position = tonumber(redis.call('HGET', KEYS[4], step) or 0)
    local is_first = last_position < tonumber(ARGV[1])
    if is_first then redis.call('HSET', KEYS[4], step, ARGV[1]) end
    redis.call('EXPIRE', KEYS[4], {FENCE_SECONDS})
    return is_first
end
"""

# Empties a user. KEYS: `events`, `ids`, `user`, `moved`. A merge adds two temporary keys, to which
# `events` and `user` are renamed so that they can be copied. ARGV: the identity change's position.
DETACH_USER = f"""#!lua flags=allow-oom{_FENCE_HELPER}
local function set_aside(key, temporary_key)
    if temporary_key and redis.call('EXISTS', key) == 1 then
        redis.call('RENAME', key, temporary_key)
    end
end
if not claim_step('left') then return end
set_aside(KEYS[1], KEYS[5])
set_aside(KEYS[3], KEYS[6])
redis.call('DEL', KEYS[1], KEYS[2], KEYS[3])
"""

# Gives a merge's target the events and attributes. KEYS: its `events`, `ids`, `user` and `moved`.
# ARGV: the merge's position, the target's ID, attributes or '', and then as for ADD_EVENTS.
MERGE_INTO_USER = f"""#!lua{_EVENT_HELPERS}{_FENCE_HELPER}
local user_key = KEYS[3]
local user_id, attributes = unpack(ARGV, 2, 3)
if not claim_step('arrived') then return end
redis.call('HSET', user_key, 'id', user_id)
if attributes ~= '' then redis.call('HSETNX', user_key, 'attributes', attributes) end
for i = 4, #ARGV, 4 do
    local id, fingerprint, time, json = unpack(ARGV, i, i + 3)
    local stored_fingerprint = redis.call('HGET', ids_key, id)
    local clash = clash_field(fingerprint)
    if stored_fingerprint ~= fingerprint and redis.call('HEXISTS', ids_key, clash) == 0 then
        local field = id
        if stored_fingerprint then field = clash end
        redis.call('HSET', ids_key, field, fingerprint)
        append_event(time, json)
    end
end
"""

# The start of scripts that append to the feed, whose two keys are KEYS[1] and KEYS[2]. An entry's
# position is the time in microseconds, or one more than the last position if that is greater.
_FEED_HELPERS = """
local order_key = KEYS[1]
local bodies_key = KEYS[2]
local seconds, microseconds = unpack(redis.call('TIME'))
local last_position = redis.call('ZRANGE', order_key, -1, -1, 'WITHSCORES')[2] or 0
local position = math.max(seconds * 1000000 + microseconds - 1, tonumber(last_position))
local function append_entry(key, body)
    position = position + 1
    redis.call('ZADD', order_key, position, key)
    redis.call('HSET', bodies_key, key, body)
end
"""

# Writes all the entries and returns 1, or returns 0 if any key is not at its expected position.
# KEYS: the feed's. ARGV: the expected position, key and body of each entry.
WRITE_FEED_ENTRIES = f"""#!lua{_FEED_HELPERS}
for i = 1, #ARGV, 3 do
    local expected_position, key = unpack(ARGV, i, i + 1)
    local stored_position = redis.call('ZSCORE', order_key, key) or 0
    if tonumber(stored_position) ~= tonumber(expected_position) then return 0 end
end
for i = 1, #ARGV, 3 do
    local key, body = unpack(ARGV, i + 1, i + 2)
    append_entry(key, body)
end
return 1
"""

# Writes entries at their original positions, unless their keys are at those or later ones.
# KEYS: the feed's, then METADATA_KEY. ARGV: the position, key and body of each entry.
RESTORE_FEED_ENTRIES = """#!lua
local order_key, bodies_key, metadata_key = unpack(KEYS)
for i = 1, #ARGV, 3 do
    local position, key, body = unpack(ARGV, i, i + 2)
    if redis.call('ZADD', order_key, 'GT', 'CH', position, key) == 1 then
        redis.call('HSET', bodies_key, key, body)
        redis.call('HINCRBY', metadata_key, 'restores', 1)
    end
end
"""

# Appends an identity change to the feed, lists it as pending under its position, and returns that.
# KEYS: the feed's, then the hash of pending changes. ARGV: the entry's key and body, and then the
# change as JSON, with the users' IDs and not their hashes.
RECORD_IDENTITY_CHANGE = f"""#!lua{_FEED_HELPERS}
local key, body, pending_change = unpack(ARGV)
append_entry(key, body)
redis.call('HSET', KEYS[3], string.format('%d', position), pending_change)
return position
"""

# Takes an identity change off the pending list. KEYS: the hash of those. ARGV: its position.
FINISH_IDENTITY_CHANGE = """#!lua flags=allow-oom
redis.call('HSET', KEYS[1], ARGV[1], '')
redis.call('HDEL', KEYS[1], ARGV[1])
"""

# Returns {position, key, body} for the entries that follow a position.
# KEYS: a feed's. ARGV: the position, and the limit on entries.
READ_FEED_PAGE = """#!lua flags=no-writes
local order_key, bodies_key = unpack(KEYS)
local after, limit = unpack(ARGV)
local keys_and_positions = redis.call(
    'ZRANGE', order_key, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, limit, 'WITHSCORES'
)
local entries = {}
for i = 1, #keys_and_positions, 2 do
    local key, position = unpack(keys_and_positions, i, i + 1)
    entries[#entries + 1] = {tonumber(position), key, redis.call('HGET', bodies_key, key)}
end
return entries
"""

# Returns {position, key, body} for the entries under some keys. KEYS: a feed's. ARGV: those keys.
READ_FEED_ENTRIES = """#!lua flags=no-writes
local order_key, bodies_key = unpack(KEYS)
local entries = {}
for _, key in ipairs(ARGV) do
    local position = redis.call('ZSCORE', order_key, key)
    if position then
        entries[#entries + 1] = {tonumber(position), key, redis.call('HGET', bodies_key, key)}
    end
end
return entries
"""
