-- Claims due jobs for a worker. A lane holds the unstarted jobs of one priority, in a zset of
-- timers and a list of immediate jobs. Both are sorted by due time, and a claim merges them.
--
-- A cancel, reschedule or replacement that commits before a job is due must take effect, but it may
-- still be in the outbox. So a delayed job is claimed only if the worker has relayed the outbox
-- since the job fell due. Until then it blocks lower priorities, except just after a relay, when
-- they may fill the batch. Otherwise a steady stream of timers would starve them.
-- Uses: limits expiry plain

local is_relay_recent, needs_relay, may_overtake = false, false, false

-- The worker says that Redis has every such operation committed before the millisecond `time`.
function set_relayed(time, is_recent) relayed_at, is_relay_recent = time, is_recent end

local function awaits_relay(due)
  if due > relayed_at then needs_relay = true else may_overtake = is_relay_recent end
  return due > relayed_at
end

-- `take_plain` is the shortcut, and returns nil for a job that is not plain. `take` handles those.
local function take_timer(lane, token, take_plain, take)
  local text = read(token)
  if take_plain(token, text, lane) then return end
  local job = load_or_dead_letter(token, token, text)
  if job and job.state == 'scheduled' and job.lane == lane then
    job.popped = true
    return take(job)
  end
  spend(0)
end

local function take_entry(lane, entry, take_plain, take)
  local token = string.match(entry, ENTRY) or entry
  local text = read(token)
  if take_plain(token, text, lane, entry) then return end
  local job = load(token, text)
  if job and job.state == 'ready' and ready_entry(job) == entry then
    job.popped = true
    return take(job)
  end
  spend(0)
  if redis.call('SREM', tombstones_key(lane), entry) == 0 then load_or_dead_letter(token, entry) end
end

-- The lanes in which this call has found no due timer, so that count_ready() need not count them.
local lacks_due_timers = {}

-- Takes up to `count` jobs that were due by `latest`. Returns whether the lane may have more.
local function take_page(lane, count, latest, take_plain, take)
  local timers = redis.call(
    'ZRANGE', scheduled_key(lane), '-inf', latest, 'BYSCORE', 'LIMIT', 0, count, 'WITHSCORES')
  lacks_due_timers[lane] = latest == now and not timers[1]
  local entries = redis.call('LRANGE', ready_key(lane), 0, count - 1)
  local timers_seen, entries_seen = 0, 0
  while timers_seen + entries_seen < count and budget > 0 do
    local timer, entry = timers[timers_seen * 2 + 1], entries[entries_seen + 1]
    if entry and (timer or latest < now) then
      local entry_due = tonumber((select(2, string.match(entry, ENTRY)))) or 0
      if timer and tonumber(timers[timers_seen * 2 + 2]) > entry_due then timer = nil end
      if entry_due > latest then entry = nil end
    end
    if timer then
      if awaits_relay(tonumber(timers[timers_seen * 2 + 2])) then break end
      timers_seen = timers_seen + 1
      take_timer(lane, timer, take_plain, take)
    elseif entry then
      -- A job at version 1 was due when it was enqueued, so it needs no relay.
      if string.sub(entry, 21, 23) ~= ':1:'
        and awaits_relay(tonumber((select(2, string.match(entry, ENTRY)))) or 0) then break end
      entries_seen = entries_seen + 1
      take_entry(lane, entry, take_plain, take)
    else
      break
    end
  end
  -- Redis does not roll back a failed script, so store the jobs as running before unlisting them.
  flush_writes(JOBS)
  flush_writes(RUNNING)
  if timers_seen > 0 then
    redis.call('ZREMRANGEBYRANK', scheduled_key(lane), 0, timers_seen - 1)
  end
  if entries_seen > 0 then
    redis.call('LTRIM', ready_key(lane), entries_seen, -1)
    count_popped(lane, entries_seen)
  end
  return timers_seen + entries_seen == count
end

-- Returns when the lane's next job is due, whether it is a timer, and the length of the ready list.
-- An empty lane is closed.
local function next_due(lane)
  local listed = redis.call('LLEN', ready_key(lane))
  if listed > 0 then return now, false, listed end
  local due = first_score(scheduled_key(lane))
  if not due then redis.call('ZREM', LANES, lane) end
  return due, true, 0
end

local function count_ready(lane, listed)
  if listed > 0 then listed = listed - redis.call('SCARD', tombstones_key(lane)) end
  if lacks_due_timers[lane] then return listed end
  return listed + redis.call('ZCOUNT', scheduled_key(lane), '-inf', now)
end

-- Starts up to `want` jobs, by priority and then by due time, and returns them in wire form. Those
-- after the first `idle` are prefetched. Nothing overtakes a limited job that may not be. Also
-- returns whether such a job is likely to be next.
local function take_in_order(owner, want, idle, isolated, lanes)
  local claimed, change = {}, { worker = owner }
  local function start(job, limits)
    if has_expired(job) then return expire(job) end
    if job.extras.lock and use_locks().must_wait(job, recovered_at(ONE_AT_A_TIME)) then return end
    job.attempts, job.extras.adrift, job.extras.progress = job.attempts + 1, nil, nil
    job.claim = string.format('%s/%d', owner, job.version)
    if limits and limits.concurrency > 0 then take_slot(job, limits.names) end
    if limits or queue_limits then count_start(job, #claimed >= idle) end
    if job.extras.lock then use_locks().take(job) end
    transition(job, 'running', 'started', change)
    claimed[#claimed + 1] = job.token .. ' ' .. job.text
  end
  local function take_plain(token, text, lane, entry)
    local started = start_plain(token, text, lane, entry, owner)
    claimed[#claimed + 1] = started
    return started
  end
  local function take(job)
    local limits = limits_of(job.task)
    if not (limits or is_task_held(job.task)) then return start(job) end
    if limits and limits.is_ordered then return use_order_heads().adopt(job) end
    -- Its task is held, or had no limit when the job was enqueued. Move it to the task's own lane.
    leave(job)
    job.extras.limited, job.state, job.popped = 1, 'scheduled', nil
    enter(job)
  end

  local open, at, was_limited = open_lanes(isolated), 1, false
  local limited = first_lane(open)
  while #claimed < want and budget > 0 and (lanes[at] or limited) do
    local lane = lanes[at]
    -- Positive if the ordinary lane has a higher priority than the first limited lane.
    local lead = not limited and 1 or lane and priority_of(lane) - limited.priority or -1
    local latest = lead > 0 and now or limited.head.due
    was_limited = false
    if lead < 0 or not take_page(lane, want - #claimed, latest, take_plain, take) then
      if needs_relay and not may_overtake then
        break
      elseif lead > 0 then
        at = at + 1
      elseif awaits_relay(limited.head.relay_from or limited.head.due) then
        if not may_overtake then break end
        for i = #open, 1, -1 do
          if open[i] == limited then table.remove(open, i) end
        end
        limited = first_lane(open)
      elseif budget > 0 then
        local room, spare = room_at(limited.head)
        local count = math.min(room, want - #claimed, math.max(idle - #claimed, spare))
        if count <= 0 then return claimed, true end
        latest = math.min(now, relayed_at)
        if lead == 0 and count > 1 then
          local entry = redis.call('LINDEX', ready_key(lane), '0')
          local listed = entry and (tonumber((select(2, string.match(entry, ENTRY)))) or 0)
          latest = math.min(latest + 1, first_time(scheduled_key(lane)), listed or math.huge) - 1
        end
        take_from_line(open, limited, count, latest, start)
        was_limited, limited = true, first_lane(open)
      end
    end
  end
  return claimed, was_limited and limited ~= nil and select(2, room_at(limited.head)) <= 0
end

-- Claims up to `want` jobs for `owner`. Returns them, the millisecond at which the next job is due
-- or expires, the flags that exchange.lua describes, and how many jobs were ready before the claim.
function claim(owner, want, idle, isolated)
  budget = BUDGET
  if want > 0 then expire_overdue() end
  if paused then return {}, next_expiry(), 'p', 0 end

  local lanes = {}
  for _, lane in ipairs(redis.call('ZRANGE', LANES, 0, -1, 'REV')) do
    if (lane == ISOLATED) == isolated then lanes[#lanes + 1] = lane end
  end
  local is_asking = isolated and want > 0
  local recovered = queue_limits and want > 0 and recovered_at(queue_limits) or now
  local spare = 0
  if queue_limits then
    local left = recovered > now and 0 or queue_allowance(isolated)
    spare = left - RESERVED_STARTS
    want = math.min(want, left, math.max(idle, spare))
  end
  local claimed, needs_idle = {}, false
  if want > 0 then
    as_batch(function() claimed, needs_idle = take_in_order(owner, want, idle, isolated, lanes) end)
  end
  if is_asking then expect_isolated_process(#claimed > 0 and 0 or 2 * SOON) end

  local due = first_time(limiters_key(isolated))
  local frees_soon = due < math.huge and a_limit_frees_soon(isolated)
    or lost_at and lost_at + lease_millis > now and first_time(LOCKED) <= burst_waits_until()
  local is_timer_next, ready = false, #claimed
  for _, lane in ipairs(lanes) do
    local time, is_timer, listed = next_due(lane)
    -- The depth can only have peaked if this call lowered it.
    if #claimed > 0 and time and time <= now then ready = ready + count_ready(lane, listed) end
    if time and time < due then due, is_timer_next = time, is_timer end
  end
  if is_timer_next then awaits_relay(due) end
  if queue_limits then
    local allowed = math.max(recovered, next_queue_start(isolated))
    frees_soon = (frees_soon or due <= now) and allowed <= burst_waits_until()
    due = math.max(due, allowed)
    needs_idle = due <= now and (needs_idle or spare <= #claimed)
  end
  local flags = (needs_idle and 'i' or '') .. (frees_soon and 's' or '')
    .. (needs_relay and 'o' or '')
  return claimed, math.min(due, next_expiry()), flags, ready
end
