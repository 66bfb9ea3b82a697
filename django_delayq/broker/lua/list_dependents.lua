#!lua flags=no-writes
-- Some of the jobs that wait to hear of a prerequisite's end.
--
-- ARGV[2]  its token
-- ARGV[3]  how many
-- Returns  { a dependent's id, ... }
--
-- Uses: queue dependents

return redis.call('ZRANGE', dependents_key(ARGV[2]), 0, ARGV[3] - 1)
