#!lua flags=allow-oom
-- Checks for keys that Redis has evicted. If any are, marks the queue and wakes the audit writers.
--
-- Returns  what is missing, with spaces between, or nothing
-- Uses: queue seals integrity

open_epoch()
check_seals()
local found = not damaged and find_damage()
if found and found[1] then record_damage(found) end
return damaged or ''
