-- Most jobs have no extra but `audit`, start once and succeed. For those two steps, this spells out
-- what move() would store, in under half of Redis's time. A test holds the two ways alike.
--
-- Each function takes the job's record, or nil, and leaves any other kind of job untouched.
--
-- Uses: rates

local NEW = '^(..) 1 ([0-9]+) (%-?[0-9]+) 0 ([0-9]+) %- ([^ \n]+)\n([^\n]*)\n\n()'
local STARTED = '^ru 2 ([0-9]+ %-?[0-9]+) 1 ([0-9]+) ([^ ]+) ([^ \n]+)\n([^\n]*)\n\n'
-- With no more digits, a number is below LARGEST.
local DIGITS = 14
-- By the extras that a plain job can have, its audit level.
local LEVELS = { ['{"audit":0}'] = 0, ['{"audit":1}'] = 1, ['{"audit":2}'] = 2 }

-- `entry` is the job's in a ready list, or nil for a timer. Returns the job in wire form.
function start_plain(token, record, lane, entry, owner)
  local code, due, priority, keep, task, extras, payload_at = string.match(record or '', NEW)
  local level = extras == '' and usual_level() or LEVELS[extras]
  if not level or priority ~= lane or code ~= (entry and 're' or 'sc') or #due > DIGITS
    or #keep > DIGITS or entry and entry ~= token .. ':1:' .. due or queue_limits
    or limits_of(task) then
    return nil
  end
  local head = 'ru 2 ' .. due .. ' ' .. lane .. ' 1 ' .. keep .. ' ' .. owner .. '/1 ' .. task
    .. '\n' .. extras .. '\n\n'
  record = head .. string.sub(record, payload_at)
  loaded[token] = STALE
  write('HSET', JOBS, token, record)
  write('ZADD', RUNNING, '0', owner .. ' ' .. token)
  if level == 2 then append_event('started', owner, '- -', token, head) end
  return token .. ' ' .. record
end

function succeed_plain(token, record, claim, timing, outcome)
  local due_and_priority, keep, holder, task, extras = string.match(record or '', STARTED)
  local level = extras == '' and usual_level() or LEVELS[extras]
  if not level or holder ~= claim or #keep > DIGITS or watched or doubted then return false end
  local owner = owner_in(claim)
  loaded[token] = STALE
  write('ZREM', RUNNING, owner .. ' ' .. token)
  write('HDEL', JOBS, token)
  recount_task(task, -1)
  if keep == '0' and level ~= 2 then return true end

  record = 'su 3 ' .. due_and_priority .. ' 1 ' .. keep .. ' - ' .. task
    .. '\n' .. extras .. '\n' .. outcome .. '\n'
  if string.find(keep, '^[1-9]') then redis.call('SET', finished_key(token), record, 'PX', keep) end
  if level == 2 then append_event('succeeded', owner, timing, token, record) end
  return true
end
