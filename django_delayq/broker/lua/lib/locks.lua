-- Lets only one job with a given `lock` run at a time. A schedule's jobs share a lock.
--
-- The running job holds a slot named after its lock, so whatever frees or recovers a slot does the
-- same for a lock. A job that a claim cannot start becomes a waiter: it stays in its lane, with a
-- later score than its due time. Releasing the lock gives the first waiter its score back. If that
-- never happens, as when an earlier release frees the slot, the later score brings it back anyway.
--
--   lock-waiters  "<lock> <due> <token>" of the waiters, ordered as text
--   locked        token by that later score, for counting and listing
--
-- Both keys expire, since an earlier release removes nothing from them. Losing them only delays.
-- Uses: job indexes lines

LOCK_WAITERS = BASE .. 'lock-waiters'

-- Most calls need none of these functions, so they are created on first use.
local locks
function use_locks()
  if locks then return locks end
  locks = {}

  local RETRY_MILLIS = 10000
  local LISTED_MILLIS = 3600000

  local function slot_name(lock) return string.format('%s%d', LOCK_PREFIX, lock) end
  local function waiter_entry(job)
    return string.format('%d %015d %s', job.extras.lock, job.due, job.token)
  end

  -- Returns the first member that begins with `word`. "!" is the character after the space.
  local function first_member(key, word)
    local from, to = '[' .. word .. ' ', '(' .. word .. '!'
    return redis.call('ZRANGE', key, from, to, 'BYLEX', 'LIMIT', 0, 1)[1]
  end

  -- The token for each lock that this call has taken. Writing those to SLOTS before their jobs are
  -- stored would strand them if the script then failed.
  local taken = {}

  -- Returns the token of the running job that holds the lock, or nil.
  function locks.holder_of(lock)
    local member = taken[lock] or first_member(SLOTS, slot_name(lock))
    return member and string.sub(member, -20)
  end

  function locks.take(job)
    local others, name = job.extras.slot, slot_name(job.extras.lock)
    take_slot(job, name)
    taken[job.extras.lock] = job.token
    if others then job.extras.slot = others .. ',' .. name end
  end

  local function unlist_waiter(entry)
    redis.call('ZREM', LOCK_WAITERS, entry)
    redis.call('ZREM', LOCKED, string.sub(entry, -20))
  end

  -- Most queues have no waiter at all, and one command for the whole call shows that.
  local has_waiters
  local lacks_waiters = {}

  -- Returns the lock's waiter with the earliest due time, and removes outdated entries before it.
  local function first_waiter(lock)
    if has_waiters == nil then has_waiters = redis.call('EXISTS', LOCK_WAITERS) == 1 end
    if not has_waiters or lacks_waiters[lock] then return nil end
    for _ = 1, BUDGET do
      local entry = first_member(LOCK_WAITERS, string.format('%d', lock))
      lacks_waiters[lock] = not entry
      if not entry then return nil end
      local job = load(string.sub(entry, -20))
      if job and job.state == 'scheduled' and job.extras.lock and waiter_entry(job) == entry then
        return job
      end
      unlist_waiter(entry)
    end
  end

  local function wake_first_waiter(lock)
    local job = first_waiter(lock)
    if not job or locks.holder_of(lock) then return end
    unlist_waiter(waiter_entry(job))
    if job.extras.limited then
      join_line(job)
    else
      redis.call('ZADD', scheduled_key(job.lane), 'XX', job.due, job.token)
      wake('work')
    end
    -- An idle supervisor would not notice that the job needs an isolated process.
    if job.extras.losses then wake('lease') end
  end

  -- A claim removes the timers that it has seen by rank, so scores change only after its batch.
  local new_scores, locks_to_offer

  local function apply_changes()
    local scores, locks = new_scores, locks_to_offer
    new_scores, locks_to_offer = nil, nil
    for job, time in pairs(scores) do
      redis.call('ZADD', scheduled_key(job.lane), time, job.token)
    end
    for lock in pairs(locks) do wake_first_waiter(lock) end
  end

  -- Wakes the lock's first waiter, if the lock is free once the batch has ended.
  local function offer_lock(lock)
    if not locks_to_offer then
      if not at_end_of_batch(apply_changes) then return wake_first_waiter(lock) end
      new_scores, locks_to_offer = {}, {}
    end
    locks_to_offer[lock] = true
  end

  -- For a job that is leaving its state. It may have held the lock, or been the next to take it.
  function locks.pass_on(job)
    if not first_waiter(job.extras.lock) then return end
    if job.state == 'scheduled' then unlist_waiter(waiter_entry(job)) end
    offer_lock(job.extras.lock)
  end

  local function put_back(job, time)
    if job.state == 'ready' then
      job.state = 'scheduled'
      store(job)
    end
    job.popped, has_waiters, lacks_waiters[job.extras.lock] = nil, true, nil
    redis.call('ZADD', LOCK_WAITERS, 0, waiter_entry(job))
    redis.call('ZADD', LOCKED, time, job.token)
    for _, key in ipairs({ LOCK_WAITERS, LOCKED }) do redis.call('PEXPIRE', key, LISTED_MILLIS) end
    if job.extras.limited then return move_back_in_line(job, time) end
    if not new_scores then
      new_scores, locks_to_offer = {}, {}
      at_end_of_batch(apply_changes)
    end
    new_scores[job] = time
  end

  -- Makes a job that a claim has reached a waiter, unless it may start. Returns whether it waits.
  -- Until the time `recovered`, an attempt that Redis has forgotten may still hold the lock.
  function locks.must_wait(job, recovered)
    local lock = job.extras.lock
    if recovered > now then
      put_back(job, recovered)
    elseif locks.holder_of(lock) then
      put_back(job, now + RETRY_MILLIS)
    else
      local first = first_waiter(lock)
      if not first or first.due >= job.due then return false end
      put_back(job, now + RETRY_MILLIS)
      offer_lock(lock)
    end
    return true
  end

  return locks
end
