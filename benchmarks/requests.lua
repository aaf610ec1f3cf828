-- The wrk script with which rig.py sends random requests.
--
-- Its arguments are a file of URL-encoded users, a file of items, a seed, and a file of further
-- query parameters. Each read is a user with two random recent items, so no history is asked twice.
-- With "events" in place of the last file, the IDs are JSON, and each request sends 100 events.
local EVENTS_PER_REQUEST = 100
local users, items, query_suffixes, is_writing

local function read_lines(path)
  local lines = {}
  for line in io.lines(path) do lines[#lines + 1] = line end
  return lines
end

local function pick(list) return list[math.random(#list)] end

function init(args)
  users = read_lines(args[1])
  items = read_lines(args[2])
  math.randomseed(tonumber(args[3]))
  is_writing = args[4] == "events"
  if not is_writing then query_suffixes = read_lines(args[4]) end
end

function request()
  if not is_writing then
    local query = "user=" .. pick(users) .. "&recent=" .. pick(items) .. "&recent=" .. pick(items)
    return wrk.format("GET", "/recommend?" .. query .. pick(query_suffixes))
  end
  local events = {}
  for i = 1, EVENTS_PER_REQUEST do
    events[i] = '{"user":' .. pick(users) .. ',"item":' .. pick(items) .. "}"
  end
  local body = "[" .. table.concat(events, ",") .. "]"
  wrk.headers["Content-Type"] = "application/json"
  return wrk.format("POST", "/events", nil, body)
end

local threads = {}
degraded = 0 -- Global, so that `done` can read it from the thread.

function setup(thread) threads[#threads + 1] = thread end

function response(_, _, body)
  if body:find('"degraded":["', 1, true) then degraded = degraded + 1 end
end

-- Prints the requests per second, and how many requests failed or were degraded.
function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  local per_second = summary.requests / summary.duration * 1e6
  io.write(string.format("RESULT %f %d\n", per_second, failed + threads[1]:get("degraded")))
end
