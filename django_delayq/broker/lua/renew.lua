#!lua flags=allow-oom
-- Extends the leases of a worker's processes, and reports what else the worker should see to.
--
-- ARGV[2]    the lease in milliseconds
-- ARGV[3..]  an owner each. One that has claimed nothing yet has no lease, and gets none.
-- Returns    { milliseconds until the next lease runs out or -1,
--              1 if a job is due that must run alone or else 0, the epoch,
--              how far the events are stored, an owner whose lease ran out, ... }
--
-- Uses: queue

open_epoch()
for i = 3, #ARGV do redis.call('ZADD', LEASES, 'XX', now + ARGV[2], ARGV[i]) end

local expired = {}
local soonest = first_score(LEASES)
if soonest and soonest <= now then
  for _, owner in ipairs(redis.call('ZRANGE', LEASES, '-inf', now, 'BYSCORE', 'LIMIT', 0, 100)) do
    if owned_by(owner, 1)[1] then
      expired[#expired + 1] = owner
    else
      redis.call('ZREM', LEASES, owner)
    end
  end
  soonest = first_score(LEASES)
end

local suspects = redis.call('ZSCORE', LANES, ALONE) and (
  redis.call('LLEN', ready_key(ALONE)) > 0 or (first_score(scheduled_key(ALONE)) or math.huge) <= now)

local next_expiry = soonest and math.max(0, soonest - now) or -1
return { next_expiry, suspects and 1 or 0, epoch, stored, unpack(expired) }
