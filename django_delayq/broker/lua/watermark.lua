#!lua flags=allow-oom
-- The time up to which a schedule's ticks are done with. A new or changed schedule starts now.
--
-- ARGV[2]  "<fingerprint> <known> <task> <earlier name> ...". <known> is a watermark that the caller
--          has seen before, which stands in for one that Redis has lost; or "-".
-- Returns  the watermark
--
-- Uses: queue schedules

local fingerprint, known, names = string.match(ARGV[2], '^(%S+) (%S+) (.+)$')
known, names = tonumber(known), words(names)
open_epoch()

local mark = read_mark(names) or { time = known or now, fingerprint = '-', token = '-' }
-- Only a worker that is new brings a change. One that has been running is the older.
if mark.fingerprint ~= fingerprint and (mark.fingerprint == '-' or not known) then
  if mark.fingerprint ~= '-' then mark.time = math.max(mark.time, now) end
  mark.fingerprint = fingerprint
  write_mark(names, mark)
end
return mark.time
