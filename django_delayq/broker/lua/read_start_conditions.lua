#!lua flags=no-writes
-- Reads what a claim would consult before it starts one job. It follows lib/claim.lua and
-- lib/limits.lua, so a new reason to hold a job back there needs a figure here.
--
-- ARGV[2]  "<token> <the lease in milliseconds> <task> <group>". The job need not be in Redis.
-- ARGV[3]  the limits, which lib/rates.lua describes
-- Returns  { now, 1 if Redis has the job, 1 if the queue is paused, 1 if it is a poison job,
--            its group's slots in use, when the task's rate allows a start, when the queue's does,
--            when its group's does, when its group's hold ends, when a loss of data stops holding
--            it back, the fewest due jobs that can be ahead of it, when its owner's lease ends or
--            0, { the id of a prerequisite whose success has reached it, ... }, the token of
--            another job that heads its ordered group, 1 if Redis may lack an earlier job of that
--            group, the token of the running job that has its lock, 1 if it is that lock's waiter }
-- Uses: queue job depths limits dependents locks

local token, lease, task, group = string.match(ARGV[2], '^(%S+) (%d+) (%S+) (.*)$')
set_limits(ARGV[3], lease)
local job, limits = load(token), limits_of(task)

-- Only the front of a ready list is read, and every tombstone may be in that part.
local function listed_ahead(lane)
  local count = 0
  for _, entry in ipairs(redis.call('LRANGE', ready_key(lane), 0, BUDGET - 1)) do
    local other, due = string.match(entry, ENTRY)
    if other == token or (tonumber(due) or 0) > job.due then break end
    count = count + 1
  end
  return math.max(0, count - redis.call('SCARD', tombstones_key(lane)))
end

-- A limited lane is left out, since its jobs may be unable to start before this one.
local function count_ahead()
  local count = 0
  for _, lane in ipairs(count_depths().lanes) do
    local priority = tonumber(lane.name) or -math.huge
    if priority > job.priority then
      count = count + lane.due + lane.listed
    elseif priority == job.priority then
      local timers = scheduled_key(lane.name)
      count = count + listed_ahead(lane.name)
        + (redis.call('ZRANK', timers, token) or redis.call('ZCOUNT', timers, '-inf', job.due - 1))
    end
  end
  return count
end

local taken, recovered, ahead, lease_end = 0, now, 0, 0
if limits then recovered = end_of_recovery(limits) end
if queue_limits then recovered = math.max(recovered, end_of_recovery(queue_limits)) end
if job and job.state == 'running' then
  lease_end = tonumber(redis.call('ZSCORE', LEASES, owner_of(job))) or 0
elseif job and UNSTARTED[job.state] and job.due <= now then
  ahead = count_ahead()
  if limits then taken = select(2, fullest_slots(limits.names, group_of(job))) end
end

local lock = job and job.state ~= 'running' and job.extras.lock
local holder = lock and use_locks().holder_of(lock)
local is_waiter = lock and (tonumber(redis.call('ZSCORE', LOCKED, token)) or 0) > now
if lock then recovered = math.max(recovered, end_of_recovery(ONE_AT_A_TIME)) end

local is_poison = job and (job.extras.losses or 0) >= ISOLATE_AFTER
local met = job and job.extras.waits and redis.call('SMEMBERS', met_key(token)) or {}
local head, is_unsynced = '', false
if limits and limits.is_ordered and job and UNSTARTED[job.state] and not job.extras.waits then
  local entry = use_order().first_of(limits.names, group_of(job))
  local first = entry and load(string.sub(entry, -20))
  if first and first ~= job and (first.extras.begun or first.due <= now) then head = first.token end
  is_unsynced = use_order_heads().awaits_sync(job)
end
return {
  now, job and 1 or 0, paused and 1 or 0, is_poison and 1 or 0,
  taken, next_start(limits), next_start(queue_limits), next_start(limits_of_group(limits, group)),
  end_of_hold(task, group), recovered, ahead, lease_end, met,
  head, is_unsynced and 1 or 0, holder or '', is_waiter and 1 or 0,
}
