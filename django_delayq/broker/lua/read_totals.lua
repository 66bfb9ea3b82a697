#!lua flags=no-writes
-- All that workers have counted.
--
-- Returns  the totals, or nil
--
-- Uses: queue metrics

return redis.call('GET', TOTALS)
