#!lua flags=allow-oom
-- Gives an unstarted job a new due time. This is also how a workflow's run is woken.
--
-- ARGV[2]  "<token>" or "<task> <earlier name> ...\n<key>"
-- ARGV[3]  when, in a form that lib/queue.lua describes
-- ARGV[4]  the user, if there is one
-- Returns  "applied", "running" or "not_found"
-- Events   rescheduled
-- Uses: queue once states change seals

return damage_error() or (once(function() return reschedule_target(2, #ARGV) end))
