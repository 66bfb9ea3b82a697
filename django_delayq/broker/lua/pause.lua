#!lua flags=allow-oom
-- Pauses or resumes the queue.
--
-- ARGV[2]  "<1 to pause, 0 to resume> <stamp> <epoch>". The last two are "- -" for a new decision.
--          To restore one from the database, pass what this script returned then. It applies only
--          if Redis has no decision as recent, and only in that epoch unless that is "-".
-- Returns  "<stamp> <epoch>" if it was applied, else nothing
-- Uses: queue once

local pause, stamp, only_in = string.match(ARGV[2], '^([01]) (%S+) (%S+)$')
open_epoch()

return (once(function()
  local last = tonumber(redis.call('HGET', META, 'decided')) or 0
  stamp = tonumber(stamp) or math.max(now_micros, last + 1)
  if stamp <= last or (only_in ~= '-' and only_in ~= epoch) then return '' end
  stamp = string.format('%d', stamp)
  redis.call('HSET', META, 'decided', stamp)
  redis.call('HDEL', META, 'paused')
  if pause == '1' then redis.call('HSET', META, 'paused', 1) end
  wake('work')
  return stamp .. ' ' .. epoch
end))
