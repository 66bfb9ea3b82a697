#!lua flags=allow-oom
-- Sets or reads the flag that says a job holding a database connection waits for this job's result.
--
-- ARGV[2]  the token
-- ARGV[3]  for how many milliseconds to set the flag, or 0 to only read it
-- Returns  1 or 0
-- Uses: queue

local key = BASE .. 'needed:' .. ARGV[2]
if ARGV[3] ~= '0' then redis.call('SET', key, '', 'PX', ARGV[3]) end
return redis.call('EXISTS', key)
