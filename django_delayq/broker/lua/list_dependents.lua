#!lua flags=no-writes
-- Lists some of the jobs that wait for a prerequisite to end.
--
-- ARGV[2]  the prerequisite's token
-- ARGV[3]  how many
-- Returns  { a dependent's id, ... }
-- Uses: queue dependents

return redis.call('ZRANGE', dependents_key(ARGV[2]), 0, ARGV[3] - 1)
