#!lua flags=allow-oom
-- Notes that dependents have heard of their prerequisites' ends.
--
-- ARGV[2..]  "<token> <dependent's id> ..." for each prerequisite
--
-- Uses: queue job dependents

-- The caller goes on to the next chore by itself.
defer_wakeups = true
for i = 2, #ARGV do
  local dependents = words(ARGV[i])
  local token = table.remove(dependents, 1)
  redis.call('SREM', awaited_key(token), unpack(dependents))
  if redis.call('EXISTS', end_key(token)) == 1 then
    redis.call('ZREM', dependents_key(token), unpack(dependents))
    review_end(token)
  end
end
