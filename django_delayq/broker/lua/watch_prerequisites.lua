#!lua flags=allow-oom
-- Reads prerequisites' states, and in the same step registers their dependents for a notification.
--
-- ARGV[2]    "announce" from a caller, whose dependents may never exist; "link" from a worker
-- ARGV[3..]  "<token> <dependent's id> ..." for each prerequisite
-- Returns    { for as many as the budget allows: "" if Redis does not know the job, "+" if it is
--              unfinished, or else "<state> <outcome>" (no outcome for "announce") }. For a link,
--            a dead letter counts as unfinished unless the dependent is conditional.
-- Uses: queue job dependents

local is_link = ARGV[2] == 'link'

local function await(token, dependents)
  redis.call('SADD', awaited_key(token), unpack(dependents))
  redis.call('PEXPIRE', awaited_key(token), string.format('%d', AWAIT_MILLIS))
end

local function link(token, dependents)
  for _, id in ipairs(dependents) do redis.call('ZADD', dependents_key(token), 0, id) end
  redis.call('SREM', awaited_key(token), unpack(dependents))
end

local function find_end(token)
  local ending = redis.call('GET', end_key(token))
  if ending then return ending end
  local job = load_finished(token)
  return job and not job.malformed and end_of(job)
end

local function watch(token, dependents)
  budget = budget - #dependents
  if redis.call('HEXISTS', JOBS, token) == 1 then
    if not is_link then
      await(token, dependents)
      return redis.call('ZSCORE', DEAD, token) and 'dead ' or '+'
    end
    if is_conditional(dependents[1]) and redis.call('ZSCORE', DEAD, token) then
      return end_of(load(token))
    end
    link(token, dependents)
    return '+'
  end
  local ending = find_end(token)
  if ending then spend(#ending) end
  if ending and is_link then return ending end
  await(token, dependents)
  if not ending then return '' end
  if redis.call('EXISTS', dependents_key(token)) == 0 then
    redis.call('SET', end_key(token), ending, 'PX', string.format('%d', AWAIT_MILLIS))
  end
  return string.match(ending, '^%S* ')
end

open_epoch()
if not any_prerequisites then redis.call('HSET', META, 'watched', 1) end
local replies = {}
for i = 3, #ARGV do
  if budget <= 0 then break end
  local dependents = words(ARGV[i])
  replies[#replies + 1] = watch(table.remove(dependents, 1), dependents)
end
return replies
