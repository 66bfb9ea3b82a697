-- A shortcut for plain jobs: those that have no extra but `audit`, start once and succeed. Most
-- jobs are plain. These functions write what transition() would, in under half of Redis's time, and
-- test_plain_jobs.py checks that both ways store the same.
--
-- Each takes the job's text or nil. For any other job it does nothing, and returns nil or false.
-- Uses: queue job indexes events rates

local NEW = '^(..) 1 ([0-9]+) (%-?[0-9]+) 0 ([0-9]+) %- ([^ \n]+)\n([^\n]*)\n\n()'
local STARTED = '^ru 2 ([0-9]+ %-?[0-9]+) 1 ([0-9]+) ([^ ]+) ([^ \n]+)\n([^\n]*)\n\n'
-- A number with at most this many digits is below LARGEST.
local DIGITS = 14
-- The extras that a plain job can have, and the audit level that each means.
local LEVELS = { ['{"audit":0}'] = 0, ['{"audit":1}'] = 1, ['{"audit":2}'] = 2 }

-- Works out the start of a new job. `entry` is its ready-list entry, or nil for a timer. Returns
-- its task, its text as running, and that text without the payload if the start needs an event.
function as_started(token, text, lane, entry, owner)
  local code, due, priority, keep, task, extras, payload_at = string.match(text or '', NEW)
  local level = extras == '' and usual_level() or LEVELS[extras]
  if not level or priority ~= lane or code ~= (entry and 're' or 'sc') or #due > DIGITS
    or #keep > DIGITS or entry and entry ~= token .. ':1:' .. due then
    return nil
  end
  local head = 'ru 2 ' .. due .. ' ' .. lane .. ' 1 ' .. keep .. ' ' .. owner .. '/1 ' .. task
    .. '\n' .. extras .. '\n\n'
  return task, head .. string.sub(text, payload_at), level == 2 and head
end

-- Works out the success of a first attempt. Returns the task and, if the job leaves anything
-- behind, its text as succeeded, for how many milliseconds that is kept, and whether it needs an
-- event.
function as_succeeded(text, claim, outcome)
  local due_and_priority, keep, holder, task, extras = string.match(text or '', STARTED)
  local level = extras == '' and usual_level() or LEVELS[extras]
  if not level or holder ~= claim or #keep > DIGITS or any_prerequisites or indexes_in_doubt then
    return nil
  end
  if keep == '0' and level ~= 2 then return task end
  return task, 'su 3 ' .. due_and_priority .. ' 1 ' .. keep .. ' - ' .. task
    .. '\n' .. extras .. '\n' .. outcome .. '\n', string.match(keep, '^[1-9].*'), level == 2
end

-- Claims a new job and returns its wire form.
function start_plain(token, text, lane, entry, owner)
  if queue_limits then return nil end
  local task, started, head = as_started(token, text, lane, entry, owner)
  if not task or limits_of(task) or has_group_limits and is_task_held(task) then return nil end
  loaded[token] = STALE
  write('HSET', JOBS, token, started)
  write('ZADD', RUNNING, '0', owner .. ' ' .. token)
  if head then append_event('started', owner, '- -', token, head) end
  return token .. ' ' .. started
end

-- Settles a successful first attempt, and returns true.
function succeed_plain(token, text, claim, timing, outcome)
  local task, finished, keep, has_event = as_succeeded(text, claim, outcome)
  if not task then return false end
  local owner = owner_in(claim)
  loaded[token] = STALE
  write('ZREM', RUNNING, owner .. ' ' .. token)
  write('HDEL', JOBS, token)
  recount_task(task, -1)
  if keep then redis.call('SET', finished_key(token), finished, 'PX', keep) end
  if has_event then append_event('succeeded', owner, timing, token, finished) end
  return true
end
