-- Restores a job from its audit record, after Redis has lost writes.
--
-- ARGV[first]      "<task> <earlier name> ..."
-- ARGV[first + 1]  "<millisecond of its death> <token> <job text>"
-- Returns          the state that the job was put in, or nothing if Redis was up to date
-- Uses: groups

local FINISHED = { succeeded = true, cancelled = true, expired = true, discarded = true }

local function is_as_recorded(live, job)
  if FINISHED[job.state] then return false end
  if live.version ~= job.version then return live.version > job.version end
  -- Redis and the audit record can reach the same version by different changes.
  local same_state = live.state == job.state or (UNSTARTED[live.state] and UNSTARTED[job.state])
  return same_state and live.due == job.due and live.extras.cancel == job.extras.cancel
end

-- Whether `rival`, an unstarted job with the same key, loses it to the restored `job`. A rival that
-- has made an attempt is a retry and loses, unless `job` was running too and is the older. Of two
-- restored jobs the newer wins, since Redis evicted the event that ended the older.
local function gives_way(rival, job)
  if rival.attempts == 0 then
    return rival.extras.troubled and job.attempts == 0 and rival.token < job.token
  end
  return job.state ~= 'running' or rival.token < job.token
end

-- Returns the state to restore the job to. A lost claim cannot be settled, so its job must run
-- again. Until then it is `adrift`: unstarted in Redis, although that attempt may still be running.
local function state_to_take(job, names)
  if job.state ~= 'running' and not UNSTARTED[job.state] then return job.state end
  if ends_by_cancel(job) then return 'cancelled' end
  if job.extras.key then
    local rivals = rivals_of(job, holders_by_names(names, job.extras.key))
    local rival = unstarted_among(rivals)
    if rival and not gives_way(rival, job) then
      job.extras.winner = id_of(rival)
      return 'cancelled'
    end
    for _, loser in ipairs(rivals) do cancel(loser, id_of(job)) end
    take_key(job, names)
  end
  if job.state == 'running' then
    job.extras.adrift = 1
    keep_from_expiring(job)
  end
  if not job.extras.waits then return 'scheduled' end
  job.extras.waits = now
  return 'waiting'
end

-- The event of a success without an outcome would say that the result was None.
local function result_of(job, state)
  return state == 'succeeded' and { outcome = job.outcome, timing = '- -' } or nil
end

function restore(first)
  local names = words(ARGV[first])
  local died, token, text_at = string.match(ARGV[first + 1], '^(%d+) (%S+) ()')
  local job = parse(token, string.sub(ARGV[first + 1], text_at))
  job.extras.slot, job.extras.paced = nil, nil
  hold_group(table.concat(names, ','), job.extras.group, job.extras.holds or 0)
  if job.state == 'dead' then job.extras.dead_since = job.extras.dead_since or job.version end
  -- Its death may be older than those that sweep_deaths.lua has seen.
  if job.state == 'dead' and lacks_handler(job) then redis.call('HDEL', META, 'swept') end
  local live = load(token)
  job.died, job.counted_as = died, nil
  if not live then
    if FINISHED[job.state] then return '' end
    -- The job has finished since, so only its audit record needs an update.
    local finished = load_finished(token)
    if finished and not finished.malformed then
      finished.version, finished.extras.troubled = math.max(finished.version, job.version) + 1, 1
      record_event(finished, 'restored', nil, result_of(finished, finished.state))
      return ''
    end
  elseif is_as_recorded(live, job) then
    return ''
  else
    job.version = math.max(job.version, live.version)
    -- A finished job's record no longer says that there are prerequisites' results to delete.
    job.extras.after = job.extras.after or live.extras.after
    -- The attempt may still be running, in a slot that is about to be freed.
    if live.extras.slot then record_loss() end
    leave(live)
    if live.extras.key then set_holding(live, false) end
    delete(live)
    loaded[token] = nil
  end

  -- Whatever the audit level, a job that has a record must keep it up to date.
  job.task, job.extras.troubled, job.malformed = names[1], 1, nil
  -- An idle supervisor would not notice that the job needs an isolated process.
  if job.extras.losses then wake('lease') end
  local state = state_to_take(job, names)
  job.state = nil
  transition(job, state, 'restored', { attempt = result_of(job, state) })
  return state
end
