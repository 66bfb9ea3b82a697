-- A whole exchange in the usual case: plain jobs have succeeded, and the next ones are plain and
-- ready in the queue's only lane. It writes directly, since Redis takes longer to set up the
-- helpers than to do without them. test_plain_jobs.py checks it against the general code.
-- Uses: queue once plain

-- Applies the settlements from ARGV[first] on, and claims up to `want` jobs. Returns their states,
-- the jobs, when the next job is due, and how many were ready before the claim. If there is more to
-- the exchange than that, it changes nothing and returns nil.
function exchange_plain(first, want, lease, limits)
  if paused or has_group_limits or string.find(limits, '\n* ', 1, true)
    or redis.call('EXISTS', limiters_key(false), EXPIRIES, CHORES, LOCKED) > 0 then
    return nil
  end
  local lane, other_lane = unpack(redis.call('ZRANGE', LANES, '0', '1'))
  local due = lane and first_time(scheduled_key(lane)) or math.huge
  if other_lane or lane == ISOLATED or due <= now then return nil end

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

  local entries = lane and redis.call('LRANGE', ready_key(lane), '0', want) or {}
  local claimed, started, listed, heads = {}, {}, {}, {}
  for i = 1, math.min(#entries, want) do
    if budget <= 0 then break end
    local token = string.sub(entries[i], 1, 20)
    local stored = redis.call('HGET', JOBS, token)
    local task, text, head = as_started(token, stored, lane, entries[i], client)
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
    redis.call('LTRIM', ready_key(lane), #claimed, '-1')
    redis.call('HINCRBY', META, 'popped:' .. lane, #claimed)
    take_lease(lease)
  end
  if #entries == #claimed then
    if lane and due == math.huge then redis.call('ZREM', LANES, lane) end
    return states, claimed, due, #claimed
  end
  local ready = claimed[1]
    and #claimed + redis.call('LLEN', ready_key(lane)) - redis.call('SCARD', tombstones_key(lane))
  return states, claimed, now, ready or 0
end
