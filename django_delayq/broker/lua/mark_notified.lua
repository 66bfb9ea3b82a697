#!lua flags=allow-oom
-- Records that dependents have been notified of their prerequisites' ends.
--
-- ARGV[2..]  "<token> <dependent's id> ..." for each prerequisite
-- Uses: queue job dependents

-- The caller takes the next chore itself, so no wake-up is needed.
defer_wakeups = true
for i = 2, #ARGV do
  local dependents = words(ARGV[i])
  local token = table.remove(dependents, 1)
  redis.call('SREM', awaited_key(token), unpack(dependents))
  if redis.call('EXISTS', end_key(token)) == 1 then
    redis.call('ZREM', dependents_key(token), unpack(dependents))
    review_end(token)
  else
    -- The prerequisite is a dead letter, and only its conditional dependents were told.
    for _, id in ipairs(dependents) do
      if is_conditional(id) then redis.call('ZREM', dependents_key(token), id) end
    end
    if is_conditional(dependents[1]) then add_chore('tell', token) end
  end
end
