#!lua flags=no-writes
-- Reads the metrics buckets of the last hour or day.
--
-- ARGV[2]  "hour" or "day"
-- Returns  { their width in seconds, the oldest one's first second, { a bucket or nil, ... } }
-- Uses: queue metrics

local period, keys = PERIODS[ARGV[2]], {}
for back = period.count - 1, 0, -1 do keys[#keys + 1] = bucket_key(period, back) end
return { period.width, bucket_start(period, period.count - 1), redis.call('MGET', unpack(keys)) }
