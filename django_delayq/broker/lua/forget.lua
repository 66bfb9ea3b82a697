#!lua flags=allow-oom
-- Erases jobs' data, and ends the jobs that are not running. Repeating it changes nothing.
-- A running job is marked as forgotten, so that nothing of its attempt is stored.
--
-- ARGV[2]    the outcome that replaces each job's own
-- ARGV[3]    1 to give each job a record whatever its audit level, else 0
-- ARGV[4..]  a token each
-- Returns    { for as many as the budget allows, "applied", "running" or "not_found" }
-- Events     cancelled; discarded; for a finished job, its last event again
-- Uses: queue states seals

local outcome, needs_record = ARGV[2], ARGV[3] == '1'

local function erase(job)
  local extras = job.extras
  job.payload, job.outcome, job.verbatim = '', outcome, nil
  extras.key, extras.about, extras.progress, extras.forgotten = nil, nil, nil, 1
  -- A running job needs these to release its slots. A lock is a hash of its schedule's key.
  if job.state ~= 'running' then extras.group, extras.lock = nil, nil end
  if needs_record then extras.audit = 2 end
end

local function forget_stored(job)
  local extras, state, is_repeat = job.extras, job.state, job.extras.forgotten
  if extras.key then set_holding(job, false) end
  if extras.about then redis.call('ZREM', ABOUT, about_entry(job)) end
  if state == 'running' then
    erase(job)
    if is_repeat then store(job) else cancel(job) end
    return 'running'
  end
  -- The job's group says which line to take it out of, so it must leave before it is erased.
  leave(job)
  job.state = nil
  erase(job)
  state = state == 'dead' and 'discarded' or 'cancelled'
  transition(job, state, state)
  return 'applied'
end

local function forget_finished(job)
  local about, is_repeat = job.extras.about, job.extras.forgotten
  spend(#job.outcome)
  if about then redis.call('ZREM', finished_about_key(about), job.token) end
  erase(job)
  redis.call('SET', finished_key(job.token), dump(job, job.outcome, ''), 'KEEPTTL')
  -- The event moves the checkpoint, which is what reveals a failover to data from before now.
  if needs_record and not is_repeat then record_event(job, job.state) end
  return 'applied'
end

local function forget(token)
  local state = string.match(redis.call('GETRANGE', end_key(token), 0, #'succeeded'), '^%l+ ')
  if state then redis.call('SET', end_key(token), state .. outcome, 'KEEPTTL') end
  local job = load(token)
  if job then return forget_stored(job) end
  job = load_finished(token)
  return job and forget_finished(job) or 'not_found'
end

local refusal = damage_error()
if refusal then return refusal end
-- It names some of the queue's keys, and the key of a line contains a group.
redis.call('HDEL', META, 'checked')
local replies = {}
for i = 4, #ARGV do
  if budget <= 0 then break end
  replies[i - 3] = forget(ARGV[i])
end
return replies
