-- Adds one job that has no extra but `audit`, and perhaps a key that no job holds.
--
-- Redis takes longer to set up the code behind transition() than to make these few writes, and the
-- caller waits for it. So this writes the same data directly, which test_plain_jobs.py checks.
-- Uses: queue indexes

-- `argument` is "<token><payload>", and `extras` is JSON or empty. Returns the job's text.
function add_one(argument, due, lane, keep, task, extras)
  local token, millis = string.sub(argument, 1, 20), string.format('%d', due)
  local text = (due == now and 're 1 ' or 'sc 1 ') .. millis .. ' ' .. lane .. ' 0 ' .. keep
    .. ' - ' .. task .. '\n' .. extras .. '\n\n' .. string.sub(argument, 21)
  -- The job comes before its index entries, since a host may refuse to let JOBS grow.
  if redis.call('HSET', JOBS, token, text) == 0 then redis.call('HSET', META, 'doubted', 1) end
  local is_first
  if due == now then
    is_first = redis.call('RPUSH', ready_key(lane), token .. ':1:' .. millis) == 1
  else
    local timers = scheduled_key(lane)
    local first = redis.call('ZRANGE', timers, '0', '0', 'WITHSCORES')[2]
    is_first = not first or due < tonumber(first)
    redis.call('ZADD', timers, millis, token)
  end
  -- A lane with an earlier job is listed already, and workers know when to check it.
  if is_first then
    redis.call('ZADD', LANES, lane, lane)
    if due == now then wake_one() else wake('work') end
  end
  redis.call('ZINCRBY', TASKS, '1', task)
  return text
end
