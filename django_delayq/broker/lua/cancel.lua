#!lua flags=allow-oom
-- Cancels a job and the successors that it has enqueued, or every unfinished job with a key.
--
-- ARGV[2]  "<token>" or "<task> <earlier name> ...\n<key>"
-- ARGV[3]  the id of the job that takes over the key, or nothing
-- ARGV[4]  "all"; "interrupt" to also raise in a running task; "running" to spare an unstarted job;
--          or "unstarted" to spare one with an attempt
-- ARGV[5]  the user, if there is one
-- Returns  "applied", "running" or "not_found"
-- Events   cancelled
-- Uses: queue once states change seals

return damage_error() or (once(function() return cancel_target(2, #ARGV) end))
