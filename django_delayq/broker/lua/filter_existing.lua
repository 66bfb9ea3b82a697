#!lua flags=no-writes
-- Returns those of the given jobs that are unfinished or dead letters.
--
-- ARGV[2..]  a token each
-- Returns    { a token, ... }
-- Uses: queue

local existing = {}
for i = 2, #ARGV do
  if redis.call('HEXISTS', JOBS, ARGV[i]) == 1 then existing[#existing + 1] = ARGV[i] end
end
return existing
