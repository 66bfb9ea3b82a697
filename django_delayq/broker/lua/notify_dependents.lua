#!lua flags=allow-oom
-- Notifies dependents that a prerequisite has ended. Repeating a notification changes nothing.
--
-- ARGV[2..]  "<token> <state> <prerequisite's id>\n<outcome>" for each. The state is
--            "succeeded", with the prerequisite's outcome; or else "cancelled" or "dead", with
--            the dependent's error, and for "dead" any handling (see lib/handlers.lua). For a
--            conditional job it can also be "relink", or "keep" to only store the outcome. A bare
--            token repeats the previous notification.
-- Returns    for as many as the budget allows, the first two letters of the dependent's state, or
--            "--" if the dependent did not need to be loaded
-- Events     unblocked, cancelled, failed; enqueued for a handler
-- Uses: queue states unblock handlers

local is_sealed = false

-- Loads the dependent only if its state may change, since it can list 10,000 prerequisites.
local function notify(token, end_state, prerequisite, outcome)
  if end_state == 'relink' then
    if redis.call('ZSCORE', WAITING, token) then add_chore('link', token) end
    return
  elseif end_state == 'succeeded' or end_state == 'keep' then
    -- A dead letter records the success too, in case it is replayed.
    if redis.call('HEXISTS', NEEDS, token) == 0 then return end
    if redis.call('SADD', met_key(token), prerequisite) == 1 then
      if not is_sealed then seal_results() end
      is_sealed = true
      -- If the copy has it, Redis has evicted the set, and this reader is counted already.
      local new_readers = redis.call('ZADD', MET_COPY, 0, token .. ' ' .. prerequisite)
      if redis.call('HINCRBY', READERS, prerequisite, new_readers) <= 1 or end_state == 'keep' then
        local erased = redis.call('GET', erased_key(prerequisite))
        redis.call('HSET', RESULTS, prerequisite, erased or outcome)
      end
    end
    if end_state == 'keep' or not select(2, count_met(token)) then return end
  end
  local job = redis.call('ZSCORE', WAITING, token) and load_waiting(token)
  if not job then return end
  if end_state == 'succeeded' then
    unblock(job)
  elseif redis.call('SISMEMBER', met_key(token), prerequisite) == 0 then
    local failure, handling = split_handling(outcome)
    local kind = end_state == 'dead' and 'failed' or 'cancelled'
    with_handler(job, handling, function() give_up(job, end_state, kind, failure) end)
  end
  return job.state
end

local states, update = {}, nil
for i = 2, #ARGV do
  if budget <= 0 then break end
  local token, rest = string.match(ARGV[i], '^(%S+)(.*)$')
  if rest ~= '' then update = { string.match(rest, '^ (%S+) (%S+)\n(.*)$') } end
  states[i - 1] = string.sub(notify(token, unpack(update)) or '--', 1, 2)
end
return table.concat(states)
