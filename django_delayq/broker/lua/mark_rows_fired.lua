#!lua flags=allow-oom
-- Records that the queue has had every tick of the schedules' rows up to some time. Only a database
-- that has gone back in time needs to be told that.
--
-- ARGV[2]  the millisecond
-- Uses: queue

local known = tonumber(redis.call('HGET', META, 'rows_fired')) or 0
-- A time in the future is from before Redis's clock was set back.
if epoch and (known < tonumber(ARGV[2]) or known > now) then
  redis.call('HSET', META, 'rows_fired', ARGV[2])
end
