#!lua flags=allow-oom
-- Adds starts to their rate windows again, in case Redis has lost them. None is counted twice.
--
-- ARGV[2]    the limits, which lib/rates.lua describes
-- ARGV[3]    the time of a loss, to mark its windows as refilled; or else "-"
-- ARGV[4..]  "<millisecond> <token> <claim's number> <task>" for each start
-- Returns    the time of the last loss if the windows have not been refilled since, or else 0
-- Uses: queue rates

set_limits(ARGV[2])
for i = 4, #ARGV do
  local time, token, claim_number, task = string.match(ARGV[i], '^(%d+) (%S+) (%d+) (%S+)$')
  recount_start({ token = token, claim = '/' .. claim_number, task = task }, tonumber(time))
end

if ARGV[3] ~= '-' then redis.call('HSET', META, 'recounted', ARGV[3]) end
local loss = tonumber(lost_at)
return loss ~= tonumber(redis.call('HGET', META, 'recounted')) and loss or 0
