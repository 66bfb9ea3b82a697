#!lua flags=allow-oom
-- Extends the leases of a worker's processes, updates the worker registry, and reports expired
-- leases and due poison jobs.
--
-- ARGV[2]    "<the lease in milliseconds> <1 if the worker has no isolated process and would
--            start one, else 0> <the digit from its last flags, or ->"
-- ARGV[3]    the limits, which lib/rates.lua describes
-- ARGV[4]    "<action> <the worker's name> <its profile>", or nothing. The action is "write" to
--            store the profile, "beat" to store it only if Redis has lost it, or "leave".
-- ARGV[5..]  the owners. Only a claim begins a lease, and it ends here if the owner holds no job.
-- Returns    { milliseconds until the next lease runs out or -1, the flags, the epoch,
--              how far the events are stored, an owner whose lease ran out, ... }
--            The flags: s, a poison job can start; q, the queue is quiet, since it has
--            neither a lease nor such a job; a digit, how many of the watched keys exist.
-- Uses: queue rates

local WORKERS, PROFILES = BASE .. 'workers', BASE .. 'profiles'
local LISTED_FOR = 3600000

local function unregister(...)
  redis.call('ZREM', WORKERS, ...)
  redis.call('HDEL', PROFILES, ...)
end

-- Most heartbeats cost one command, since a metered Redis also bills the commands in scripts.
local function update_registry(action, name, profile)
  if not action then return end
  if action == 'leave' then return unregister(name) end
  if redis.call('ZADD', WORKERS, now, name) == 0 and action == 'beat' then return end

  redis.call('HSET', PROFILES, name, profile)
  local gone = redis.call('ZRANGE', WORKERS, '-inf', now - LISTED_FOR, 'BYSCORE', 'LIMIT', 0, 100)
  if gone[1] then unregister(unpack(gone)) end
  -- Heartbeats continue for minutes after the last write.
  redis.call('PEXPIRE', WORKERS, 2 * LISTED_FOR)
  redis.call('PEXPIRE', PROFILES, 2 * LISTED_FOR)
end

local lease, would_start, last_count = string.match(ARGV[2], '^(%d+) ([01]) (%S)$')
open_epoch()
update_registry(string.match(ARGV[4], '^(%l+) (%S+) (.*)$'))

local ISOLATED_KEYS = { limiters_key(true), ready_key(ISOLATED), scheduled_key(ISOLATED) }

-- Timers need these keys, so an audit writer checks for an eviction when one appears or vanishes.
local keys = { JOBS, LANES, scheduled_key('0'), limiters_key(false) }
-- EXISTS counts a key as often as it is named, so one command answers two questions.
local WEIGHT = #keys + 1
for _, key in ipairs({ LEASES, unpack(ISOLATED_KEYS) }) do
  for _ = 1, WEIGHT do keys[#keys + 1] = key end
end
local existing = redis.call('EXISTS', unpack(keys))
local count = string.format('%d', existing % WEIGHT)
if last_count ~= '-' and last_count ~= count then wake('audit') end
if existing < WEIGHT then return { -1, 'q' .. count, epoch, stored } end

for i = 5, #ARGV do
  if owned_by(ARGV[i], 1)[1] then
    redis.call('ZADD', LEASES, 'XX', now + lease, ARGV[i])
  else
    redis.call('ZREM', LEASES, ARGV[i])
  end
end

local expired = {}
local soonest = first_score(LEASES)
if soonest and soonest <= now then
  for _, owner in ipairs(redis.call('ZRANGE', LEASES, '-inf', now, 'BYSCORE', 'LIMIT', 0, 100)) do
    if owned_by(owner, 1)[1] then
      expired[#expired + 1] = owner
    else
      redis.call('ZREM', LEASES, owner)
      -- The owner may have died before doing a chore for which it had sent no wake-up.
      wake('work')
    end
  end
  soonest = first_score(LEASES)
end

set_limits(ARGV[3])
delete_old_windows()
local has_poison = redis.call('EXISTS', unpack(ISOLATED_KEYS)) > 0
-- Long enough for the next renewal, and for a process to start.
if has_poison and would_start == '1' then expect_isolated_process(math.floor(lease / 3) + 5000) end
has_poison = has_poison and not paused and is_poison_due() and next_start(queue_limits) <= now

local next_expiry = soonest and math.max(0, soonest - now) or -1
return { next_expiry, (has_poison and 's' or '') .. count, epoch, stored, unpack(expired) }
