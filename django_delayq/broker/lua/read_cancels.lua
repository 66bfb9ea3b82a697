#!lua flags=no-writes
-- Lists the claims of a process whose jobs were cancelled while they ran.
--
-- ARGV[2]  the process, as the owner of its claims
-- Returns  { "<token><claim's number>", "1", or "2" to interrupt the attempt, ... }
-- Uses: queue

return redis.call('ZRANGE', cancels_key(ARGV[2]), 0, -1, 'WITHSCORES')
