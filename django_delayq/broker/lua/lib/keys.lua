-- Job keys, as in using(key=...). HOLDERS maps "<task> <key>" to the tokens of the key's unfinished
-- jobs, oldest first. Only the last can be unstarted: the others were running when it came.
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

function unstarted_among(jobs)
  for i = #jobs, 1, -1 do
    if UNSTARTED[jobs[i].state] then return jobs[i] end
  end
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

function newer_holder(job)
  if not job.extras.key then return nil end
  local jobs = holders(job.task, job.extras.key)
  return jobs[#jobs] ~= job and jobs[#jobs] or nil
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
