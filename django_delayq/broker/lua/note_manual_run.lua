#!lua flags=allow-oom
-- Notes the latest run of a periodic task that a user started outside its schedule.
--
-- ARGV[2]  the task
-- ARGV[3]  "<its job's token> <the user's name>"
-- Returns  nothing
-- Uses: queue schedules

open_epoch()
write_note(ARGV[2], 'manual', string.format('%d ', now) .. ARGV[3])
