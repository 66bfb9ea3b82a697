#!lua flags=allow-oom
-- Hands a worker the first chores that are due. They come up again unless it sees them through.
--
-- ARGV[2]  after how many milliseconds they do
-- Returns  { now, { { a dependent to link, how many of its prerequisites are met }, ... },
--            { { a prerequisite's token, "<state> <outcome>", a dependent's id, ... }, ... },
--            1 if more are due or else 0 }
-- Events   unblocked
--
-- Uses: queue states unblock

local PAGE = 100
local links, ends = {}, {}

local function take_link(token)
  local job = load_waiting(token)
  if not job then return end
  local met, are_all = count_met(token)
  if are_all then return unblock(job) end
  links[#links + 1] = { wire(job), met }
end

local function take_end(token)
  local ending = redis.call('GET', end_key(token))
  local dependents = redis.call('ZRANGE', dependents_key(token), 0, PAGE - 1)
  -- If the end was deleted, the dependents find it out when they are next linked.
  if not ending or #dependents == 0 then return redis.call('ZREM', CHORES, 'tell ' .. token) end
  budget = budget - #dependents - #ending / 4096
  ends[#ends + 1] = { token, ending, unpack(dependents) }
end

for _, chore in ipairs(redis.call('ZRANGE', CHORES, '-inf', now, 'BYSCORE', 'LIMIT', 0, PAGE)) do
  if budget <= 0 then break end
  redis.call('ZADD', CHORES, now + ARGV[2], chore)
  local verb, token = string.match(chore, '^(%S*) ?(.*)$')
  if verb == 'link' then take_link(token) else take_end(token) end
end
return { now, links, ends, first_time(CHORES) <= now and 1 or 0 }
