#!lua flags=no-writes
-- Counts the jobs that wait to run again after a failure, for the few hundred largest tasks.
--
-- Returns  { { "<task> <the error of its next retry>", how many jobs }, ... }
-- Uses: queue indexes

-- The first release leaves an entry behind when it cancels or runs a job. Such entries are
-- skipped up to the first live one, as far as the budget allows.
local function count_retries(task)
  local index = retries_key(task)
  for count = redis.call('ZCOUNT', index, now + 1, '+inf'), 1, -1 do
    if budget <= 0 then return { task .. ' ', count } end
    local job = load(redis.call('ZRANGE', index, -count, -count)[1])
    if job and job.state == 'scheduled' and job.due > now then return { category_of(job), count } end
  end
end

local counts = {}
for _, task in ipairs(redis.call('ZRANGE', TASKS, 0, 2 * BUDGET, 'REV')) do
  counts[#counts + 1] = count_retries(task)
end
return counts
