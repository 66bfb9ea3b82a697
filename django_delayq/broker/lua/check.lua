#!lua flags=allow-oom
-- Looks for keys that Redis has evicted, and calls an auditor to them.
--
-- Returns  what is missing, with spaces between, or nothing
--
-- Uses: queue seals integrity

open_epoch()
check_seals()
local found = not damaged and find_damage()
if found and found[1] then note_damage(found) end
return damaged or ''
