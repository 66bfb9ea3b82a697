#!lua flags=allow-oom
-- Sets when the dependents that a worker has just linked should be linked again.
--
-- ARGV[2]    the millisecond until which take_chores.lua held them. A chore with any other time
--            was added again or taken by another worker since, and stays unchanged.
-- ARGV[3..]  "<token> <milliseconds from now>" for each
-- Uses: queue

for i = 3, #ARGV do
  local token, delay = string.match(ARGV[i], '^(%S+) (%d+)$')
  if tonumber(redis.call('ZSCORE', CHORES, 'link ' .. token)) == tonumber(ARGV[2]) then
    redis.call('ZADD', CHORES, now + delay, 'link ' .. token)
  end
end
