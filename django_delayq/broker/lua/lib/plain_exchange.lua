-- A whole exchange in the usual case: plain jobs have succeeded, and the next ones are plain and in
-- the queue's only lane. It writes directly, since Redis takes longer to set up the helpers than to
-- do without them. test_plain_jobs.py checks it against the general code.
-- Uses: queue once plain

-- Applies the settlements from ARGV[first] on, and claims up to `want` jobs. Returns their states,
-- the jobs, and how many were ready before the claim. Then when the next job is due, and whether it
-- is a timer. If there is more to the exchange than that, it changes nothing and returns nil.
function exchange_plain(first, want, lease, relayed, limits)
  if paused or has_group_limits or string.find(limits, '\n* ', 1, true)
    or redis.call('EXISTS', limiters_key(false), EXPIRIES, CHORES, LOCKED) > 0 then
    return nil
  end
  local lane, other_lane = unpack(redis.call('ZRANGE', LANES, '0', '1'))
  if other_lane or lane == ISOLATED then return nil end
  local due = lane and first_time(scheduled_key(lane)) or math.huge
  -- One more than is wanted shows whether any is left.
  local entries = lane and redis.call('LRANGE', ready_key(lane), '0', want) or {}
  local are_timers = due <= now
  if are_timers then
    if entries[1] then return nil end
    entries = redis.call(
      'ZRANGE', scheduled_key(lane), '-inf', math.min(now, relayed), 'BYSCORE', 'LIMIT', '0', want)
  end

  local claim, owner, seen = client .. '/1', client .. ' ', {}
  local success = ' ' .. claim .. ' succeeded same '
  local ended, unlisted, counts, results = {}, {}, {}, {}
  for i = 1, #ARGV - first + 1 do
    local settlement = ARGV[first + i - 1]
    local token = string.sub(settlement, 1, 20)
    if seen[token] or string.sub(settlement, 21, 20 + #success) ~= success then return nil end
    ended[i], unlisted[i], seen[token] = token, owner .. token, true
  end
  for i, stored in ipairs(ended[1] and redis.call('HMGET', JOBS, unpack(ended)) or ended) do
    local timing, outcome = string.match(ARGV[first + i - 1], '^([^\n]+)\n(.*)$', 21 + #success)
    local task, text, keep, has_event = as_succeeded(stored, claim, outcome)
    if not task then return nil end
    counts[task] = (counts[task] or 0) - 1
    if text then results[#results + 1] = { ended[i], text, keep or false, has_event and timing } end
  end

  local claimed, started, listed, heads = {}, {}, {}, {}
  for i = 1, math.min(#entries, want) do
    if budget <= 0 then break end
    local entry = not are_timers and entries[i]
    local token = entry and string.sub(entry, 1, 20) or entries[i]
    local stored = redis.call('HGET', JOBS, token)
    local task, text, head = as_started(token, stored, lane, entry, client)
    if not task or seen[token] then return nil end
    if limits ~= '' and string.find(limits, '\n' .. task .. ' ', 1, true) then return nil end
    spend(#stored)
    claimed[i], heads[i], seen[token] = token .. ' ' .. text, head, true
    started[2 * i - 1], started[2 * i] = token, text
    listed[2 * i - 1], listed[2 * i] = '0', owner .. token
  end

  local function settle()
    for _, result in ipairs(results) do
      local token, text, keep, timing = unpack(result)
      if keep then redis.call('SET', finished_key(token), text, 'PX', keep) end
      if timing then append_event('succeeded', client, timing, token, text) end
    end
    if ended[1] then
      redis.call('HDEL', JOBS, unpack(ended))
      redis.call('ZREM', RUNNING, unpack(unlisted))
    end
    for task, change in pairs(counts) do
      if tonumber(redis.call('ZINCRBY', TASKS, change, task)) <= 0 then
        redis.call('ZREM', TASKS, task)
      end
    end
    return string.rep('su', #ended)
  end
  local states, repeated = '', false
  if next(seen) then states, repeated = once(settle) end
  if repeated then return nil end

  if claimed[1] then
    for i = 1, #claimed do
      if heads[i] then append_event('started', client, '- -', started[2 * i - 1], heads[i]) end
    end
    redis.call('HSET', JOBS, unpack(started))
    redis.call('ZADD', RUNNING, unpack(listed))
    if are_timers then
      redis.call('ZREMRANGEBYRANK', scheduled_key(lane), '0', #claimed - 1)
      due = first_time(scheduled_key(lane))
    else
      redis.call('LTRIM', ready_key(lane), #claimed, '-1')
      redis.call('HINCRBY', META, 'popped:' .. lane, #claimed)
    end
    take_lease(lease)
  end

  local ready, is_list_left = #claimed, not are_timers and #entries > #claimed
  if is_list_left and ready > 0 then
    ready = ready + redis.call('LLEN', ready_key(lane)) - redis.call('SCARD', tombstones_key(lane))
  elseif due <= now and ready > 0 then
    ready = ready + redis.call('ZCOUNT', scheduled_key(lane), '-inf', now)
  end
  if is_list_left then return states, claimed, ready, now, false end
  if lane and due == math.huge then redis.call('ZREM', LANES, lane) end
  return states, claimed, ready, due, due < math.huge
end
