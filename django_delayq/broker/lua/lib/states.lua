-- The state machine. transition() takes a job out of its old state's indexes with leave(), puts it
-- into the new state's with enter(), and records an audit event. So however a job ends, it releases
-- its key and its slot. Only plain jobs, which hold neither, have a shortcut (lib/plain.lua).
-- Uses: job indexes keys events lines order dependents locks

-- How many prerequisites' results a finishing job deletes itself. A chore deletes the rest.
local FREED_AT_ONCE = 10

-- A poison job's process is not among those that wake_one() knows.
local function wake_for(lane) return lane == ISOLATED and wake('work') or wake_one() end

local opened = {}
local function open_lane(job)
  job.lane = lane_of(job)
  if not opened[job.lane] then
    opened[job.lane] = true
    local is_new = redis.call('ZADD', LANES, tonumber(job.lane) or 101, job.lane) == 1
    if is_new and job.state == 'ready' then wake_for(job.lane) elseif is_new then wake('work') end
  end
  return job.lane
end

-- Counts the entries popped from a ready list, so that a listing's position in it stays valid.
function count_popped(lane, count)
  redis.call('HINCRBY', META, 'popped:' .. lane, count)
end

-- Marks a job's entry in a ready list as outdated, since removing it would take linear time.
local function leave_tombstone(job)
  local list, tombstones = ready_key(job.lane), tombstones_key(job.lane)
  redis.call('SADD', tombstones, ready_entry(job))
  local length = redis.call('LLEN', list)
  if redis.call('SCARD', tombstones) == length then
    redis.call('UNLINK', list, tombstones)
    count_popped(job.lane, length)
  end
end

function is_retry(job)
  local extras = job.extras
  return job.state == 'scheduled' and (extras.failures or extras.losses or extras.deferrals)
end

-- Takes the job out of its current state's indexes. If it is `popped`, a claim removes its entry.
function leave(job)
  local extras = job.extras
  if extras.expires then redis.call('ZREM', EXPIRIES, job.token) end
  if extras.tie and job.state and job.state ~= 'dead' then use_order().leave(job) end
  if is_retry(job) then unlist_as_retry(job) end
  if extras.workflow and job.state == 'scheduled' then redis.call('ZREM', ASLEEP, job.token) end
  if job.state == 'ready' then
    if not job.popped then leave_tombstone(job) end
  elseif job.state == 'running' then
    write('ZREM', RUNNING, owner_of(job) .. ' ' .. job.token)
    if extras.slot then release_slot(job) end
    if extras.cancel then redis.call('ZREM', cancels_key(owner_of(job)), claim_id(job)) end
    job.claim, extras.slot, extras.paced = '-', nil, nil -- paced: its start counted to a rate
  elseif job.state == 'scheduled' and extras.limited then
    if not job.popped then leave_line(job.lane, group_of(job), job.token) end -- see lib/lines.lua
  elseif job.state == 'scheduled' then
    if not job.popped then redis.call('ZREM', scheduled_key(job.lane), job.token) end
  elseif job.state == 'waiting' then
    stop_waiting(job.token)
  elseif job.state == 'dead' then
    unlist_as_dead(job)
  end
  if extras.lock and (job.state == 'scheduled' or job.state == 'running') then
    use_locks().pass_on(job)
  end
end

-- Workers sleep until the first time in each zset, so only a new first time needs a wake-up.
local known_times = {}
local function add_timer(timers, time, token)
  if not woken.work and time < (known_times[timers] or math.huge) then
    known_times[timers] = first_time(timers)
    if time < known_times[timers] then wake('work') end
  end
  redis.call('ZADD', timers, time, token)
end

local function line_up(job)
  local lane = open_lane(job)
  if job.state == 'scheduled' then return add_timer(scheduled_key(lane), job.due, job.token) end
  if redis.call('RPUSH', ready_key(lane), ready_entry(job)) == 1 then wake_for(lane) end
end

-- Adds the job to its state's indexes and stores it. A finished job releases what it holds.
function enter(job)
  local state, extras = job.state, job.extras
  local is_ordered = extras.ordered and (UNSTARTED[state] or state == 'running')
  if is_ordered then use_order().take_place(job) end
  -- The job comes before its index entries, since a host may refuse to let JOBS grow.
  if UNSTARTED[state] or state == 'running' or state == 'dead' then store(job) end
  if extras.expires and UNSTARTED[state] then add_timer(EXPIRIES, extras.expires, job.token) end
  if is_retry(job) then list_as_retry(job) end
  if is_asleep(job) then redis.call('ZADD', ASLEEP, job.due, job.token) end
  if is_ordered and extras.tie then use_order().join(job) end
  if state == 'running' then
    write('ZADD', RUNNING, '0', owner_of(job) .. ' ' .. job.token)
  elseif state == 'scheduled' and extras.limited then
    join_line(job)
  elseif state == 'ready' or state == 'scheduled' then
    line_up(job)
  elseif state == 'waiting' then
    start_waiting(job)
  else
    if extras.key then set_holding(job, false) end
    if extras.key and is_stopped(job) then end_series(job) end
    if state ~= 'dead' then
      delete(job)
      if extras.forgotten then extras.group, extras.lock = nil, nil end
      if extras.after then free_results(job.token, FREED_AT_ONCE) end
      if any_prerequisites then publish_end(job) end
      if job.keep > 0 then
        -- Redis 7.2.4 would pass a round number on as 1e+8, and then refuse it.
        local keep = string.format('%d', job.keep)
        redis.call('SET', finished_key(job.token), dump(job, job.outcome, ''), 'PX', keep)
        if extras.about then list_as_finished(job) end
      end
      return
    end
    list_as_dead(job)
    if any_prerequisites then publish_death(job.token) end
  end
end

-- Redis can lose a batch of events that is on its way into the database. A cancel or reschedule
-- made meanwhile must still outrank that batch, so it adds more versions than a batch gives a job.
local VERSION_JUMPS = { cancelled = 1000, rescheduled = 1000 }

local NO_CHANGE = {}

-- Puts the job into `state` and records an event of `kind`. The optional `change` has a new `due`
-- time, or the `worker` and the `attempt` ({ outcome, timing }) that the event reports.
function transition(job, state, kind, change)
  change = change or NO_CHANGE
  leave(job)
  job.state, job.due = state, change.due or job.due
  job.version = job.version + (VERSION_JUMPS[kind] or 1)
  mark_if_troubled(job, kind, change.attempt)
  enter(job)
  record_event(job, kind, change.worker, change.attempt)
end

-- An unstarted job's state. Ready lists must stay sorted by due time, so an overdue job is a timer.
function unstarted_state(job, due)
  if job.extras.waits then return 'waiting' end
  return due == now and not (job.extras.limited or job.is_timer) and 'ready' or 'scheduled'
end

-- Applies a due time that a caller chose, and restarts the expiry. Retries do not restart it.
function schedule_at(job, kind, due)
  local extras = job.extras
  if extras.tie then use_order().give_up_place(job) end
  -- A job from the outbox arrives with its expiry, computed when enqueue() was called.
  if extras.expires_in and not (kind == 'enqueued' and extras.expires) then
    extras.expires = math.min(due + extras.expires_in, LARGEST - 1000)
  end
  transition(job, unstarted_state(job, due), kind, { due = due })
end

-- Ends a job that is not running, with an error that says why.
function give_up(job, state, kind, outcome)
  job.outcome = outcome
  transition(job, state, kind, { attempt = { outcome = outcome, timing = '- -' } })
end

-- Lists a cancel for the process that runs the job. A process that misses the wake-up reads the
-- list when it subscribes again. The list expires in case the first release settles the job.
local function tell_owner(job)
  local cancels = cancels_key(owner_of(job))
  redis.call('ZADD', cancels, job.extras.cancel, claim_id(job))
  redis.call('EXPIRE', cancels, 24 * 3600)
  wake('cancel')
end

-- Records a change to a job that goes on running.
function note_on_running(job, kind)
  mark_if_troubled(job, kind)
  job.version = job.version + VERSION_JUMPS[kind]
  enter(job)
  record_event(job, kind)
end

-- Whether the job is a workflow's run that may have steps to undo. If Redis has lost data since the
-- run was enqueued, it may have lost the run's start.
local function may_have_steps(job)
  if not job.extras.workflow or job.extras.waits or job.extras.forgotten then return false end
  local enqueued = tonumber(string.sub(job.token, 1, 9), 32)
  return job.attempts > 0 or job.due <= now and lost_at and tonumber(lost_at) >= enqueued
end

-- Call this once an attempt has begun. A workflow's run may then have steps to complete or undo.
function keep_from_expiring(job)
  local extras = job.extras
  if extras.workflow and extras.expires then
    redis.call('ZREM', EXPIRIES, job.token)
    extras.expires, extras.expires_in = nil, nil
  end
end

-- Whether a cancel ends the job as soon as no attempt is running. A run's body must hear of it.
function ends_by_cancel(job)
  return job.extras.cancel and (not job.extras.workflow or job.extras.forgotten)
end

-- Cancels a job. A running one is only marked, with 2 as `level` to interrupt it, and will not be
-- retried. `winner` is the id of the job that replaces it, if any. Its attempt then goes on.
function cancel(job, winner, level)
  job.extras.winner = winner
  if job.state == 'running' then
    job.extras.cancel = math.max(job.extras.cancel or 1, level or 1)
    job.extras.woken = job.extras.workflow and 1
    if not winner then tell_owner(job) end
    note_on_running(job, 'cancelled')
  elseif may_have_steps(job) then
    job.extras.cancel = level or 1
    transition(job, unstarted_state(job, now), 'cancelled', { due = now })
  else
    transition(job, 'cancelled', 'cancelled')
  end
end

malformed_tokens = {}
local function dead_letter_malformed(job)
  job.malformed, loaded[job.token] = nil, job
  release_unknown_slot(job.token)
  stop_waiting(job.token)
  free_results(job.token, FREED_AT_ONCE)
  give_up(job, 'dead', 'failed', job.outcome)
  malformed_tokens[#malformed_tokens + 1] = job.token
end

-- Loads the job that an index entry names. A malformed one becomes a dead letter, and gives nil.
function load_or_dead_letter(token, entry, text)
  local job = load(token, text) or as_malformed(token, entry)
  -- Redis evicted the job. A dead letter would overwrite the audit record needed to restore it.
  if job.token == token and not loaded[token] then
    release_unknown_slot(token)
    wake('audit')
    return nil
  end
  if not job.malformed then return job end
  if job.token ~= token then
    redis.call('HDEL', JOBS, token)
    -- The same bytes may have become a dead letter before.
    job.counted_as = load(job.token) and MALFORMED_TASK
  end
  dead_letter_malformed(job)
end
