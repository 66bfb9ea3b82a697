#!lua flags=allow-oom
-- Gives some of the groups' windows and holds a time to live, unless a worker remains to sweep them.
-- They have none while workers run, since it lets Redis evict them.
--
-- ARGV[2]  the lease in milliseconds
-- ARGV[3]  the rank in `group-limits` to go on from, at first 0
-- Returns  the next rank, or 0 when all is done
-- Uses: queue groups

local PAGE = 500
-- A key must outlast its need, or its expiry would be taken for an eviction.
local MARGIN = 1000

local function expire(key, time)
  redis.call('PEXPIRE', key, string.format('%d', math.max(time - now, 0) + MARGIN))
end

check_group_limits()
if not has_group_limits or redis.call('ZCOUNT', BASE .. 'workers', now - ARGV[2], '+inf') > 0 then
  return 0
end

local rank = tonumber(ARGV[3])
local entries = redis.call('ZRANGE', GROUP_LIMITS, rank, rank + PAGE - 1, 'WITHSCORES')
for i = 1, #entries, 2 do expire(BASE .. entries[i], entries[i + 1]) end
if #entries == 2 * PAGE then return rank + PAGE end

local last = redis.call('ZRANGE', GROUP_LIMITS, -1, -1, 'WITHSCORES')[2]
expire(GROUP_LIMITS, last)
redis.call('HSET', META, 'grouped', string.format('%d', last))
return 0
