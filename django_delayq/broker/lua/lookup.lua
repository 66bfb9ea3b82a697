#!lua flags=no-writes
-- Reads one job, by its token or by the key that it holds.
--
-- ARGV[2]  "<token>" or "<task> <earlier name> ...\n<key>"
-- Returns  { now, the job } or { now }
-- Uses: queue job keys

local jobs = jobs_of_target(ARGV[2])
local job = unstarted_among(jobs) or jobs[#jobs] or load_finished(ARGV[2])
-- A dead letter whose job has vanished must still show, or nobody could discard it.
job = job or (redis.call('ZSCORE', DEAD, ARGV[2]) and as_malformed(ARGV[2], ARGV[2]))
return { now, job and wire(job) or nil }
