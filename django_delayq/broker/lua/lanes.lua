#!lua flags=no-writes
-- Where a listing starts.
--
-- Returns  { now, a lane, ... }, the lane that is served first coming first
--
-- Uses: queue

return { now, unpack(redis.call('ZRANGE', LANES, 0, -1, 'REV')) }
