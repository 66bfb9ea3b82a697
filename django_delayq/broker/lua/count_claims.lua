#!lua flags=no-writes
-- Counts the queue's jobs that each of some worker processes holds.
--
-- ARGV[2..]  an owner each
-- Returns    { a count for each }
-- Uses: queue

local counts = {}
for i = 2, #ARGV do
  counts[i - 1] = redis.call('ZLEXCOUNT', RUNNING, '[' .. ARGV[i] .. ' ', '(' .. ARGV[i] .. '!')
end
return counts
