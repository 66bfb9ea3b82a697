-- Adds jobs that have no extra but `audit`, and perhaps a key that no job holds.
--
-- Redis takes longer to set up the code behind transition() than to make these few writes, and the
-- caller waits for it. So this writes the same data directly, which test_plain_jobs.py checks.
-- Uses: indexes events

-- The jobs are ARGV[first] and all after it. `extras` is JSON or empty, and `level` its `audit`.
function add_plain(first, when, lane, keep, task, extras, level)
  local due, count = due_time(when), #ARGV - first + 1
  local is_ready, millis = due == now, string.format('%d', due)
  local head = (is_ready and 're 1 ' or 'sc 1 ') .. millis .. ' ' .. lane .. ' 0 ' .. keep
    .. ' - ' .. task .. '\n' .. extras .. '\n\n'

  local texts, entries = {}, {}
  for i = 1, count do
    local argument = ARGV[first + i - 1]
    local token = string.sub(argument, 1, 20)
    texts[2 * i - 1], texts[2 * i] = token, head .. string.sub(argument, 21)
    if is_ready then
      entries[i] = token .. ':1:' .. millis
    else
      entries[2 * i - 1], entries[2 * i] = millis, token
    end
  end

  -- The jobs come before their index entries, since a host may refuse to let JOBS grow.
  if redis.call('HSET', JOBS, unpack(texts)) < count then
    redis.call('HSET', META, 'doubted', 1)
  end
  local is_first
  if is_ready then
    is_first = redis.call('RPUSH', ready_key(lane), unpack(entries)) == count
  else
    local timers = scheduled_key(lane)
    is_first = due < first_time(timers)
    redis.call('ZADD', timers, unpack(entries))
  end
  -- A lane with an earlier job is listed already, and workers know when to check it.
  if is_first then
    redis.call('ZADD', LANES, lane, lane)
    if is_ready then wake_one() else wake('work') end
  end
  redis.call('ZINCRBY', TASKS, count == 1 and '1' or string.format('%d', count), task)

  if (level or usual_level()) == 2 then
    for i = 1, #texts, 2 do append_event('enqueued', '-', '- -', texts[i], texts[i + 1]) end
  end
end
