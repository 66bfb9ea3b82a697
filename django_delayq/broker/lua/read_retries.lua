#!lua flags=no-writes
-- Counts the jobs that wait to run again after a failure, for the few hundred largest tasks.
--
-- Returns  { { "<task> <the error of its next retry>", how many jobs }, ... }
-- Uses: queue indexes

local counts = {}
for _, task in ipairs(redis.call('ZRANGE', TASKS, 0, 2 * BUDGET, 'REV')) do
  local index = retries_key(task)
  local count = redis.call('ZCOUNT', index, now + 1, '+inf')
  if count > 0 then
    local token = redis.call('ZRANGE', index, now + 1, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
    local job = budget > 0 and load(token)
    counts[#counts + 1] = { job and category_of(job) or task .. ' ', count }
  end
end
return counts
