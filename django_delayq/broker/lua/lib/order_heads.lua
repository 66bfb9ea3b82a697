-- Finds the one job that a group of an ordered task may start: its head, in lib/order.lua.
--
-- An earlier job may be missing from Redis, because it is still in the outbox or Redis has lost it.
-- So a head starts only if Redis has been found complete since it arrived (see mark_synced.lua).
--
-- Jobs from before the task was ordered have no entry, and the first release keeps no entry up to
-- date. So the first claim lists the task's jobs, and every claim checks the entry that it follows.
-- The mark "#<names> <cursor>" in `order` has that scan's progress.
-- Uses: states rates order

-- The millisecond of this worker's last outbox relay, or infinity if it makes none.
relayed_at = math.huge
-- How many jobs this call has listed. A head that was found before the last of them is outdated.
adoptions = 0

-- Most calls need none of these functions, so they are created on first use.
local heads
function use_order_heads()
  if heads then return heads end
  heads = {}
  local order = use_order()

  -- A lane that waits for a head is told when that moves, unless the first release has moved it.
  local RECHECK_MILLIS = 30000
  -- How often a group asks for a relay while Redis is incomplete. A burst does not wait so long.
  local RESYNC_MILLIS = 2500
  local PAGE = 100

  local function is_unfinished(job) return job.state == 'running' or UNSTARTED[job.state] end

  local function has_begun(job)
    local extras = job.extras
    return job.state == 'running' or extras.failures or extras.postponements or extras.deferrals
      or extras.losses or extras.adrift
  end

  -- Whether the job's place still fits it, after whatever the first release has done to it.
  local function has_valid_place(job)
    local extras = job.extras
    if not extras.tie then return false end
    if extras.begun or has_begun(job) then return extras.begun end
    return extras.place == job.due or (extras.place < job.due and job.due <= now)
  end

  local function is_listed(job)
    return has_valid_place(job) and redis.call('ZSCORE', ORDER, order.entry_of(job))
  end

  -- Makes a job ordered, and lists it if it has a place to take.
  function heads.adopt(job)
    local extras, is_in_line = job.extras, job.state == 'scheduled' or job.state == 'ready'
    adoptions = adoptions + 1
    if is_in_line then
      leave(job)
      job.state, job.popped = 'scheduled', nil
    end
    extras.ordered, extras.limited = 1, 1
    if (is_in_line or job.state == 'running') and not has_valid_place(job) then
      if extras.tie then order.leave(job) end
      -- A retry's due time says nothing of its order, so those that have begun go by their tokens.
      extras.begun = has_begun(job) and 1 or nil
      extras.source, extras.place, extras.tie = nil, extras.begun and 0 or job.due, 0
    end
    if is_unfinished(job) then enter(job) else store(job) end
  end

  local function adopt_page(names, cursor)
    local after, found = unpack(redis.call('HSCAN', JOBS, cursor, 'COUNT', PAGE))
    for i = 1, #found, 2 do
      local task = string.match(found[i + 1], '^[^\n]* ([^ \n]+)\n')
      spend(#found[i + 1])
      local job = task and string.find(',' .. names .. ',', ',' .. task .. ',', 1, true)
        and load(found[i])
      if job and not job.malformed and (is_unfinished(job) or job.state == 'dead')
        and not (job.state ~= 'dead' and is_listed(job)) then
        heads.adopt(job)
      end
    end
    return after == '0' and 'done' or after
  end

  -- Goes on listing the task's jobs, and returns whether all are listed.
  local function adopt_all(limits)
    if limits.is_listed ~= nil then return limits.is_listed end
    local prefix = '#' .. limits.names .. ' '
    order.open()
    local mark = redis.call('ZRANGE', ORDER, '[' .. prefix, '(' .. prefix .. '~', 'BYLEX')[1]
    local cursor = mark and string.sub(mark, #prefix + 1) or '0'
    if cursor ~= 'done' then
      -- Leave half the budget, so that a long scan holds back no other task.
      repeat
        cursor = adopt_page(limits.names, cursor)
      until cursor == 'done' or budget <= BUDGET / 2
      order.open()
      if mark then redis.call('ZREM', ORDER, mark) end
      redis.call('ZADD', ORDER, 0, prefix .. cursor)
    end
    limits.is_listed = cursor == 'done'
    return limits.is_listed
  end

  -- Returns when Redis was last found complete, or nil if it has not been since its last loss. Also
  -- returns the time of the first call that Redis lacked even then, as when it is full.
  local function last_sync()
    local generation, time, lacks_from =
      string.match(redis.call('HGET', META, 'synced') or '', '^(%S+) (%d+) (%S+)$')
    if generation ~= (epoch or '') .. '/' .. (term or '') then return nil end
    return tonumber(time), tonumber(lacks_from) or math.huge
  end

  -- Whether Redis may lack a job that comes before this one.
  local function may_lack_earlier(job)
    local synced, lacks_from = last_sync()
    if not synced then return true end
    if job.extras.begun then return false end
    return order.arrival_of(job) >= synced or (job.extras.place or job.due) >= lacks_from
  end

  -- Keeps `head` from starting before a relay that begins after `time`, and asks for that relay.
  local function after_relay(head, time)
    head.relay_from = time
    if time > relayed_at then return head end
    -- This call began a term, so its worker is about to check the queue anyway.
    if tonumber(term) == now_micros then return nil end
    redis.call('HSET', META, 'unsynced', string.format('%d', now))
    return nil, now + RESYNC_MILLIS
  end

  -- Whether the job waits for Redis to be complete, and a recent relay has failed to make it so.
  function heads.awaits_sync(job)
    local failed_at = tonumber(redis.call('HGET', META, 'unsynced')) or 0
    return now < failed_at + 4 * RESYNC_MILLIS and may_lack_earlier(job)
  end

  -- Loads the group's head. Returns nil after correcting an entry, which may change the head.
  local function load_head(head)
    local first = load(head.token)
    if first and first.state == 'scheduled' and not is_listed(first) then
      return heads.adopt(first)
    end
    local entry = order.first_of(head.limits.names, head.group)
    local job = load(string.sub(entry, -20))
    if job and is_unfinished(job) and has_valid_place(job) and order.entry_of(job) == entry then
      return job
    end
    order.remove(entry)
    for name in each_name(head.limits.names) do reopen_lanes(name, head.group) end
    if job and is_unfinished(job) then heads.adopt(job) end
  end

  -- Turns `head`, the first job of a group's line, into the group's head, and returns it. Or
  -- returns nil and the group's next turn, or nothing if the lane must wait for the next claim.
  function heads.find(lane, head, turn)
    local has_barrier = relayed_at < math.huge
    head.adoptions = adoptions
    if has_barrier and not last_sync() then return after_relay(head, turn) end
    if not adopt_all(head.limits) then return nil end

    local first = load(head.token)
    -- take_from_line() cleans up an entry that names no job in this line.
    if not first or first.state ~= 'scheduled' or first.lane ~= lane
      or group_of(first) ~= head.group then
      head.adoptions = adoptions
      return head
    end
    local job = load_head(head)
    if not job then return nil, turn end
    local due = tonumber(redis.call('ZSCORE', line_key(lane, head.group), job.token))
    if not due or due > now then
      redis.call('SADD', blocked_key(job.task .. ' ' .. head.group), lane)
      redis.call('SADD', THROTTLED, lane)
      return nil, math.min(due or math.huge, now + RECHECK_MILLIS)
    end
    head.token, head.due, head.adoptions = job.token, due, adoptions
    if has_barrier and may_lack_earlier(job) then
      return after_relay(head, math.max(turn, order.arrival_of(job) + 1))
    end
    return head
  end

  return heads
end
