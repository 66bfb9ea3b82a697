#!lua flags=allow-oom
-- Extends the leases of a worker's processes, and reports what else the worker should see to.
--
-- ARGV[2]    "<the lease in milliseconds> <1 if the worker has no process for jobs that must run
--            alone, and so would start one, else 0>"
-- ARGV[3]    the limits, which lib/rates.lua describes
-- ARGV[4..]  an owner each. One that has claimed nothing yet has no lease, and gets none.
-- Returns    { milliseconds until the next lease runs out or -1,
--              1 if a job that must run alone can start or else 0, the epoch,
--              how far the events are stored, an owner whose lease ran out, ... }
--
-- Uses: queue rates

local lease, would_start = string.match(ARGV[2], '^(%d+) ([01])$')
open_epoch()
set_limits(ARGV[3])
for i = 4, #ARGV do redis.call('ZADD', LEASES, 'XX', now + lease, ARGV[i]) end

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

local suspects = redis.call('ZSCORE', LANES, ALONE) or redis.call('EXISTS', limiters_key(true)) == 1
-- Long enough for the next renewal, and for a process to start.
if suspects and would_start == '1' then expect_alone_process(math.floor(lease / 3) + 5000) end
suspects = suspects and not paused and a_suspect_is_due() and next_start(queue_limits) <= now

local next_expiry = soonest and math.max(0, soonest - now) or -1
return { next_expiry, suspects and 1 or 0, epoch, stored, unpack(expired) }
