-- Stores both ends of a dependency. They may be in different queues, so a script changes only one
-- end. It leaves a chore, a pending dependency update, for a worker to carry to the other.
--
--   chores              "link <token>", "tell <token>" or "free <token>", by when it is due
--   waiting             the dependents, by due time
--   needs               a dependent's token → how many prerequisites it has, until it finishes
--   met:<token>         the ids of its succeeded prerequisites. It only grows, so repeats are safe.
--   met-copy            "<token> <id>" for all of those, ordered as text, until the job finishes.
--                       With it, `readers` stays right if Redis evicts either key.
--   results, readers    a prerequisite's id → its outcome; and → how many dependents need it. Both
--                       have a seal while META's `results` is "sealed", and not "lost" by eviction.
--   dependents:<token>  for a prerequisite, the ids of the dependents to notify, ordered as text
--   awaited:<token>     dependents that callers announced, whose transactions may yet roll back
--   end:<token>         "<state> <outcome>" of a prerequisite, while either of those two has an id
--   erased:<id>         for ten minutes, what to store instead of a forgotten job's result
--
-- A conditional job (core/conditional.py) is in `dependents` as "!<id>". It is notified of a death
-- too, and any notification only has it linked again. It stays in `awaited` until it stops waiting.

AWAIT_MILLIS = 24 * 3600 * 1000
-- The longest that a worker may hold chores before other workers get them too.
LONGEST_HOLD = 5000

NEEDS = BASE .. 'needs'
RESULTS = BASE .. 'results'
READERS = BASE .. 'readers'
MET_COPY = BASE .. 'met-copy'
function met_key(token) return BASE .. 'met:' .. token end
function dependents_key(token) return BASE .. 'dependents:' .. token end
function awaited_key(token) return BASE .. 'awaited:' .. token end
function end_key(token) return BASE .. 'end:' .. token end
function erased_key(id) return BASE .. 'erased:' .. id end

function add_chore(verb, token)
  if not defer_wakeups and not woken.work and first_time(CHORES) > now then wake('work') end
  redis.call('ZADD', CHORES, now, verb .. ' ' .. token)
end

-- Makes held chores due again, after a worker has died. Redis does not know who holds which, so it
-- takes the latest ones within the hold time. Repeating another worker's chore is harmless.
function hand_over_chores()
  local held = redis.call(
    'ZRANGE', CHORES, now + LONGEST_HOLD, now, 'BYSCORE', 'REV', 'LIMIT', 0, BUDGET)
  for _, chore in ipairs(held) do redis.call('ZADD', CHORES, now, chore) end
  if first_time(CHORES) <= now then wake('work') end
end

function start_waiting(job)
  redis.call('ZADD', WAITING, job.due, job.token)
  redis.call('HSET', NEEDS, job.token, job.extras.after or 0)
  add_chore('link', job.token)
end

function stop_waiting(token)
  redis.call('ZREM', WAITING, token)
  redis.call('ZREM', CHORES, 'link ' .. token)
end

-- Returns how many of the dependent's prerequisites have succeeded, and whether all have.
function count_met(token)
  local count = redis.call('SCARD', met_key(token))
  return count, count >= (tonumber(redis.call('HGET', NEEDS, token)) or math.huge)
end

function were_results_evicted()
  local mark = redis.call('HGET', META, 'results')
  return mark == 'lost'
    or mark and redis.call('HEXISTS', RESULTS, SEAL) + redis.call('HEXISTS', READERS, SEAL) < 2
end

function seal_results()
  if were_results_evicted() then return redis.call('HSET', META, 'results', 'lost') end
  redis.call('HSET', META, 'results', 'sealed')
  redis.call('HSET', RESULTS, SEAL, '')
  redis.call('HSET', READERS, SEAL, '')
end

-- Removes a dependent from MET_COPY. With `mend`, first puts back what an eviction took from `met`.
local function drop_met_copy(token, mend)
  local from, to = '[' .. token .. ' ', '(' .. token .. '!'
  local count = redis.call('ZLEXCOUNT', MET_COPY, from, to)
  if count == 0 then return end
  if mend and count > redis.call('SCARD', met_key(token)) then
    for _, entry in ipairs(redis.call('ZRANGE', MET_COPY, from, to, 'BYLEX')) do
      redis.call('SADD', met_key(token), string.sub(entry, #token + 2))
    end
  end
  redis.call('ZREMRANGEBYLEX', MET_COPY, from, to)
end

-- Releases up to `count` of a finished dependent's results, and leaves the rest to a chore.
function free_results(token, count)
  -- If the job is not in NEEDS, an earlier release may have finished it and released some results.
  drop_met_copy(token, redis.call('HDEL', NEEDS, token) == 1)
  local ids = redis.call('SPOP', met_key(token), count)
  for _, id in ipairs(ids) do
    if redis.call('HINCRBY', READERS, id, -1) <= 0 then
      redis.call('HDEL', READERS, id)
      redis.call('HDEL', RESULTS, id)
    end
  end
  if ids[1] and redis.call('HLEN', READERS) == redis.call('HEXISTS', READERS, SEAL) then
    -- An earlier release removes nothing from MET_COPY.
    redis.call('UNLINK', MET_COPY)
    local seals = redis.call('HDEL', RESULTS, SEAL) + redis.call('HDEL', READERS, SEAL)
    if seals == 2 and redis.call('HGET', META, 'results') == 'sealed' then
      redis.call('HDEL', META, 'results')
    end
  end
  if #ids == count then add_chore('free', token) end
end

function end_of(job)
  return job.state .. ' ' .. job.outcome
end

function is_conditional(id) return string.byte(id) == 33 end

function conditional_dependents(token, count)
  return redis.call('ZRANGE', dependents_key(token), '[!', '("', 'BYLEX', 'LIMIT', 0, count)
end

function publish_death(token)
  if conditional_dependents(token, 1)[1] then add_chore('tell', token) end
end

-- Adds a chore if the prerequisite has dependents to notify. Otherwise lets its stored end expire.
function review_end(token)
  if redis.call('EXISTS', dependents_key(token)) == 1 then return add_chore('tell', token) end
  redis.call('ZREM', CHORES, 'tell ' .. token)
  -- If no dependent is announced, the time to live is negative, which deletes the key.
  redis.call('PEXPIRE', end_key(token), string.format('%d', redis.call('PTTL', awaited_key(token))))
end

function publish_end(job)
  if redis.call('EXISTS', dependents_key(job.token), awaited_key(job.token)) == 0 then return end
  redis.call('SET', end_key(job.token), end_of(job))
  review_end(job.token)
end
