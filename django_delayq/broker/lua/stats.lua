#!lua flags=no-writes
-- The queue's depths, counted from the structures themselves so that they cannot drift.
-- A timer counts as ready from the moment it is due.
--
-- Returns  { scheduled, ready, running, dead, lag in milliseconds, dropped events }
--
-- Uses: queue job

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

local scheduled, ready, oldest = 0, 0, now
for _, lane in ipairs(redis.call('ZRANGE', LANES, 0, -1)) do
  local timers = scheduled_key(lane)
  local due = redis.call('ZCOUNT', timers, '-inf', now)
  local listed = redis.call('LLEN', ready_key(lane)) - redis.call('SCARD', tombstones_key(lane))
  scheduled = scheduled + redis.call('ZCARD', timers) - due
  ready = ready + due + listed
  if due > 0 then oldest = math.min(oldest, first_score(timers)) end
  if listed > 0 then oldest = math.min(oldest, first_ready_due(lane) or now) end
end

return {
  scheduled, ready, redis.call('ZCARD', RUNNING), redis.call('ZCARD', DEAD), now - oldest,
  tonumber(redis.call('GET', DROPPED)) or 0,
}
