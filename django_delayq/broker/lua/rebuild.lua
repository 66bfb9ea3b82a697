#!lua flags=allow-oom
-- Takes one step in rebuilding a damaged queue's indexes from its jobs. META's `rebuild` has the
-- progress, "<microsecond of its beginning> <cursor>", so any caller can take the next step.
--
-- ARGV[2]  the lease in milliseconds
-- ARGV[3]  "-" to continue; or a beginning, to end that rebuild once the missing jobs are recorded
-- ARGV[4]  1 to begin again instead if an index is still wrong, else 0
-- Returns  { "began", "going", "scanned" or "whole", the beginning, what is missing }
-- Events   restored, with the version that the job has, if its earlier events may be lost
-- Uses: queue states seals integrity

local PAGE, MAX_ARRIVALS = 50, 1000
local lease = tonumber(ARGV[2])

local function has_lost_events() return has_lost('events') or has_lost('meta') end

local function delete_lane(lane)
  redis.call('UNLINK', scheduled_key(lane), ready_key(lane), tombstones_key(lane))
end

-- Attempts keep running, so remove only the entries of lost jobs from RUNNING and SLOTS.
local function drop_lost_attempts()
  -- `slots` may have gone with the jobs.
  if has_lost('jobs') and redis.call('HEXISTS', META, 'holder') == 1 then record_loss() end
  for _, member in ipairs(redis.call('ZRANGE', RUNNING, 0, -1)) do
    local job = load(string.sub(member, -20))
    if not job or member ~= owner_of(job) .. ' ' .. job.token then
      redis.call('ZREM', RUNNING, member)
    end
  end
  for _, member in ipairs(redis.call('ZRANGE', SLOTS, 0, -1)) do
    if not load(string.sub(member, -20)) then
      record_loss()
      release_unknown_slot(string.sub(member, -20))
    end
  end
end

local function clear_indexes()
  for _, lane in ipairs(all_lanes()) do delete_lane(lane) end
  -- `lanes` may be gone itself.
  for priority = -100, 100 do delete_lane(string.format('%d', priority)) end
  delete_lane(ISOLATED)
  redis.call('UNLINK', LANES, WAITING, DEAD, LOCKED, LOCK_WAITERS, ASLEEP)
  if has_lost('tasks') then redis.call('UNLINK', TASKS) end
  drop_lost_attempts()
  if has_lost('jobs') then
    for _, group in ipairs(redis.call('ZRANGE', CATEGORIES, 0, -1)) do
      redis.call('UNLINK', DEAD .. ':' .. group)
    end
    redis.call('UNLINK', ABOUT, HOLDERS)
    redis.call('HSET', HOLDERS, SEAL, '')
  end
  redis.call('UNLINK', CATEGORIES)
end

local function begin()
  record_damage(find_damage())
  -- A delivery's stream entry may be lost, and its outbox row must then be applied again.
  void_receipts()
  if has_lost_events() then
    local time = string.format('%d', now)
    redis.call('HSET', META, 'unrecorded', time)
    if not has_lost('jobs') then redis.call('HSET', META, 'replays_before', time) end
  end
  clear_indexes()
  local beginning = string.format('%d', now_micros)
  redis.call('HSET', META, 'rebuild', beginning .. ' 0')
  return { 'began', beginning, damaged }
end

-- Whether a ready job is in its list. The lists were deleted in the millisecond `cleared`.
local function is_listed(job, cleared)
  if job.due ~= cleared then return job.due > cleared end
  local own = ready_entry(job)
  for _, entry in ipairs(redis.call('LRANGE', ready_key(job.lane), 0, MAX_ARRIVALS)) do
    if entry == own then return true end
  end
  return false
end

local function give_key_back(job)
  local holders = holders_by_names({ job.task }, job.extras.key)
  for _, other in ipairs(holders) do
    if other == job then return end
  end
  -- A job that bypassed the outbox may have taken the key meanwhile.
  local rival = UNSTARTED[job.state] and unstarted_among(rivals_of(job, holders))
  if rival then return cancel(job, id_of(rival)) end
  set_holding(job, true)
  for _, other in ipairs(holders) do
    if UNSTARTED[other.state] or other.token > job.token and not UNSTARTED[job.state] then
      set_holding(other, true)
    end
  end
end

local function index(job, cleared)
  local extras = job.extras
  if has_lost('tasks') then recount_task(job.task, 1) end
  if extras.about then redis.call('ZADD', ABOUT, 0, about_entry(job)) end
  if extras.after then redis.call('HSET', NEEDS, job.token, extras.after) end
  if job.state == 'running' then
    if redis.call('ZADD', LEASES, 'NX', now + lease, owner_of(job)) == 1 then wake('lease') end
  elseif job.state == 'dead' then
    job.died = redis.call('ZSCORE', DEAD .. ':' .. job.category, job.token) or job.due
  elseif job.state == 'ready' and not is_listed(job, cleared) then
    -- As a timer the job regains its old place, whatever the order of the scan.
    job.state = 'scheduled'
  end
  if job.state ~= 'ready' then enter(job) end
  if extras.losses then wake('lease') end
  if has_lost_events() then
    record_event(job, 'restored', nil, { outcome = job.outcome, timing = '- -' }, true)
  end
  if extras.key and job.state ~= 'dead' then give_key_back(job) end
end

local function scan(beginning, cursor)
  local after, entries = unpack(redis.call('HSCAN', JOBS, cursor, 'COUNT', PAGE))
  for i = 1, #entries, 2 do
    local token = entries[i]
    local job = token ~= SEAL and load_or_dead_letter(token, token, entries[i + 1])
    if job then index(job, math.floor(beginning / 1000)) end
  end
  redis.call('HSET', META, 'rebuild', beginning .. ' ' .. (after == '0' and 'done' or after))
  return { after == '0' and 'scanned' or 'going', beginning, damaged }
end

local function finish()
  -- Jobs that came or went during the scan may be counted twice or not at all.
  if not are_tasks_counted() then doubt_indexes() end
  if find_damage()[1] and ARGV[4] == '1' then return begin() end
  redis.call('HDEL', META, 'damaged', 'rebuild')
  redis.call('HSET', META, 'upset', string.format('%d', now_micros))
  begin_term()
  wake('work')
  return { 'whole', '', damaged }
end

open_epoch()
check_seals()
if not damaged then return { 'whole', '', '' } end
local beginning, cursor = string.match(redis.call('HGET', META, 'rebuild') or '', '^(%d+) (%S+)$')
if not beginning then return begin() end
if cursor ~= 'done' then return scan(beginning, cursor) end
return beginning == ARGV[3] and finish() or { 'scanned', beginning, damaged }
