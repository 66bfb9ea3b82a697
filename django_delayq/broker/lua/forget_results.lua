#!lua flags=allow-oom
-- Erases the copies of forgotten jobs' results and errors that this queue keeps for their dependents.
--
-- ARGV[2]    the outcome that replaces each result
-- ARGV[3..]  a job's id each
-- Uses: queue dependents

-- A worker may have read a result before it was erased, and be about to deliver it.
local IN_TRANSIT_MILLIS = '600000'

local has_dependents = redis.call('EXISTS', NEEDS) == 1

local function erase(name, outcome)
  if redis.call('HEXISTS', RESULTS, name) == 1 then redis.call('HSET', RESULTS, name, outcome) end
  if has_dependents then redis.call('SET', erased_key(name), outcome, 'PX', IN_TRANSIT_MILLIS) end
end

for i = 3, #ARGV do
  erase(ARGV[i], ARGV[2])
  erase('error:' .. ARGV[i], '!' .. string.sub(ARGV[2], 2))
end
