#!lua flags=allow-oom
-- Says when dependents that a worker has just linked should be linked again.
--
-- ARGV[2]    the millisecond to which take_chores.lua put them off. One that is due sooner has
--            begun to wait afresh since, and is left alone.
-- ARGV[3..]  "<token> <milliseconds from now>" for each
--
-- Uses: queue

for i = 3, #ARGV do
  local token, delay = string.match(ARGV[i], '^(%S+) (%d+)$')
  if (tonumber(redis.call('ZSCORE', CHORES, 'link ' .. token)) or 0) >= tonumber(ARGV[2]) then
    redis.call('ZADD', CHORES, now + delay, 'link ' .. token)
  end
end
