#!lua flags=no-writes
-- Reads whose the queue is and what it has lost. It works on a Redis that refuses writes too.
--
-- ARGV[2, 3]  the checkpoint's epoch and position
-- Returns     { the installation's token, the missing kinds of key with spaces between,
--               { a status as in lib/loss_check.lua, the epoch, the stored position, its mark } }
-- Uses: queue loss_check seals integrity

local lacks_keys = sealed and redis.call('HEXISTS', HOLDERS, SEAL) == 0
local missing = damaged or lacks_keys and 'keys' or table.concat(find_damage(true), ' ')
return { installation or '', missing, loss_reply(compare_with(ARGV[2], ARGV[3])) }
