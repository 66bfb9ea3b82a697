#!lua flags=allow-oom
-- Takes the chores (pending dependency updates) that are due. It finishes those that need no other
-- queue, and returns the rest to the worker. They fall due again unless the worker completes them.
--
-- ARGV[2]  the lease in milliseconds
-- Returns  { now, when they fall due again,
--            { { a dependent to link, how many of its prerequisites are met }, ... },
--            { { a prerequisite's token, "<state> <outcome>", a dependent's id, ... }, ... },
--            1 if more are due or else 0 }
-- Events   unblocked
-- Uses: queue states unblock

local PAGE = 100
local links, ends, held_until = {}, {}, now + math.min(tonumber(ARGV[2]), LONGEST_HOLD)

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
  if not ending and redis.call('ZSCORE', DEAD, token) then
    ending, dependents = 'dead ', conditional_dependents(token, PAGE)
  end
  -- If the end was evicted, the dependents find it out when they are next linked.
  if not ending and redis.call('HEXISTS', JOBS, token) == 0 then
    redis.call('UNLINK', dependents_key(token))
  end
  if not ending or #dependents == 0 then return redis.call('ZREM', CHORES, 'tell ' .. token) end
  spend(#ending)
  budget = budget - #dependents
  ends[#ends + 1] = { token, ending, unpack(dependents) }
end

local function free(token)
  redis.call('ZREM', CHORES, 'free ' .. token)
  -- A dependent that has been restored since needs its results again.
  if redis.call('HEXISTS', NEEDS, token) == 1 then return end
  free_results(token, PAGE)
  budget = budget - PAGE
end

local VERBS = { link = take_link, tell = take_end, free = free }

for _, chore in ipairs(redis.call('ZRANGE', CHORES, '-inf', now, 'BYSCORE', 'LIMIT', 0, PAGE)) do
  if budget <= 0 then break end
  redis.call('ZADD', CHORES, held_until, chore)
  local verb, token = string.match(chore, '^(%S*) ?(.*)$')
  if VERBS[verb] then VERBS[verb](token) else redis.call('ZREM', CHORES, chore) end
end
return { now, held_until, links, ends, first_time(CHORES) <= now and 1 or 0 }
