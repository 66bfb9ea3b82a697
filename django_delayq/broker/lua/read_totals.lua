#!lua flags=no-writes
-- Reads the queue's all-time metrics.
--
-- Returns  the JSON that lib/metrics.lua describes, or nil
-- Uses: queue metrics

return redis.call('GET', TOTALS)
