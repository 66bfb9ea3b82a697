#!lua flags=allow-oom
-- Returns a schedule's watermark, the time up to which its ticks are handled. A new or changed
-- schedule starts now.
--
-- ARGV[2]  "<fingerprint> <known> <task> <earlier name> ...". <known> is a watermark that the
--          caller has seen, used if Redis has lost its own; or "-".
-- Returns  the watermark
-- Uses: queue schedules

-- A changed schedule looks back this far, for a tick that fell during its deploy.
local DEPLOY = 60000
-- A watermark this far ahead comes from a clock that was wrong, and would stop the schedule.
local WRONG_CLOCK = 3600000

local fingerprint, known, names = string.match(ARGV[2], '^(%S+) (%S+) (.+)$')
known, names = tonumber(known), words(names)
open_epoch()

local mark = read_mark(names) or { time = known or now, fingerprint = '-', token = '-' }
local was, is_new = mark.time, mark.fingerprint == '-'
-- Only a newly started worker can bring a changed schedule. One that was running has the old code.
local is_changed = not is_new and not known and mark.fingerprint ~= fingerprint
if is_changed then
  mark.time = math.max(mark.time, now - DEPLOY)
  write_note(names[1], 'changed', string.format('%d', now))
end
if mark.time > now + WRONG_CLOCK then mark.time = now end
if is_new or is_changed or mark.time ~= was then
  mark.fingerprint = fingerprint
  write_mark(names, mark)
end
return mark.time
