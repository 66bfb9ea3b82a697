-- A shortcut for plain jobs: those that have no extra but `audit`, start once and succeed. Most
-- jobs are plain. These functions write what transition() would, in under half of Redis's time, and
-- test_plain_jobs.py checks that both ways store the same.
--
-- Each takes the job's text or nil. For any other job it does nothing, and returns nil or false.
-- Uses: rates

local NEW = '^(..) 1 ([0-9]+) (%-?[0-9]+) 0 ([0-9]+) %- ([^ \n]+)\n([^\n]*)\n\n()'
local STARTED = '^ru 2 ([0-9]+ %-?[0-9]+) 1 ([0-9]+) ([^ ]+) ([^ \n]+)\n([^\n]*)\n\n'
-- A number with at most this many digits is below LARGEST.
local DIGITS = 14
-- The extras that a plain job can have, and the audit level that each means.
local LEVELS = { ['{"audit":0}'] = 0, ['{"audit":1}'] = 1, ['{"audit":2}'] = 2 }

-- Claims a new job and returns its wire form. `entry` is its ready-list entry, or nil for a timer.
function start_plain(token, text, lane, entry, owner)
  local code, due, priority, keep, task, extras, payload_at = string.match(text or '', NEW)
  local level = extras == '' and usual_level() or LEVELS[extras]
  if not level or priority ~= lane or code ~= (entry and 're' or 'sc') or #due > DIGITS
    or #keep > DIGITS or entry and entry ~= token .. ':1:' .. due or queue_limits
    or limits_of(task) or has_group_limits and is_task_held(task) then
    return nil
  end
  local head = 'ru 2 ' .. due .. ' ' .. lane .. ' 1 ' .. keep .. ' ' .. owner .. '/1 ' .. task
    .. '\n' .. extras .. '\n\n'
  text = head .. string.sub(text, payload_at)
  loaded[token] = STALE
  write('HSET', JOBS, token, text)
  write('ZADD', RUNNING, '0', owner .. ' ' .. token)
  if level == 2 then append_event('started', owner, '- -', token, head) end
  return token .. ' ' .. text
end

-- Settles a successful first attempt, and returns true.
function succeed_plain(token, text, claim, timing, outcome)
  local due_and_priority, keep, holder, task, extras = string.match(text or '', STARTED)
  local level = extras == '' and usual_level() or LEVELS[extras]
  if not level or holder ~= claim or #keep > DIGITS then return false end
  if any_prerequisites or indexes_in_doubt then return false end
  local owner = owner_in(claim)
  loaded[token] = STALE
  write('ZREM', RUNNING, owner .. ' ' .. token)
  write('HDEL', JOBS, token)
  recount_task(task, -1)
  if keep == '0' and level ~= 2 then return true end

  text = 'su 3 ' .. due_and_priority .. ' 1 ' .. keep .. ' - ' .. task
    .. '\n' .. extras .. '\n' .. outcome .. '\n'
  if string.find(keep, '^[1-9]') then redis.call('SET', finished_key(token), text, 'PX', keep) end
  if level == 2 then append_event('succeeded', owner, timing, token, text) end
  return true
end
