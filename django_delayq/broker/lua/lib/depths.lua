-- Counts a queue's unstarted jobs from the structures themselves, so that the depths cannot drift.
-- A timer counts as ready from the moment it is due, unless a limit holds its lane back.
-- Uses: lanes

-- A job that waits for its lock and a run that is asleep are stored among the timers to come.
function count_waiting_timers(latest)
  return redis.call('ZCOUNT', LOCKED, now + 1, latest)
    + redis.call('ZCOUNT', ASLEEP, now + 1, latest)
end

-- Returns the totals, and for each of `lanes` its `due` and `held` timers and its `listed` jobs.
function count_depths()
  local depths = { scheduled = 0, held = 0, ready = 0, lanes = {} }
  for _, lane in ipairs(all_lanes()) do
    local timers = scheduled_key(lane)
    local due, held = redis.call('ZCOUNT', timers, '-inf', now), 0
    local listed = redis.call('LLEN', ready_key(lane)) - redis.call('SCARD', tombstones_key(lane))
    depths.scheduled = depths.scheduled + redis.call('ZCARD', timers) - due
    if due > 0 and is_throttled(lane) then due, held = 0, due end
    depths.held, depths.ready = depths.held + held, depths.ready + due + listed
    table.insert(depths.lanes, { name = lane, due = due, held = held, listed = listed })
  end
  local waiting = depths.scheduled > 0 and count_waiting_timers('+inf') or 0
  waiting = math.min(waiting, depths.scheduled)
  depths.scheduled, depths.held = depths.scheduled - waiting, depths.held + waiting
  return depths
end
