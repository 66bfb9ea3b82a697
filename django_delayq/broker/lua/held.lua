#!lua flags=no-writes
-- Which of some jobs are unfinished or dead letters.
--
-- ARGV[2..]  a token each
-- Returns    { a token, ... }
--
-- Uses: queue

local held = {}
for i = 2, #ARGV do
  if redis.call('HEXISTS', JOBS, ARGV[i]) == 1 then held[#held + 1] = ARGV[i] end
end
return held
