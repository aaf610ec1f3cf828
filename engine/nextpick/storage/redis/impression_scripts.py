"""The Lua scripts of the impression store in Redis.

A shard's keys start with `nextpick:{shelfN}:`, where `shelf` is the stored word for a shard:

- `list:ID` has the body of an impression;
- `shown:USER` is a sorted set of the IDs of a user's impressions;
- `totals:USER` is a hash from an experiment's key to the user's totals and when they began.

Each counter group is a hash at `nextpick:sheet:NAME`, where `sheet` is the stored word for a group.
The rules in `nextpick.storage.redis.scripts` apply to these scripts too.
"""

# The template of a script that runs `body` once for each of its KEYS, and returns a reply for each.
# ARGV[1] is a JSON array with a row of `columns` for each key. The rest of ARGV applies to all.
_PER_KEY_TEMPLATE = """#!lua flags={flags}
{setup}
local function handle_key(key, {columns})
{body}
end
local replies = {{}}
for i, row in ipairs(cjson.decode(ARGV[1])) do
    replies[i] = handle_key(KEYS[i], unpack(row)) or false
end
return replies
"""


def _per_key_script(body: str, columns: str = "...", flags: str = "", setup: str = "") -> str:
    return _PER_KEY_TEMPLATE.format(body=body, columns=columns, flags=flags, setup=setup)


# A row with a body is for an impression's `list` key, and one without is for its `shown` key.
ADD_IMPRESSIONS = _per_key_script(
    setup="local retention_ms, oldest_kept_id = unpack(ARGV, 2)",
    columns="id, body",
    body="""
if body then
    redis.call('SET', key, body, 'NX', 'PX', retention_ms)
else
    redis.call('ZADD', key, 0, id)
    redis.call('PEXPIRE', key, retention_ms)
    redis.call('ZREMRANGEBYLEX', key, '-', '(' .. oldest_kept_id)
end
""",
)
GET_BODIES = _per_key_script(flags="no-writes", body="return redis.call('GET', key)")
GET_LATEST_IDS = _per_key_script(
    flags="no-writes",
    columns="max_id, min_id",
    body="return redis.call('ZREVRANGEBYLEX', key, max_id, min_id, 'LIMIT', 0, ARGV[2])",
)

# Returns the first bodies that contain a text or have one of some items. ARGV after the rows: the
# limit on bodies, the text, and a JSON array of the items as bodies spell them.
SEARCH_BODIES = _per_key_script(
    flags="no-writes",
    setup=r"""
local wanted_count, text, items = tonumber(ARGV[2]), ARGV[3], cjson.decode(ARGV[4])
local is_wanted = {}
for _, item in ipairs(items) do is_wanted[item] = true end
local function has_item(body)
    for listed in string.gmatch(body, '[^\t]+') do
        if is_wanted[listed] then return true end
    end
end
""",
    body="""
local body = wanted_count > 0 and redis.call('GET', key)
if body and (string.find(body, text, 1, true) or (#items > 0 and has_item(body))) then
    wanted_count = wanted_count - 1
    return body
end
""",
)
ADD_MARKS = _per_key_script(
    columns="mark",
    body="""
local body = redis.call('GET', key)
if body and not string.find(body, mark, 1, true) then return redis.call('APPEND', key, mark) end
""",
)
# `delta` has the fields of UserTotals, so `delta[1]` is its number of lists.
ADD_TOTALS = _per_key_script(
    columns="experiment, delta, time",
    body="""
local retention_ms = ARGV[2]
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
DELETE_BODIES = _per_key_script(flags="allow-oom", body="redis.call('DEL', key)")

# Removes some IDs from a `shown` key, and returns its next IDs that precede a bound. ARGV after the
# rows: the bound, and the limit on IDs. The empty ID is the write that it always makes.
ERASE_IDS = _per_key_script(
    flags="allow-oom",
    columns="erased_ids",
    body="""
redis.call('ZADD', key, 0, '')
for _, id in ipairs(erased_ids) do redis.call('ZREM', key, id) end
local next_ids = redis.call('ZRANGEBYLEX', key, '(', '(' .. ARGV[2], 'LIMIT', 0, ARGV[3])
redis.call('ZREM', key, '')
return next_ids
""",
)

# Deletes the totals that began before the time in ARGV[2].
ERASE_TOTALS = _per_key_script(
    flags="allow-oom",
    body="""
for _, experiment in ipairs(redis.call('HKEYS', key)) do
    local since = cjson.decode(redis.call('HGET', key, experiment)).since
    if tonumber(since) < tonumber(ARGV[2]) then redis.call('HDEL', key, experiment) end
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
