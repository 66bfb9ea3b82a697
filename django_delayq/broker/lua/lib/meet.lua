-- Tells dependents of their prerequisites. meet.lua describes the arguments.
--
-- Uses: states unblock

-- Reads the dependent only when that changes, since it may list 10,000 prerequisites.
local function meet(token, verdict, prerequisite, outcome)
  if verdict == 'succeeded' then
    -- A dead letter takes note too, for the day that it is replayed.
    if redis.call('EXISTS', met_key(token)) == 0 then return end
    redis.call('HSET', met_key(token), prerequisite, outcome)
    if not select(2, count_met(token)) then return end
  end
  local job = redis.call('ZSCORE', WAITING, token) and load_waiting(token)
  if not job then return end
  if verdict == 'succeeded' then
    unblock(job)
  elseif redis.call('HEXISTS', met_key(token), prerequisite) == 0 then
    give_up(job, verdict, verdict == 'dead' and 'failed' or 'cancelled', outcome)
  end
  return job.state
end

function meet_all()
  local states = {}
  for i = 2, #ARGV do
    if budget <= 0 then break end
    local token, verdict, prerequisite, at = string.match(ARGV[i], '^(%S+) (%S+) (%S+)\n()')
    local state = meet(token, verdict, prerequisite, string.sub(ARGV[i], at))
    states[i - 1] = string.sub(state or '--', 1, 2)
  end
  return table.concat(states)
end
