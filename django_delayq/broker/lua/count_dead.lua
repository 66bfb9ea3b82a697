#!lua flags=no-writes
-- Counts the dead letters that died by a time, and picks out the given jobs that are among them.
--
-- ARGV[2]    the category "<task> <error>", or nothing for all
-- ARGV[3]    the millisecond
-- ARGV[4..]  a token each, or nothing
-- Returns    { the count, a token of one of those dead letters, ... }
-- Uses: queue

local zset, last = ARGV[2] == '' and DEAD or DEAD .. ':' .. ARGV[2], ARGV[3]
local reply = { redis.call('ZCOUNT', zset, '-inf', last) }
for i = 4, #ARGV do
  local died = redis.call('ZSCORE', zset, ARGV[i])
  if died and tonumber(died) <= tonumber(last) then reply[#reply + 1] = ARGV[i] end
end
return reply
