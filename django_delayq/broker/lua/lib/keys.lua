-- Job keys, as in using(key=...). HOLDERS maps "<task> <key>" to the tokens of the key's unfinished
-- jobs, oldest first. Only the last can be unstarted: the others were running when it came.
--
-- The exception is a series: keyed jobs that each enqueue the next. A successor is more work and
-- not a newer version of the same, so a job's retry waits beside the rest of its series.
-- Uses: indexes

local function holders(task, key)
  local jobs = {}
  for _, token in ipairs(words(redis.call('HGET', HOLDERS, task .. ' ' .. key) or '')) do
    local job = load(token)
    if job and (UNSTARTED[job.state] or job.state == 'running') then jobs[#jobs + 1] = job end
  end
  return jobs
end

local newest
function hide_holders_after(token) newest = token end

-- The key's holders under all of a task's names. `names` has the current name first.
function holders_by_names(names, key)
  local jobs = {}
  for i = #names, 1, -1 do
    for _, job in ipairs(holders(names[i], key)) do
      if not newest or job.token < newest then jobs[#jobs + 1] = job end
    end
  end
  return jobs
end

-- The newest unstarted job. A retry comes after a successor that has yet to make an attempt.
function unstarted_among(jobs)
  local retry
  for i = #jobs, 1, -1 do
    if UNSTARTED[jobs[i].state] then
      if jobs[i].attempts == 0 then return jobs[i] end
      retry = retry or jobs[i]
    end
  end
  return retry
end

-- A series is known by a part of its first job's token, as in Python's ids.number_of().
local function series_of(job)
  return job.extras.series or tonumber(string.sub(job.token, 9, 16), 32)
end

-- How many places `other` comes after `job` in its series, or nil if it is in another.
function lead_in_series(other, job)
  if series_of(other) ~= series_of(job) then return nil end
  return (other.extras.position or 0) - (job.extras.position or 0)
end

-- Whether two jobs with one key compete for it, so that only one of them may be unstarted.
function are_rivals(job, other)
  if job.extras.workflow then return false end -- The database decides which run has a key.
  return job.attempts + other.attempts == 0 or series_of(job) ~= series_of(other)
end

-- If `job` repeats a successor that has already started, returns the newest of `jobs` that carries
-- its series on. Otherwise every retry would run the rest of the series again, with its retries.
function further_in_series(job, jobs)
  local is_from_retry, further = false, nil
  for _, other in ipairs(job.extras.position and jobs or {}) do
    local lead = lead_in_series(other, job)
    if lead then
      if lead == -1 and other.attempts > 1 then is_from_retry = true end
      if lead > 0 or (lead == 0 and other.attempts > 0) then further = other end
    end
  end
  return is_from_retry and further
end

local function ended_key(series, position)
  return string.format('%sseries-ended:%d:%d', BASE, series, position)
end

-- Marks a cancelled job's place in its series, since its successor may still be in the outbox.
function end_series(job)
  redis.call('SET', ended_key(series_of(job), job.extras.position or 0), 1, 'EX', 24 * 3600)
end

-- Whether the job that enqueued `job` as its successor was cancelled. `jobs` hold their key.
function follows_cancelled(job, jobs)
  if not job.extras.position then return false end
  for _, other in ipairs(jobs) do
    if lead_in_series(other, job) == -1 and is_stopped(other) then return true end
  end
  return redis.call('EXISTS', ended_key(series_of(job), job.extras.position - 1)) == 1
end

-- The unstarted jobs among `jobs` that compete with `job` for its key.
function rivals_of(job, jobs)
  local rivals = {}
  for _, other in ipairs(jobs) do
    if UNSTARTED[other.state] and are_rivals(job, other) then rivals[#rivals + 1] = other end
  end
  return rivals
end

function set_holding(job, holds)
  local field = job.task .. ' ' .. job.extras.key
  local tokens = {}
  for _, other in ipairs(holders(job.task, job.extras.key)) do
    if other ~= job then tokens[#tokens + 1] = other.token end
  end
  if holds then tokens[#tokens + 1] = job.token end
  if #tokens > 0 then
    redis.call('HSET', HOLDERS, field, table.concat(tokens, ' '))
  else
    redis.call('HDEL', HOLDERS, field)
  end
end

-- Makes `job` the key's holder. Jobs still running under an earlier name of the task take on
-- the current one, so that they find the key taken if they come back for a retry.
function take_key(job, names)
  for _, other in ipairs(holders_by_names(names, job.extras.key)) do
    if other.task ~= job.task then
      set_holding(other, false)
      other.task = job.task
      set_holding(other, true)
      store(other)
    end
  end
  set_holding(job, true)
end

-- The newest rival that took the key while `job` ran, if any, and how many jobs hold the key.
function newer_rival(job)
  if not job.extras.key then return nil, 0 end
  local jobs = holders(job.task, job.extras.key)
  for i = #jobs, 1, -1 do
    if jobs[i] == job then break end
    if are_rivals(job, jobs[i]) then return jobs[i], #jobs end
  end
  return nil, #jobs
end

-- Splits a target of the form "<name> <name> ...\n<key>". Returns nothing for one that is a token.
function names_and_key(target)
  local names, key = string.match(target, '^([^\n]+)\n(.+)$')
  if names then return words(names), key end
end

function jobs_of_target(target)
  local names, key = names_and_key(target)
  if names then return holders_by_names(names, key) end
  return { load(target) }
end
