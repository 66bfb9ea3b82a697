#!lua flags=no-writes
-- Reads the queue's depths, and how long its oldest due job has waited.
--
-- Returns  { scheduled, waiting, ready, running, dead, lag in milliseconds, 1 if paused or else 0,
--            dropped events }
-- Uses: queue job depths lines

-- The first live entry's due time. If the budget runs out first, the last tombstone's is used.
local function first_ready_due(lane)
  local due
  for _, entry in ipairs(redis.call('LRANGE', ready_key(lane), 0, math.max(0, budget))) do
    due = tonumber((select(2, string.match(entry, ENTRY))))
    if redis.call('SISMEMBER', tombstones_key(lane), entry) == 0 then break end
    spend(0)
  end
  return due
end

-- Returns the time since which a throttled lane has waited only for a worker.
local function free_since(lane)
  local opening = tonumber(redis.call('ZSCORE', limiters_of(lane), lane)) or now
  return math.floor(math.max(opening, first_time(turns_key(lane))))
end

local depths, oldest = count_depths(), now
for _, lane in ipairs(depths.lanes) do
  if lane.held > 0 then oldest = math.min(oldest, free_since(lane.name)) end
  if lane.due > 0 then oldest = math.min(oldest, first_score(scheduled_key(lane.name))) end
  if lane.listed > 0 then oldest = math.min(oldest, first_ready_due(lane.name) or now) end
end

return {
  depths.scheduled, redis.call('ZCARD', WAITING) + depths.held, depths.ready,
  redis.call('ZCARD', RUNNING), redis.call('ZCARD', DEAD), now - oldest, paused and 1 or 0,
  tonumber(redis.call('GET', DROPPED)) or 0,
}
