#!lua flags=allow-oom
-- Stores which results a process's jobs wait for, and lists those of all the processes.
--
-- ARGV[2]  the process's owner name
-- ARGV[3]  its waits, as JSON
-- ARGV[4]  for how many milliseconds they count
-- Returns  { { an owner, its waits }, ... }
-- Uses: queue

local WAITERS = BASE .. 'waiters'
local function waits_key(owner) return BASE .. 'waits:' .. owner end

redis.call('SET', waits_key(ARGV[2]), ARGV[3], 'PX', ARGV[4])
redis.call('ZADD', WAITERS, now + tonumber(ARGV[4]), ARGV[2])
redis.call('ZREMRANGEBYSCORE', WAITERS, '-inf', now)
redis.call('PEXPIRE', WAITERS, ARGV[4])

local reply = {}
for _, owner in ipairs(redis.call('ZRANGE', WAITERS, 0, BUDGET - 1)) do
  local waits = redis.call('GET', waits_key(owner))
  if waits then reply[#reply + 1] = { owner, waits } end
end
return reply
