-- The wrk script with which rig.py sends random requests.
--
-- Its arguments are a seed, the share of the requests that send events, and how many each sends.
-- It picks from the files that rig.py writes, which have each ID both URL-encoded and as JSON.
-- Each read is a user with two random recent items, so no history is asked twice.
local users, items, json_users, json_items, query_suffixes, write_share, events_per_write
local page_rows
local json_headers = { ["Content-Type"] = "application/json" }

local function read_lines(path)
  local lines = {}
  for line in io.lines(path) do lines[#lines + 1] = line end
  return lines
end

local function pick(list) return list[math.random(#list)] end

function init(args)
  math.randomseed(tonumber(args[1]))
  write_share = tonumber(args[2])
  events_per_write = tonumber(args[3])
  users = read_lines("users")
  items = read_lines("items")
  json_users = read_lines("json_users")
  json_items = read_lines("json_items")
  query_suffixes = read_lines("query_suffixes")
  page_rows = read_lines("page_rows")[1]
  for name, value in pairs(wrk.headers) do json_headers[name] = value end
end

local function page_request()
  local rows = page_rows:gsub('"RANDOM_ITEM"', function() return pick(json_items) end)
  local recent = "[" .. pick(json_items) .. "," .. pick(json_items) .. "]"
  local body = '{"user":' .. pick(json_users) .. ',"recent":' .. recent .. ',"rows":' .. rows .. "}"
  return wrk.format("POST", "/page", json_headers, body)
end

function request()
  if math.random() >= write_share then
    if page_rows then return page_request() end
    local query = "user=" .. pick(users) .. "&recent=" .. pick(items) .. "&recent=" .. pick(items)
    return wrk.format("GET", "/recommend?" .. query .. pick(query_suffixes))
  end
  local events = {}
  for i = 1, events_per_write do
    events[i] = '{"user":' .. pick(json_users) .. ',"item":' .. pick(json_items) .. "}"
  end
  return wrk.format("POST", "/events", json_headers, "[" .. table.concat(events, ",") .. "]")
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
