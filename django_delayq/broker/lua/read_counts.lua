#!lua flags=no-writes
-- Counts the queue's jobs by task, by dead-letter category and by due time.
--
-- ARGV[2..]  horizons, in milliseconds from now
-- Returns    { { a task, how many jobs, ... }, { "<task> <error>", how many dead letters, ... },
--              { for each horizon, how many timers fall due within it } }.
--            The first two have the largest few hundred.
-- Uses: queue indexes depths

local lanes, timers = #ARGV > 1 and all_lanes() or {}, {}
for i = 2, #ARGV do
  local count = 0
  for _, lane in ipairs(lanes) do
    count = count + redis.call('ZCOUNT', scheduled_key(lane), now + 1, now + ARGV[i])
  end
  timers[i - 1] = math.max(0, count - count_waiting_timers(now + ARGV[i]))
end

local function largest(zset)
  return redis.call('ZRANGE', zset, 0, 2 * BUDGET, 'REV', 'WITHSCORES')
end

return { largest(TASKS), largest(CATEGORIES), timers }
