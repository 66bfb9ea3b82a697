#!lua flags=no-writes
-- All that workers have counted.
--
-- Returns  the totals, or nil
--
-- Uses: queue history

return redis.call('GET', TOTALS)
