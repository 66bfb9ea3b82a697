-- Keeps enforcing limits after Redis has lost slots or starts.
--
-- After a loss, a job may still run in a slot that Redis has forgotten. Its worker stops it within
-- a lease, so limited jobs wait that long. Meanwhile recount_starts.lua refills the rate windows.
-- Uses: rates lines job

-- How much later than its claim a forgotten start may have been.
local LATE = 500
-- After a loss of data, a lock is in doubt for as long as a slot under these limits.
ONE_AT_A_TIME = { concurrency = 1, starts = 0, window = 0 }

-- Detects a restart or failover, which may have lost claims that the database never saw. A proxy
-- can keep a worker's connection open through either. INFO may be forbidden, hence pcall.
local has_checked_primary = false
function detect_failover()
  if has_checked_primary then return end
  has_checked_primary = true
  local info = redis.pcall('INFO', 'replication')
  local found = type(info) == 'string' and string.match(info, 'master_replid:(%x+)')
  if found and found ~= primary then
    if primary then record_loss() end
    redis.call('HSET', META, 'primary', found)
    begin_term()
  end
end

-- Rebuilds `slots` from the running jobs, if that key alone was evicted.
local has_checked_slots = false
local function check_slots()
  if has_checked_slots then return end
  has_checked_slots = true
  local token = redis.call('EXISTS', SLOTS) == 0 and redis.call('HGET', META, 'holder')
  if not token then return end
  redis.call('HDEL', META, 'holder')
  local budget_before, holder = budget, load(token)
  flush_writes(RUNNING)
  -- The holder may just have ended on an earlier release's worker, which does not clear the field.
  local is_whole = not (holder and holder.extras.slot)
    or redis.call('ZSCORE', RUNNING, owner_of(holder) .. ' ' .. token)
  for _, member in ipairs(redis.call('ZRANGE', RUNNING, 0, -1)) do
    local job = load(string.match(member, '%S*$'))
    is_whole = is_whole and job
    if job and job.extras.slot then take_slot(job, job.extras.slot) end
  end
  flush_writes(SLOTS)
  if not is_whole then record_loss() end
  budget = budget_before
end

-- Returns the time from which a known loss of data no longer holds back a job with these limits.
function end_of_recovery(limits)
  if not lost_at then return now end
  local window = math.max(limits.window, limits.group_rate and limits.group_rate.window or 0)
  local wait = limits.concurrency > 0 and lease_millis or math.min(window + LATE, lease_millis)
  return math.max(now, lost_at + wait)
end

-- Looks for a new loss of data, and then returns end_of_recovery().
function recovered_at(limits)
  if limits.concurrency == 0 and limits.starts == 0 and not limits.group_rate then return now end
  detect_failover()
  if limits.concurrency > 0 then check_slots() end
  if limits.starts > 0 then check_windows(limits) end
  return end_of_recovery(limits)
end
