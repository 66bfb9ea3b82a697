#!lua flags=no-writes
-- The queue's depths, counted from the structures themselves so that they cannot drift.
-- A timer counts as ready from the moment it is due, unless a limit holds its lane back.
--
-- Returns  { scheduled, waiting, ready, running, dead, lag in milliseconds, 1 if paused or else 0,
--            dropped events }
--
-- Uses: queue job lanes lines

-- Behind more tombstones than the budget allows, the last of them stands in for the first job.
local function first_ready_due(lane)
  local due
  for _, entry in ipairs(redis.call('LRANGE', ready_key(lane), 0, math.max(0, budget))) do
    due = tonumber((select(2, string.match(entry, ENTRY))))
    if redis.call('SISMEMBER', tombstones_key(lane), entry) == 0 then break end
    spend(0)
  end
  return due
end

-- Since when a lane that a limit held back has waited for nothing but a worker.
local function free_since(lane)
  local opening = tonumber(redis.call('ZSCORE', limiters_of(lane), lane)) or now
  return math.floor(math.max(opening, first_time(turns_key(lane))))
end

local scheduled, waiting, ready, oldest = 0, redis.call('ZCARD', WAITING), 0, now
for _, lane in ipairs(all_lanes()) do
  local timers = scheduled_key(lane)
  local due = redis.call('ZCOUNT', timers, '-inf', now)
  local listed = redis.call('LLEN', ready_key(lane)) - redis.call('SCARD', tombstones_key(lane))
  scheduled = scheduled + redis.call('ZCARD', timers) - due
  if due > 0 and is_throttled(lane) then
    waiting, due = waiting + due, 0
    oldest = math.min(oldest, free_since(lane))
  end
  ready = ready + due + listed
  if due > 0 then oldest = math.min(oldest, first_score(timers)) end
  if listed > 0 then oldest = math.min(oldest, first_ready_due(lane) or now) end
end

return {
  scheduled, waiting, ready, redis.call('ZCARD', RUNNING), redis.call('ZCARD', DEAD), now - oldest,
  paused and 1 or 0, tonumber(redis.call('GET', DROPPED)) or 0,
}
