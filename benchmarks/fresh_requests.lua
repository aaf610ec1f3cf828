-- Each request is a real user with two random recent items, so no history is asked twice.
-- Arguments: a file of URL-encoded users, one of items, and a seed.
local users, items = {}, {}

function init(args)
  for line in io.lines(args[1]) do users[#users + 1] = line end
  for line in io.lines(args[2]) do items[#items + 1] = line end
  math.randomseed(tonumber(args[3]))
end

local function any(list) return list[math.random(#list)] end

function request()
  local query = "user=" .. any(users) .. "&recent=" .. any(items) .. "&recent=" .. any(items)
  return wrk.format("GET", "/recommend?" .. query)
end

function done(summary)
  local e = summary.errors
  io.write(string.format("RESULT %f %d\n", summary.requests / summary.duration * 1e6,
    e.connect + e.read + e.write + e.status + e.timeout))
end
