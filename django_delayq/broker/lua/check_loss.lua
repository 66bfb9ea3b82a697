#!lua flags=allow-oom
-- Checks for lost writes by comparing the queue with the database's checkpoint.
--
-- ARGV[2, 3]  the checkpoint's epoch and position
-- ARGV[4]     "look" to change nothing; "alert" to open an epoch, and wake audit writers on a loss
-- Returns     { a status as in lib/loss_check.lua, the epoch, the stored position, its mark }
-- Uses: queue loss_check

local alert = ARGV[4] == 'alert'
if alert then open_epoch() end
local status = compare_with(ARGV[2], ARGV[3])
if alert and status ~= 'in_sync' then
  wake('audit')
  if ARGV[2] ~= '-' and redis.call('HEXISTS', META, 'disputed') == 0 then record_loss() end
end
return loss_reply(status)
