#!lua
-- Makes dead letters ready again, with a fresh retry budget.
--
-- ARGV[2]    the user, or nothing
-- ARGV[3..]  "<token> <version> <priority> <keep_result> <task> <earlier name> ..." for each.
--            The version keeps a slow caller from also replaying the job's next death.
--            A <keep_result> of "-" leaves the job's own.
-- Returns    "applied", "not_found" or "key_taken" for each, with spaces between
-- Events     replayed
-- Uses: queue once states dead_letters

return (once(function() return replay(2, #ARGV) end))
