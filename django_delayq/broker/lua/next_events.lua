#!lua flags=allow-oom
-- Drops the audit events that the caller has stored, and hands it the next batch.
-- The lock only saves work: storing an event twice is harmless.
--
-- ARGV[2]  a name for the caller
-- ARGV[3]  the id below which events are stored
-- Returns  { the last event's id, an event, ... }, { } if there are none, or nil if another
--          caller is at work
--
-- Uses: queue

local LOCK, LOCK_MILLIS = BASE .. 'auditor', 3000

if ARGV[3] ~= '0-0' then redis.call('XTRIM', EVENTS, 'MINID', ARGV[3]) end
local holder = redis.call('GET', LOCK)
if redis.call('XLEN', EVENTS) == 0 then
  if holder then redis.call('DEL', LOCK) end
  return {}
end
if holder and holder ~= ARGV[2] then return nil end
redis.call('SET', LOCK, ARGV[2], 'PX', LOCK_MILLIS)

-- Reading is cheap beside a change of state, so a batch may be larger than other loops.
budget = 2 * BUDGET
local batch, start = { '' }, '-'
while budget > 0 do
  local entries = redis.call('XRANGE', EVENTS, start, '+', 'COUNT', 20)
  if #entries == 0 then break end
  for _, entry in ipairs(entries) do
    batch[1], batch[#batch + 1] = entry[1], entry[2][2]
    spend(#entry[2][2])
  end
  start = '(' .. batch[1]
end
return batch
