#!lua flags=allow-oom
-- Checks for keys that Redis has evicted. If any are, marks the queue and wakes the audit writers.
--
-- ARGV[2]  "alert"; or "look" to change nothing, which covers the indexes alone
-- Returns  what is missing, with spaces between, or nothing
-- Uses: queue seals integrity

if ARGV[2] == 'look' then
  local lacks_keys = sealed and redis.call('HEXISTS', HOLDERS, SEAL) == 0
  return damaged or lacks_keys and 'keys' or table.concat(find_damage(true), ' ')
end

open_epoch()
check_seals()
local found = not damaged and find_damage()
if found and found[1] then record_damage(found) end
return damaged or ''
