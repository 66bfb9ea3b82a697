#!lua flags=allow-oom
-- Discards dead letters.
--
-- ARGV[2]    the user, or nothing
-- ARGV[3..]  "<token>" for each, or "<token> <version>" to spare one that has died again since
-- Returns    the tokens of the discarded jobs, with spaces between
-- Events     discarded
-- Uses: queue once states dead_letters

return (once(function() return discard(2, #ARGV) end))
