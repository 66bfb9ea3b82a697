#!lua flags=allow-oom
-- Notifies dependents that a prerequisite has ended. Repeating a notification changes nothing.
--
-- ARGV[2..]  "<token> <state> <prerequisite's id>\n<outcome>" for each. The state is
--            "succeeded", with the prerequisite's outcome; or else "cancelled" or "dead", with
--            the dependent's error. A bare token repeats the previous notification.
-- Returns    for as many as the budget allows, the first two letters of the dependent's state, or
--            "--" if the dependent did not need to be loaded
-- Events     unblocked, cancelled, failed
-- Uses: queue states unblock

local is_sealed = false

-- Loads the dependent only if its state may change, since it can list 10,000 prerequisites.
local function notify(token, end_state, prerequisite, outcome)
  if end_state == 'succeeded' then
    -- A dead letter records the success too, in case it is replayed.
    if redis.call('HEXISTS', NEEDS, token) == 0 then return end
    if redis.call('SADD', met_key(token), prerequisite) == 1 then
      if not is_sealed then seal_results() end
      is_sealed = true
      if redis.call('HINCRBY', READERS, prerequisite, 1) == 1 then
        local erased = redis.call('GET', erased_key(prerequisite))
        redis.call('HSET', RESULTS, prerequisite, erased or outcome)
      end
    end
    if not select(2, count_met(token)) then return end
  end
  local job = redis.call('ZSCORE', WAITING, token) and load_waiting(token)
  if not job then return end
  if end_state == 'succeeded' then
    unblock(job)
  elseif redis.call('SISMEMBER', met_key(token), prerequisite) == 0 then
    give_up(job, end_state, end_state == 'dead' and 'failed' or 'cancelled', outcome)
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
