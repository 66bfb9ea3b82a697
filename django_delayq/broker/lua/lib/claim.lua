-- Takes due jobs out of their lanes. A lane is a zset of timers and a list of immediate jobs, each
-- in order of due time, so merging the two gives the order in which jobs became due.

local function take_timer(lane, token, take)
  local job = load_or_set_aside(token, token)
  if job and job.state == 'scheduled' and job.lane == lane then return take(job) end
  spend(0)
  redis.call('ZREM', scheduled_key(lane), token)
end

local function take_entry(lane, entry, take)
  local token = string.match(entry, ENTRY) or entry
  local job = load(token)
  if job and job.state == 'ready' and ready_entry(job) == entry then
    job.popped = true
    return take(job)
  end
  spend(0)
  if redis.call('SREM', tombstones_key(lane), entry) == 0 then load_or_set_aside(token, entry) end
end

-- Looks at up to `count` of the lane's due entries, and says whether there may be more.
local function take_page(lane, count, take)
  local timers = redis.call(
    'ZRANGE', scheduled_key(lane), '-inf', now, 'BYSCORE', 'LIMIT', 0, count, 'WITHSCORES')
  local entries = redis.call('LRANGE', ready_key(lane), 0, count - 1)
  local timers_seen, entries_seen = 0, 0
  while timers_seen + entries_seen < count and budget > 0 do
    local timer, entry = timers[timers_seen * 2 + 1], entries[entries_seen + 1]
    if timer and entry then
      local _, entry_due = string.match(entry, ENTRY)
      if tonumber(timers[timers_seen * 2 + 2]) > (tonumber(entry_due) or 0) then timer = nil end
    end
    if timer then
      timers_seen = timers_seen + 1
      take_timer(lane, timer, take)
    elseif entry then
      entries_seen = entries_seen + 1
      take_entry(lane, entry, take)
    else
      break
    end
  end
  if entries_seen > 0 then
    redis.call('LTRIM', ready_key(lane), entries_seen, -1)
    count_popped(lane, entries_seen)
  end
  return timers_seen + entries_seen == count
end

-- When the lane next has a job to give, or nil if it is empty, which closes it.
local function next_due(lane)
  if redis.call('LLEN', ready_key(lane)) > 0 then return now end
  local due = first_score(scheduled_key(lane))
  if not due then redis.call('ZREM', LANES, lane) end
  return due
end

-- Returns up to `want` jobs, now running and in wire form, and when the next one is due.
local function claim(owner, want, alone)
  local claimed, soonest = {}, math.huge
  local change = { worker = owner }
  local function take(job)
    job.attempts, job.extras.adrift = job.attempts + 1, nil
    job.claim = string.format('%s/%d', owner, job.version)
    move(job, 'running', 'started', change)
    claimed[#claimed + 1] = wire(job)
  end

  budget = BUDGET
  for _, lane in ipairs(redis.call('ZRANGE', LANES, 0, -1, 'REV')) do
    if (lane == ALONE) == alone then
      local more = true
      while more and #claimed < want and budget > 0 do
        more = take_page(lane, want - #claimed, take)
      end
      soonest = math.min(soonest, next_due(lane) or math.huge)
    end
  end
  return claimed, soonest
end
