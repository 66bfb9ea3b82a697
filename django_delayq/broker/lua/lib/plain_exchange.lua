-- A whole exchange for jobs that arrive one by one: a few plain successes, and a claim of all the
-- ready jobs, if they are few and plain too. It writes directly, since Redis takes longer to set up
-- the helpers than to do without them. test_plain_jobs.py checks it against the general code.
-- Uses: queue once plain

-- More jobs than this share the cost of setting up the general code.
local FEW = 16
local SUCCESS = '^([^ ]+) ([^ ]+) succeeded [^ ]+ ([^\n]+)\n(.*)$'

-- Applies the settlements from ARGV[first] on, and claims up to `want` jobs. Returns their states,
-- the jobs, and when the next timer is due. If there is more to it, changes nothing and returns nil.
function exchange_plain(first, want, lease, limits)
  if paused or has_group_limits or ARGV[first + FEW] or string.find(limits, '\n* ', 1, true) then
    return nil
  end
  local successes, starts, seen = {}, {}, {}
  for i = first, #ARGV do
    local token, claim, timing, outcome = string.match(ARGV[i], SUCCESS)
    if not token or seen[token] or claim ~= client .. '/1' then return nil end
    local success = { token, timing, as_succeeded(redis.call('HGET', JOBS, token), claim, outcome) }
    if not success[3] then return nil end
    successes[#successes + 1], seen[token] = success, true
  end

  if redis.call('EXISTS', limiters_key(false), EXPIRIES, CHORES, LOCKED) > 0 then return nil end
  local lane, other_lane = unpack(redis.call('ZRANGE', LANES, '0', '1'))
  local due = lane and first_time(scheduled_key(lane)) or math.huge
  if other_lane or lane == ISOLATED or due <= now then return nil end
  local entries = lane and redis.call('LRANGE', ready_key(lane), '0', FEW) or starts
  if #entries > math.min(want, FEW) then return nil end
  for i, entry in ipairs(entries) do
    local token = string.sub(entry, 1, 20)
    local task, text, head = as_started(token, redis.call('HGET', JOBS, token), lane, entry, client)
    if not task or seen[token] or budget <= 0
      or string.find(limits, '\n' .. task .. ' ', 1, true) then return nil end
    spend(#text)
    starts[i], seen[token] = { token, text, head }, true
  end

  local states, claimed = string.rep('su', #successes), {}
  -- A repeat finds its own changes, and so has returned above, unless it made none.
  if next(seen) and select(2, once(function() return states end)) then return nil end
  for _, success in ipairs(successes) do
    local token, timing, task, text, keep, has_event = unpack(success, 1, 6)
    redis.call('ZREM', RUNNING, client .. ' ' .. token)
    redis.call('HDEL', JOBS, token)
    if tonumber(redis.call('ZINCRBY', TASKS, '-1', task)) <= 0 then
      redis.call('ZREM', TASKS, task)
    end
    if keep then redis.call('SET', finished_key(token), text, 'PX', keep) end
    if has_event then append_event('succeeded', client, timing, token, text) end
  end
  for i, start in ipairs(starts) do
    local token, text, head = unpack(start)
    redis.call('HSET', JOBS, token, text)
    redis.call('ZADD', RUNNING, '0', client .. ' ' .. token)
    if head then append_event('started', client, '- -', token, head) end
    claimed[i] = token .. ' ' .. text
  end
  if claimed[1] then
    redis.call('DEL', ready_key(lane))
    redis.call('HINCRBY', META, 'popped:' .. lane, #claimed)
    take_lease(lease)
  end
  if lane and due == math.huge then redis.call('ZREM', LANES, lane) end
  return states, claimed, due
end
