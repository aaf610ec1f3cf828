-- Each read is a user with two random recent items, so no history is asked twice.
-- Arguments: a file of URL-encoded users, one of items, a seed, and a file of further parameters.
-- With "events" in place of the last, the IDs are JSON, and each request sends 100 events.
local users, items, extras, writing

local function lines_of(path)
  local lines = {}
  for line in io.lines(path) do lines[#lines + 1] = line end
  return lines
end

function init(args)
  users, items, writing = lines_of(args[1]), lines_of(args[2]), args[4] == "events"
  extras = writing or lines_of(args[4])
  math.randomseed(tonumber(args[3]))
end

local function any(list) return list[math.random(#list)] end

function request()
  if not writing then
    local query = "user=" .. any(users) .. "&recent=" .. any(items) .. "&recent=" .. any(items)
    return wrk.format("GET", "/recommend?" .. query .. any(extras))
  end
  local events = {}
  for i = 1, 100 do events[i] = '{"user":' .. any(users) .. ',"item":' .. any(items) .. "}" end
  local body = "[" .. table.concat(events, ",") .. "]"
  wrk.headers["Content-Type"] = "application/json"
  return wrk.format("POST", "/events", nil, body)
end

local threads = {}
degraded = 0

function setup(thread) threads[#threads + 1] = thread end

function response(_, _, body)
  if body:find('"degraded":["', 1, true) then degraded = degraded + 1 end
end

function done(summary)
  local e = summary.errors
  io.write(string.format("RESULT %f %d\n", summary.requests / summary.duration * 1e6,
    e.connect + e.read + e.write + e.status + e.timeout + threads[1]:get("degraded")))
end
