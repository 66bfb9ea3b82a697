#!lua flags=no-writes
-- Reads the token of each schedule's latest job.
--
-- ARGV[2..]  "<task> <earlier name> ..." for each
-- Returns    { a token or "-", ... }
-- Uses: queue schedules

local tokens = {}
for i = 2, #ARGV do tokens[i - 1] = (read_mark(words(ARGV[i])) or { token = '-' }).token end
return tokens
