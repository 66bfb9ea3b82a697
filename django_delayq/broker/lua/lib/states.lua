-- The one way in which a job changes state, so that every exit releases what the job held.
--
-- Uses: job indexes keys events lines dependents

local FREED_AT_ONCE = 10

local opened = {}
local function open_lane(job)
  job.lane = lane_of(job)
  if not opened[job.lane] then
    opened[job.lane] = true
    if redis.call('ZADD', LANES, tonumber(job.lane) or 101, job.lane) == 1 then wake('work') end
  end
  return job.lane
end

-- Listings address a ready list by position since its beginning, which popping must not shift.
function count_popped(lane, count)
  redis.call('HINCRBY', META, 'popped:' .. lane, count)
end

-- Removing from the middle of a list takes time in proportion to its length, so the entry stays
-- and is marked instead.
local function leave_tombstone(job)
  local list, tombstones = ready_key(job.lane), tombstones_key(job.lane)
  redis.call('SADD', tombstones, ready_entry(job))
  local length = redis.call('LLEN', list)
  if redis.call('SCARD', tombstones) == length then
    redis.call('UNLINK', list, tombstones)
    count_popped(job.lane, length)
  end
end

-- A job that is `popped` is being taken by a claim, which removes its entry.
function leave(job)
  local extras = job.extras
  if extras.expires then redis.call('ZREM', EXPIRIES, job.token) end
  if job.state == 'ready' then
    if not job.popped then leave_tombstone(job) end
  elseif job.state == 'running' then
    write('ZREM', RUNNING, owner_of(job) .. ' ' .. job.token)
    if extras.slot then release_slot(job) end
    job.claim, extras.slot, extras.paced = '-', nil, nil
  elseif job.state == 'scheduled' and extras.limited then
    leave_line(job.lane, group_of(job), job.token)
  elseif job.state == 'scheduled' then
    if not job.popped then redis.call('ZREM', scheduled_key(job.lane), job.token) end
  elseif job.state == 'waiting' then
    stop_waiting(job.token)
  elseif job.state == 'dead' then
    unlist_as_dead(job)
  end
end

-- Workers know the first time in each zset, so only a new first one is news to them.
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
  if redis.call('RPUSH', ready_key(lane), ready_entry(job)) == 1 then wake('work') end
end

function enter(job)
  local state, extras = job.state, job.extras
  if extras.expires and UNSTARTED[state] then add_timer(EXPIRIES, extras.expires, job.token) end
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
    if state ~= 'dead' then
      forget(job)
      if extras.after then free_results(job.token, FREED_AT_ONCE) end
      if watched then publish_end(job) end
      if job.keep > 0 then
        -- Redis 7.2.4 would pass a round number on as 1e+8, and then refuse it.
        local keep = string.format('%d', job.keep)
        redis.call('SET', finished_key(job.token), dump(job, job.outcome, ''), 'PX', keep)
      end
      return
    end
    list_as_dead(job)
  end
  store(job)
end

-- Redis can lose a batch of events while that is on its way into the database. A cancel or a move
-- that is made meanwhile must still outrank it, so each counts for more versions than a batch has.
local VERSION_JUMPS = { cancelled = 1000, rescheduled = 1000 }

-- `kind` names the event. `change` may give a new `due`, and the `worker` and its `attempt`.
local NO_CHANGE = {}
function transition(job, state, kind, change)
  change = change or NO_CHANGE
  leave(job)
  job.state, job.due = state, change.due or job.due
  job.version = job.version + (VERSION_JUMPS[kind] or 1)
  mark_if_troubled(job, kind, change.attempt)
  enter(job)
  record_event(job, kind, change.worker, change.attempt)
end

-- A ready list must stay in order of due time, so an overdue job goes among the timers.
function unstarted_state(job, due)
  if job.extras.waits then return 'waiting' end
  return due == now and not (job.extras.limited or job.is_timer) and 'ready' or 'scheduled'
end

-- For a due time that a caller gives. Neither a retry nor a wait moves the job's expiry.
function schedule_at(job, kind, due)
  local extras = job.extras
  -- A job from the outbox brings the time along, as of its call.
  if extras.expires_in and not (kind == 'enqueued' and extras.expires) then
    extras.expires = math.min(due + extras.expires_in, LARGEST - 1000)
  end
  transition(job, unstarted_state(job, due), kind, { due = due })
end

-- Ends a job that no worker has, with an error that says why.
function give_up(job, state, kind, outcome)
  job.outcome = outcome
  transition(job, state, kind, { attempt = { outcome = outcome, timing = '- -' } })
end

-- A running job cannot be stopped, but it is marked so that it does not come back.
function cancel(job, winner)
  job.extras.winner = winner
  if job.state == 'running' then
    job.extras.cancel = 1
    mark_if_troubled(job, 'cancelled')
    job.version = job.version + VERSION_JUMPS.cancelled
    enter(job)
    record_event(job, 'cancelled')
  else
    transition(job, 'cancelled', 'cancelled')
  end
end

set_aside_tokens = {}
local function set_aside(job)
  job.malformed, loaded[job.token] = nil, job
  release_unknown_slot(job.token)
  stop_waiting(job.token)
  free_results(job.token, FREED_AT_ONCE)
  give_up(job, 'dead', 'failed', job.outcome)
  set_aside_tokens[#set_aside_tokens + 1] = job.token
end

-- The job that an entry of a list or zset names. Bytes that are no job become a dead letter.
function load_or_set_aside(token, entry, record)
  local job = load(token, record) or as_malformed(token, entry)
  -- Redis has evicted the job. A dead letter in its place would overwrite the record that has it.
  if job.token == token and not loaded[token] then
    release_unknown_slot(token)
    return wake('audit')
  end
  if not job.malformed then return job end
  if job.token ~= token then
    redis.call('HDEL', JOBS, token)
    -- The same bytes may have been set aside before.
    job.counted_as = load(job.token) and MALFORMED_TASK
  end
  set_aside(job)
end
