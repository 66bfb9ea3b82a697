#!lua flags=no-writes
-- Reads each schedule's watermark, and the notes that are kept beside it.
--
-- ARGV[2..]  "<task> <earlier name> ..." for each
-- Returns    { { the watermark or 0, its fingerprint, its token, the note on the latest manual run,
--            on skipped ticks, on dropped ticks }, ... }. A note that does not exist is empty.
-- Uses: queue schedules

local found = {}
for i = 2, #ARGV do
  local names = words(ARGV[i])
  local mark = read_mark(names) or { time = 0, fingerprint = '-', token = '-' }
  found[i - 1] = {
    mark.time, mark.fingerprint, mark.token,
    read_note(names, 'manual'), read_note(names, 'skipped'), read_note(names, 'dropped'),
  }
end
return found
