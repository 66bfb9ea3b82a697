#!lua flags=allow-oom
-- Adds starts to their rate windows again, and holds to their groups, in case Redis has lost them.
-- No start is counted twice.
--
-- ARGV[2]    the limits, which lib/rates.lua describes
-- ARGV[3]    the time of a loss, to mark its windows as refilled; or else "-"
-- ARGV[4..]  "<millisecond> <token> <claim's number> <task> <group>" for each start, and
--            "<millisecond of its end> <name>,<name>,...\n<group>" for each hold
-- Returns    the time of the last loss if the windows have not been refilled since, or else 0
-- Uses: queue rates

set_limits(ARGV[2])

local function recount(entry)
  local ends, names, held = string.match(entry, '^(%d+) (%S+)\n(.*)$')
  if ends then return hold_group(names, held, tonumber(ends)) end
  local time, token, count, task, group = string.match(entry, '^(%d+) (%S+) (%d+) (%S+) (.*)$')
  local job = { token = token, claim = '/' .. count, task = task, extras = { group = group } }
  recount_start(job, tonumber(time))
end

as_batch(function()
  for i = 4, #ARGV do recount(ARGV[i]) end
end)

if ARGV[3] ~= '-' then redis.call('HSET', META, 'recounted', ARGV[3]) end
local loss = tonumber(lost_at)
return loss ~= tonumber(redis.call('HGET', META, 'recounted')) and loss or 0
