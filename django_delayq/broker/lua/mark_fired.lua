#!lua flags=allow-oom
-- Advances a schedule's watermark to a tick that has fired, in case this queue does not know of it.
--
-- ARGV[2]  "<tick> <its job's token> <task> <earlier name> ...". A tick of 0 changes nothing.
-- Returns  { the watermark, or 0 if there is none; the token that came with it }
-- Uses: queue schedules

local tick, token, names = string.match(ARGV[2], '^(%d+) (%S+) (.+)$')
tick, names = tonumber(tick), words(names)
open_epoch()

local mark = read_mark(names) or { time = 0, fingerprint = '-', token = '-' }
if mark.time < tick then
  mark.time, mark.token = tick, token
  write_mark(names, mark)
end
return { mark.time, mark.token }
