#!lua
-- A faster enqueue.lua for plain jobs, which have no key and no extra but `audit`. Most jobs are
-- plain. The arguments are the same, and the reply is always empty. test_plain_jobs.py checks that
-- both store the same.
-- Uses: meta

-- The commonest call adds one job that is due at once and has no event. This has few functions,
-- since Redis creates each of them on every call.
-- Uses: queue once add_one
local lane, keep, task, asked =
  string.match(ARGV[2], '^%+0%.000 ([^ ]+) ([^ ]+) [^ ]+ ([^ \n]+)[^\n]*\n\n (.*)')
if not lane or ARGV[4] or not is_epoch_open then return nil end
local level = asked ~= '' and string.sub(asked, -2, -2)
  or audit_level == 'off' and '0' or audit_level == 'failures' and '1' or '2'
if level == '2' then return nil end
local receipt = write_receipt_key(client)
local last = string.match(redis.call('GET', receipt) or '', '^[0-9]+')
if last and tonumber(last) >= tonumber(number) then return nil end

local extras = (asked ~= '' or audited) and '{"audit":' .. level .. '}' or ''
add_one(ARGV[3], now, lane, keep, task, extras)
redis.call('SET', receipt, number .. ' ', 'PX', RECEIPT_MILLIS)
return ''

-- Any other call makes the writes of lib/add_one.lua, for all its jobs at once.
-- Uses: queue once indexes events
return (once(function()
  open_epoch()
  local when, lane, keep, task = string.match(ARGV[2], '^([^ ]+) ([^ ]+) ([^ ]+) [^ ]+ ([^ \n]+)')
  -- The extras end the options, and are either empty or {"audit": <digit>}. 125 is "}".
  local asked = string.byte(ARGV[2], -1) == 125 and tonumber(string.sub(ARGV[2], -2, -2))
  local level = audit_extra(asked, #ARGV - 2)
  local due = due_time(when)
  local is_ready, millis, count = due == now, string.format('%d', due), #ARGV - 2
  local head = (is_ready and 're 1 ' or 'sc 1 ') .. millis .. ' ' .. lane .. ' 0 ' .. keep
    .. ' - ' .. task .. (level and '\n{"audit":' .. level .. '}\n\n' or '\n\n\n')

  local texts, entries = {}, {}
  for i = 1, count do
    local token = string.sub(ARGV[i + 2], 1, 20)
    texts[2 * i - 1], texts[2 * i] = token, head .. string.sub(ARGV[i + 2], 21)
    if is_ready then
      entries[i] = token .. ':1:' .. millis
    else
      entries[2 * i - 1], entries[2 * i] = millis, token
    end
  end

  if redis.call('HSET', JOBS, unpack(texts)) < count then
    redis.call('HSET', META, 'doubted', 1)
  end
  local is_first
  if is_ready then
    is_first = redis.call('RPUSH', ready_key(lane), unpack(entries)) == count
  else
    is_first = due < first_time(scheduled_key(lane))
    redis.call('ZADD', scheduled_key(lane), unpack(entries))
  end
  if is_first then
    redis.call('ZADD', LANES, lane, lane)
    if is_ready then wake_one() else wake('work') end
  end
  redis.call('ZINCRBY', TASKS, string.format('%d', count), task)

  if (level or usual_level()) == 2 then
    for i = 1, #texts, 2 do append_event('enqueued', '-', '- -', texts[i], texts[i + 1]) end
  end
  return ''
end))
